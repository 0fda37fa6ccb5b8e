"""What the export makes of the ledger's spans."""

import testtools

from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.ops.simulation.past_runs import past_runs

SINCE = 1000
SIZE = {"original_name": "f", "vcpus": 2, "ram": 512, "disk": 20, "ephemeral": 5, "swap": 0}


def span(server_id, started=2000, ended=None, on_volume=False, **flavor):
    times = {"started": to_text(started), "ended": ended and to_text(ended)}
    whose = {"server_id": server_id, "project_id": "p", "on_volume": on_volume}
    return {**whose, **times, "flavor": {**SIZE, "extra_specs": {}, **flavor}}


def rows(*spans, flavors=None):
    return [each.row(SINCE, flavors or {}) for each in past_runs(spans)]


class PastRunsTest(testtools.TestCase):
    def test_a_resize_and_an_unshelve_are_arrivals_and_a_move_is_none(self):
        found = rows(
            span("old", 1),
            *(span("moved", 2000, 2100), span("moved", 2100, 2500)),
            *(span("resized", 3000, 3100), span("resized", 3100, vcpus=4)),
            *(span("shelved", 4000, 4100), span("shelved", 4200), span("shelved", 4200, 4250)),
        )
        self.assertEqual(
            [
                ("old", to_text(SINCE), None, 2),
                ("moved", to_text(2000), 500, 2),
                ("resized", to_text(3000), 100, 2),
                ("resized", to_text(3100), None, 4),
                ("shelved", to_text(4000), 100, 2),
                ("shelved", to_text(4200), 50, 2),
            ],
            [(row["id"], row["arrival"], row["duration"], row["vcpus"]) for row in found],
        )

    def test_sizes_are_what_placement_allocated(self):
        (row,) = rows(span("a", on_volume=True, extra_specs={"hw:cpu_policy": "dedicated"}))
        names = "vcpus", "resources:PCPU", "disk", "boot_from_volume"
        self.assertEqual([0, 2, 5, "yes"], [row[name] for name in names])

    def test_a_name_that_now_stands_for_another_size_is_left_out(self):
        for vcpus, expected in (2, "f"), (4, None):
            (row,) = rows(span("a"), flavors={"f": Flavor("f", vcpus, 512, 20, 5)})
            self.assertEqual(expected, row["flavor"])
