"""What the API promises a tenant, against the filter that every way of preempting applies."""

from dataclasses import replace

import hypothesis
import testtools
from hypothesis import strategies as st

from tests.unit.engine.clouds import ago, flavor, host, provider, snapshot, spot, vm
from tests.unit.test_pools import HOSTS, PLACES
from watcher_preemptible.engine.candidates import filter_candidates, notice_owed
from watcher_preemptible.engine.offers import hosts_able_to_run
from watcher_preemptible.model.cloud import Summary
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.pools import Policy, pooled_terms
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.records.audits import AuditRecord, pools_among
from watcher_preemptible.records.schedulers import SchedulerOptions
from watcher_preemptible.tenants.service.terms import Guarantees

SECONDS = st.sampled_from([0, 10, 60, 600])
TERMS = st.fixed_dictionaries({}, optional={"min_instance_age": SECONDS, "notice_seconds": SECONDS})
OWN_TERMS = st.fixed_dictionaries({}, optional={"min_age": SECONDS, "preempt_notice": SECONDS})
POOLS = st.lists(st.tuples(st.sets(st.sampled_from(HOSTS), min_size=1), TERMS), max_size=3)


def audit(hosts, terms, name="p", percentage=10, **fields):
    scope = [{"host_aggregates": [{"name": each} for each in sorted(hosts)]}]
    parameters = {"cpu_free_percentage": percentage, **terms}
    return AuditRecord(name, "ONGOING", parameters, scope, 0, True, name, True, **fields)


def scheduler(**written):
    return SchedulerOptions("controller", 0, True, 300, None, written)


def new_server(**lifecycle):
    return parse_snapshot(
        snapshot(host("a", vm("s", spot(1, **lifecycle), created=ago(0)), VCPU=1))
    )


class SafeUntilTest(testtools.TestCase):
    def seconds_safe(self, audits, schedulers=(), known=True, **lifecycle):
        cloud = new_server(**lifecycle)
        guarantees, now = Guarantees(audits, schedulers, known, PLACES, 1), cloud.taken_at
        until = guarantees.on(cloud.instances[0].flavor, ["a"]).safe_until(now, now)
        return until and until - now

    @hypothesis.settings(derandomize=True, max_examples=150, deadline=None, database=None)
    @hypothesis.given(POOLS, TERMS, OWN_TERMS)
    def test_it_is_the_first_moment_at_which_anything_could_preempt(self, pools, written, own):
        audits = [audit(hosts, terms, str(n)) for n, (hosts, terms) in enumerate(pools)]
        boot, cloud = scheduler(**written).terms(), new_server(**own)
        ways = [
            (Parameters.parse(a.parameters), {})
            for a, p in zip(audits, pools, strict=True)
            if "a" in p[0]
        ]
        for base in boot, replace(boot, overrides=frozenset()):  # The second is a drain's.
            ways.append((base, pooled_terms(Policy(pools_among(audits, 1), PLACES, base), "a")))

        def earliest(parameters, pooled):
            for age in 0, 10, 60, 600, 3600:
                later = replace(cloud, taken_at=cloud.taken_at + age, terms=pooled)
                for server in filter_candidates(later.instances, later, parameters).candidates:
                    return age + notice_owed(server, pooled.get("a", parameters))
            raise AssertionError("never a candidate")

        self.assertEqual(
            min(earliest(*way) for way in ways),
            self.seconds_safe(audits, [scheduler(**written)], **own),
        )

    def test_an_unknown_scheduler_leaves_only_what_the_flavor_fixes(self):
        pools = [audit("a", {"min_instance_age": 600, "notice_seconds": 60})]
        self.assertEqual(660, self.seconds_safe(pools))
        self.assertIsNone(self.seconds_safe(pools, known=False))
        self.assertEqual(90, self.seconds_safe(pools, known=False, min_age=90))

    def test_a_pool_that_starts_or_ends_by_itself_counts_now(self):
        long, short = {"min_instance_age": 9000}, {"min_instance_age": 5}
        self.assertEqual(3600, self.seconds_safe([audit("a", long, end=50)]))
        self.assertEqual(5, self.seconds_safe([audit("a", long), audit("a", short, "q", start=50)]))

    def test_a_server_that_may_move_has_the_shortest_terms_of_its_pool(self):
        pools = [
            audit("ab", {"min_instance_age": 600}),
            audit("bcd", {"min_instance_age": 5}, "wide"),
        ]
        self.assertEqual(600, self.seconds_safe(pools))
        self.assertEqual(5, self.seconds_safe(pools, preempt_migrate="true"))


class OffersTest(testtools.TestCase):
    def test_a_flavor_is_offered_where_it_would_fit_an_empty_host(self):
        flavors = {"plain": spot(2), "gpu": spot(1, specs={"resources:VGPU": "1"}), "huge": spot(9)}
        hosts = host("full", vm("s", flavor(4)), VCPU=4), host("gpu", VCPU=1)
        cloud = parse_snapshot(snapshot(*hosts, provider("card", "gpu", VGPU=2), flavors=flavors))
        summary = Summary(cloud.taken_at, cloud.hosts, cloud.providers)
        able = hosts_able_to_run([cloud.flavors[name] for name in flavors], summary)
        self.assertEqual([{"full"}, {"gpu"}, set()], list(able.values()))
