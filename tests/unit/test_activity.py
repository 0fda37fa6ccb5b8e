"""Which recorded actions count as claims on their servers."""

import testtools

from watcher_preemptible.common.times import to_text
from watcher_preemptible.records.activity import Activity
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.records.model import ActionRecord

NOW = 1_000_000


def record(server, plan, state="PENDING", age=0, kind="preempt_delete", spared=None, **times):
    inputs = {name: to_text(NOW + offset) for name, offset in times.items()}
    inputs.update(resource_id=server, plan_id=plan, **({"spared": spared} if spared else {}))
    return ActionRecord(
        server, kind, state, ActionInputs.parse(inputs), created=NOW - age, updated=NOW - age
    )


def activity(*records):
    return Activity(list(records), NOW, delete_timeout=600, shelve_timeout=3600)


def claimed(records, plan=None):
    return {claim.server_id for claim in activity(*records).claims(plan)}


class ActivityTest(testtools.TestCase):
    def test_a_running_plan_yields_to_earlier_ones_and_to_what_cannot_be_taken_back(self):
        records = [
            record("earlier", "z", started_at=-9),
            record("tied-lower-id", "a", started_at=-5),
            record("own", "m", started_at=-5, preempt_at=-1),
            record("own-under-way", "m", "ONGOING", started_at=-5),
            record("tied-higher-id", "n", started_at=-5),
            record("later-noticed", "b", started_at=-1, preempt_at=60),
            record("spared", "z", started_at=-9, spared="not needed"),
            record("cancelled", "y", "CANCELLED", started_at=-9),
            record("unapproved", "x"),
        ]
        ahead = {"earlier", "tied-lower-id", "own-under-way", "later-noticed"}
        self.assertEqual(ahead, claimed(records, "m"))
        self.assertEqual(ahead | {"own", "tied-higher-id"}, claimed(records))

    def test_the_claims_of_an_applier_that_never_came_back_run_out(self):
        records = [
            record("dead", "a", age=601, started_at=-601),
            record("slow-shelve", "b", "ONGOING", age=601, kind="preempt_shelve", started_at=-601),
            record("long-notice", "c", age=2000, started_at=-2000, preempt_at=100),
        ]
        self.assertEqual({"slow-shelve", "long-notice"}, claimed(records))

    def test_the_last_hour(self):
        recent = activity(
            record("done", "a", "SUCCEEDED", done_at=-3600),
            record("long-ago", "a", "SUCCEEDED", age=3601, done_at=-3601),
            record("applier-killed", "a", "CANCELLED", done_at=-5),
            record("skipped", "a", "SKIPPED"),
            record("failed", "a", "FAILED", age=3600),
            record("forgiven", "a", "FAILED", age=3601),
            record("another-strategy", "a", "FAILED", kind="migrate"),
            record("going", "b", "ONGOING", started_at=-2, done_at=-1),
            record("about-to", "b", started_at=-2),
        )
        self.assertEqual(4, len(recent.victim_hosts(recent.claims())))
        self.assertEqual(["failed"], list(recent.failed()))
