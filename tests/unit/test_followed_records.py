"""The scheduler's copy of Watcher's recent actions, against all of them read afresh."""

from types import SimpleNamespace

import hypothesis
import testtools
from hypothesis import strategies as st

from watcher_preemptible.common.clock import Clock
from watcher_preemptible.common.times import to_text
from watcher_preemptible.readers.mirror.actions import FollowedRecords
from watcher_preemptible.records.api import ApiRecords

REACH = 7200
NEXT_STATE = {"PENDING": "ONGOING", "ONGOING": "SUCCEEDED"}


class Watcher(Clock):
    """Each plan has one action, with the same id and state."""

    def __init__(self):
        self.time, self.actions, self.sorts = 10**6, [], 0

    def now(self):
        return self.time

    monotonic = now

    def plan(self):
        key = str(len(self.actions))
        row = {"uuid": key, "action_type": "preempt_delete", "state": "PENDING", "updated_at": None}
        self.actions.append({**row, "input_parameters": {}, "created_at": to_text(self.time)})

    def advance(self, which):
        if waiting := [row for row in self.actions if row["state"] in NEXT_STATE]:
            row = waiting[which % len(waiting)]
            row.update(state=NEXT_STATE[row["state"]], updated_at=to_text(self.time))

    def each(self, kind, *_page, sort_key=None, sort_dir=None, action_plan_uuid=None, **_more):
        if action_plan_uuid:
            return [self.actions[int(action_plan_uuid)]]
        if kind == "action_plans":
            plans = [row for row in self.actions if row["state"] in NEXT_STATE]
            return plans if sort_key == "state" else []
        self.sorts += sort_key != "id"
        by_change = sorted(self.actions, key=lambda row: row["updated_at"] or "")
        return reversed(self.actions if sort_key == "id" else by_change)


class FollowedRecordsTest(testtools.TestCase):
    def begin(self):
        self.watcher = Watcher()
        clients = SimpleNamespace(watcher=self.watcher)
        self.followed, self.afresh = FollowedRecords(clients, self.watcher), ApiRecords(clients)

    def check(self):
        def states(records):
            found = records.actions_since(self.watcher.time - REACH)
            return {r.id: r.state for r in found if r.state != "PENDING"}

        sorts = self.watcher.sorts
        followed = states(self.followed)
        sorts = self.watcher.sorts - sorts
        self.assertEqual(states(self.afresh), followed)
        return sorts

    @hypothesis.settings(derandomize=True, max_examples=150, deadline=None, database=None)
    @hypothesis.given(
        st.lists(
            st.tuples(
                st.sampled_from(["plan", "plans", "advance", "advance", "look", "catch up"]),
                st.integers(0, 30),
                st.sampled_from([0, 1, 20, 400, 90_000]),
            ),
            max_size=40,
        )
    )
    def test_it_misses_no_change_however_long_a_plan_has_waited(self, steps):
        self.begin()
        for step, number, seconds in steps:
            self.watcher.time += seconds
            for _ in range({"plan": 1, "plans": number}.get(step, 0)):
                self.watcher.plan()
            if step == "advance":
                self.watcher.advance(number)
            elif step in ("look", "catch up"):
                self.check()
            if step == "catch up":
                self.followed.find_unsettled()
        self.check()

    def test_boots_one_after_another_never_have_watcher_sort_its_actions(self):
        self.begin()
        self.check()
        self.followed.find_unsettled()
        for _ in range(100):
            self.watcher.time += 5
            self.watcher.plan()
            for _state in NEXT_STATE:
                self.watcher.advance(0)
                self.assertEqual(0, self.check())
