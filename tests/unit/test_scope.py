import testtools

from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.policy.scope import Scope

ZONES = {"a.example.org": "east", "b": "east", "c": "west"}
NODES = {"b": "node-b.example.org"}
AGGREGATES = [
    {"id": 1, "name": "rack", "hosts": ["a.example.org", "retired"], "availability_zone": None},
    {"id": 2, "name": "empty", "hosts": [], "availability_zone": "north"},
]
ALL = set(ZONES)


def hosts(*rules):
    return Scope.parse([{"compute": list(rules)}]).hosts(ZONES, AGGREGATES, NODES)


class ScopeTest(testtools.TestCase):
    def test_hosts(self):
        for rule, expected in [
            ({"host_aggregates": [{"name": "*"}]}, {"a.example.org"}),
            ({"host_aggregates": [{"id": 2}]}, set()),
            ({"host_aggregates": []}, set()),
            ({"availability_zones": [{"name": "*"}]}, ALL),
            ({"availability_zones": [{"name": "north"}]}, set()),
            ({"exclude": [{"compute_nodes": [{"name": "A"}]}]}, {"b", "c"}),
            ({"exclude": [{"compute_nodes": [{"name": "node-b"}]}]}, ALL - {"b"}),
            # Watcher itself reads only the first key of such an entry.
            (
                {"exclude": [{"compute_nodes": [{"name": "c"}], "host_aggregates": [{"id": 1}]}]},
                {"b"},
            ),
        ]:
            self.assertEqual(expected, hosts(rule), rule)

    def test_whatever_is_not_understood_fails_the_read(self):
        for rule, words in [
            ({"exclude": [{"host_aggregates": [{"id": 9}]}]}, "aggregate 9"),
            ({"exclude": [{"host_aggregates": [{"nmae": "rack"}]}]}, "aggregate None"),
            ({"exclude": [{"instance": [{"uuid": "x"}]}]}, "cannot exclude instance"),
            ({"exclude": [{"instances": [{"uuid": "web-1"}]}]}, "no uuid"),
            ({"exclude": [{"compute_nodes": [{}]}]}, "without a name"),
            ({"exclude": [{"compute_nodes": "c"}]}, "list of objects"),
            ({"exclude": [{"compute_nodes": [{"name": "gone"}]}]}, "host gone, which does not"),
            ({"excludes": []}, "unknown rule excludes"),
        ]:
            self.assertIn(words, str(self.assertRaises(CloudUnreadable, hosts, rule)))
