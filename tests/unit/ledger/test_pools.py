"""Which pool a host's hours count for, as audits and aggregates come and go."""

import testtools

from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.ledger.report.pools import merged, pools_of_month
from watcher_preemptible.policy.scope import Places

MONTH = Period.of_month("2028-02", to_seconds("2028-02-20"))
RACK = {"id": 1, "name": "rack", "hosts": ["a"], "availability_zone": None, "metadata": {}}


def pool(name, aggregate=None, ended=None):
    return {
        "uuid": name,
        "name": name,
        "audit_type": "CONTINUOUS",
        "state": "DELETED" if ended else "ONGOING",
        "auto_trigger": True,
        "strategy_name": "workload_preemption",
        "parameters": {"cpu_free_percentage": 10},
        "scope": [{"compute": [{"host_aggregates": [{"name": aggregate}]}]}] if aggregate else [],
        "created_at": "2028-02-01T00:00:00Z",
        **dict.fromkeys(("updated_at", "start_time", "end_time")),
        "deleted_at": ended,
    }


def read(*rows, aggregates=(RACK,)):
    hosts = {"a": "zone", "b": "zone"}
    return pools_of_month(rows, Places(hosts, list(aggregates), {h: h for h in hosts}), MONTH)


def after(first, *later, follows_on=True):
    for found in later:
        first = merged(first, found, MONTH, follows_on)
    return first["hosts"], list(first["faults"])


class PoolsTest(testtools.TestCase):
    ENDED = pool("rack", "rack", ended="2028-02-10T00:00:00Z")

    def test_the_smallest_pool_has_a_host_unless_it_ended_earlier(self):
        both = read(pool("cloud"), pool("rack", "rack"))
        self.assertEqual({"a": "rack", "b": "cloud"}, both["hosts"])
        self.assertEqual({"a": "cloud", "b": "cloud"}, read(pool("cloud"), self.ENDED)["hosts"])

    def test_a_pool_keeps_its_hosts_after_a_purge_or_the_end_of_its_aggregate(self):
        standing, without = read(pool("rack", "rack")), read(self.ENDED, aggregates=())
        self.assertEqual(({"a": "rack"}, []), after(standing, read()))
        self.assertEqual(({"a": "rack"}, []), after(standing, without, without))

    def test_a_mistake_in_a_scope_is_named_only_while_its_pool_stands(self):
        broken, ended = read(pool("rack", "rakc")), read(self.ENDED, aggregates=())
        self.assertEqual(({}, ["rack"]), after(read(), broken, broken))
        self.assertEqual(({}, []), after(broken, ended, ended))
        self.assertEqual(({}, []), after(read(), ended, ended))

    def test_a_pool_that_went_unseen_with_its_aggregate_stays_a_gap(self):
        ended = read(self.ENDED, aggregates=())
        self.assertEqual(({}, ["rack"]), after(ended, ended))
        self.assertEqual(({}, ["rack"]), after(read(), ended, follows_on=False))
