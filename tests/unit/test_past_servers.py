"""What the export makes of the servers that Nova lists."""

from types import SimpleNamespace

import testtools

from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.ops.simulation.past_servers import past_servers

SINCE = 1000
SIZE = {"original_name": "f", "vcpus": 2, "ram": 512, "disk": 20, "ephemeral": 5, "swap": 0}


def server(id_, status="ACTIVE", created=2000, updated=3000, terminated=None, **fields):
    return {
        "id": id_,
        "name": id_,
        "tenant_id": "p",
        "status": status,
        "image": {"id": "i"},
        "created": to_text(created),
        "updated": to_text(updated),
        "metadata": {},
        "locked": False,
        "flavor": {**SIZE, "extra_specs": {}},
        "OS-EXT-SRV-ATTR:host": "h",
        "OS-EXT-STS:task_state": None,
        "OS-SRV-USG:launched_at": to_text(created),
        "OS-SRV-USG:terminated_at": terminated and to_text(terminated),
        **fields,
    }


def rows(present, changed=(), flavors=None):
    def listing(_path, _key, **query):
        return changed if "changes-since" in query else present

    found = past_servers(SimpleNamespace(listing=listing), SINCE)
    return {each.server.id: each.row(SINCE, flavors or {}) for each in found if each.launched}


class PastServersTest(testtools.TestCase):
    def test_times(self):
        present = [
            server("old", created=1),
            server("deleted meanwhile"),
            server("shelved", "SHELVED_OFFLOADED"),
            server("shelved long ago", "SHELVED_OFFLOADED", created=1, updated=2),
            server("failed", "ERROR", **{"OS-SRV-USG:launched_at": None}),
        ]
        found = rows(present, [server("deleted meanwhile", "DELETED", terminated=2500)])
        self.assertEqual(
            {
                "old": (to_text(SINCE), None),
                "deleted meanwhile": (to_text(2000), 500),
                "shelved": (to_text(2000), 1000),
            },
            {id_: (row["arrival"], row["duration"]) for id_, row in found.items()},
        )

    def test_sizes_are_what_placement_allocated(self):
        flavor = {**SIZE, "extra_specs": {"hw:cpu_policy": "dedicated"}}
        row = rows([server("a", image="", flavor=flavor)])["a"]
        names = "vcpus", "resources:PCPU", "disk", "boot_from_volume"
        self.assertEqual([0, 2, 5, "yes"], [row[name] for name in names])

    def test_a_name_that_now_stands_for_another_size_is_left_out(self):
        for vcpus, expected in (2, "f"), (4, None):
            flavors = {"f": Flavor("f", vcpus, 512, 20, 5)}
            self.assertEqual(expected, rows([server("a")], flavors=flavors)["a"]["flavor"])
