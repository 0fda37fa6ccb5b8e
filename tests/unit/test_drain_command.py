"""The lines with which ``drain`` shows its progress."""

from unittest import mock

import testtools

from watcher_preemptible.cli.drain import Drain


class ProgressTest(testtools.TestCase):
    def test_a_message_is_set_off_from_the_outcome(self):
        command = Drain(mock.Mock(), None)
        command.note = mock.Mock()
        for outcome, message, line in (
            ("preempted", None, "web on a: preempted"),
            ("spared", "it has moved to b", "web on a: spared: it has moved to b"),
            ("under notice", None, "web on a: under notice until 1970-01-01T00:01:00Z"),
        ):
            row = mock.Mock(host="a", outcome=outcome, message=message, preempt_at=60)
            row.name = "web"
            command._show(row)
            command.note.assert_called_with(line)
