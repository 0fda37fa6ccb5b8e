"""What ``pause`` says when it cannot pause."""

from unittest import mock

import requests
from keystoneauth1.exceptions import ConnectFailure

from tests.unit.test_auxiliary import ClientsTestCase
from watcher_preemptible.cli.pause import PauseAll
from watcher_preemptible.common.errors import PreemptibleError


class FailedPauseTest(ClientsTestCase):
    def setUp(self):
        super().setUp()
        self.command = PauseAll(mock.Mock(), None)

    def failure(self, answer=None):
        """Return the message, given Watcher's answer. Without one, the command has to log in."""
        if answer:
            self.command = PauseAll(mock.Mock(), None)
            self.command.clients = self.clients({"/audit_templates": answer})
        arguments = self.command.get_parser("pause").parse_args([])
        message = str(self.assertRaises(PreemptibleError, self.command.take_action, arguments))
        self.assertIn("stop watcher-applier on every host", message)
        return message

    def test_without_an_answer_it_does_not_know(self):
        for answer in (requests.ConnectionError("refused"), requests.ReadTimeout(), 500, 503):
            self.assertIn("It is not known whether preemption is paused", self.failure(answer))

    def test_a_watcher_that_hangs_is_not_waited_for_long(self):
        self.failure(requests.ReadTimeout())
        self.assertEqual(15, self.command.clients.session.timeout)

    def test_after_a_refusal_it_knows(self):
        self.assertIn("Nothing was paused.", self.failure(403))

    def test_without_keystone_it_knows(self):
        self.command.app.prepare_to_run_command.side_effect = ConnectFailure("no route.")
        self.assertIn("cannot log in: no route. Nothing was paused.", self.failure())
