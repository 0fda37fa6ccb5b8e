"""The period that ``history`` lists, for an admin and for a member."""

import datetime
from unittest import mock

import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.test_auxiliary import KINDS, ClientsTestCase
from watcher_preemptible.cli.history import History
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import to_end, to_seconds
from watcher_preemptible.readers.limits import SERVICE_TYPE

TIMES = [
    "2026-12-25T23:59:59Z",
    "2026-12-26T00:00:00Z",
    "2026-12-26T23:59:59Z",
    "2026-12-27T00:00:00Z",
]
ACTIONS = [
    {
        "uuid": at,
        "action_type": "preempt_delete",
        "action_plan_uuid": "plan",
        "state": "SUCCEEDED",
        "input_parameters": {"resource_id": "server", "done_at": at},
        "created_at": at,
        "updated_at": at,
    }
    for at in reversed(TIMES)
]
_DETAILS = "id outcome ran_seconds server_id server_name project_id flavor zone cause reason"
_DETAILS += " notice_seconds"
EVENTS = [{**dict.fromkeys(_DETAILS.split()), "time": at, "action": "delete"} for at in TIMES]
FOR_ADMINS = {"/v1/actions": {"actions": []}, "/v1/actions/detail": {"actions": ACTIONS}}
FOR_MEMBERS = {
    "/v1/actions": 403,
    "/v1/events": {"events": EVENTS, "next": None, "as_of": TIMES[-1]},
}


class PeriodTest(ClientsTestCase):
    def times(self, answers, *options):
        command = History(mock.Mock(), None)
        command.clients = self.clients(answers, kinds=(*KINDS, SERVICE_TYPE))
        _columns, rows = command.take_action(command.get_parser("history").parse_args(options))
        return [row[0] for row in rows]

    def test_a_date_includes_its_day_and_a_time_is_left_out(self):
        for answers in (FOR_ADMINS, FOR_MEMBERS):
            for until in ("--until", "--through"):
                day = self.times(answers, "--since", "2026-12-26", until, " 2026-12-26")
                self.assertEqual(TIMES[1:3], day)
                self.assertEqual(TIMES[:1], self.times(answers, until, "2026-12-26T00:00"))

    def test_a_mistake_is_refused(self):
        for options, words in (
            (("--since", "2026-12-27", "--until", "2026-12-26"), "--since must be earlier"),
            (("--until", "2026-02-30"), "--until: 2026-02-30 is not a time"),
        ):
            error = self.assertRaises(InvalidParameters, self.times, FOR_ADMINS, *options)
            self.assertIn(words, str(error))


class EndTest(testtools.TestCase):
    @settings(derandomize=True, max_examples=50, deadline=None, database=None)
    @given(st.dates(max_value=datetime.date(9999, 12, 30)))
    def test_a_day_ends_where_the_next_begins(self, day):
        following = day + datetime.timedelta(days=1)
        self.assertEqual(to_seconds(following.isoformat()), to_end(day.isoformat()))
