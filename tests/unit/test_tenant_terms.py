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
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.in_force import TermsInForce
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.records.audits import AuditRecord, pools_among
from watcher_preemptible.tenants.service.terms import Guarantees

SECONDS = st.sampled_from([0, 10, 60, 600])
TERMS = st.fixed_dictionaries({}, optional={"min_instance_age": SECONDS, "notice_seconds": SECONDS})
OWN_TERMS = st.fixed_dictionaries({}, optional={"min_age": SECONDS, "preempt_notice": SECONDS})
POOLS = st.lists(st.tuples(st.sets(st.sampled_from(HOSTS), min_size=1), TERMS), max_size=3)


def audit(hosts, terms, name="p", percentage=10, **fields):
    scope = [{"host_aggregates": [{"name": each} for each in sorted(hosts)]}]
    parameters = {"cpu_free_percentage": percentage, **terms}
    return AuditRecord(name, "ONGOING", parameters, scope, 0, True, name, True, **fields)


def new_server(**lifecycle):
    return parse_snapshot(
        snapshot(host("a", vm("s", spot(1, **lifecycle), created=ago(0)), VCPU=1))
    )


class SafeUntilTest(testtools.TestCase):
    def seconds_safe(self, audits, **lifecycle):
        cloud = new_server(**lifecycle)
        guarantees = Guarantees(Policy(pools_among(audits, 1), PLACES), audits, 1)
        now = cloud.taken_at
        until = guarantees.on(cloud.instances[0].flavor, ["a"]).safe_until(now, now)
        return until and until - now

    @hypothesis.settings(derandomize=True, max_examples=100, deadline=None, database=None)
    @hypothesis.given(POOLS, OWN_TERMS)
    def test_it_is_the_first_moment_at_which_anything_could_preempt(self, pools, own):
        audits = [audit(hosts, terms, str(n)) for n, (hosts, terms) in enumerate(pools)]
        policies = Policy(pools_among(audits, 1), PLACES).by_host("a")
        cloud = replace(new_server(**own), policies=policies)
        harshest = Parameters.parse_terms({"min_instance_age": 0})

        def moments(initiator):
            parameters = replace(harshest, initiator=initiator)
            for age in 0, 10, 60, 600, 3600:
                later = replace(cloud, taken_at=cloud.taken_at + age)
                for server in filter_candidates(later.instances, later, parameters).candidates:
                    yield age + notice_owed(server, TermsInForce(later, parameters).on("a"))

        unforced = set(Initiator) - {Initiator.FORCED_DRAIN}
        earliest = min(moment for initiator in unforced for moment in moments(initiator))
        self.assertEqual(earliest, self.seconds_safe(audits, **own))

    def test_a_pool_with_invalid_parameters_leaves_only_what_the_flavor_fixes(self):
        pools = [audit("a", {"min_instance_age": 600, "notice_seconds": 60})]
        self.assertEqual(660, self.seconds_safe(pools))
        pools.append(audit("a", {"notice_seconds": "soon"}, "invalid"))
        self.assertIsNone(self.seconds_safe(pools))
        self.assertEqual(90, self.seconds_safe(pools, min_age=90))

    def test_a_pool_that_starts_or_ends_by_itself_counts_now(self):
        long, short = {"min_instance_age": 9000}, {"min_instance_age": 5}
        self.assertEqual(5, self.seconds_safe([audit("a", long, end=50), audit("a", short, "q")]))
        self.assertEqual(5, self.seconds_safe([audit("a", short), audit("a", long, "q", start=50)]))
        self.assertEqual(
            9000, self.seconds_safe([audit("a", long), audit("a", short, "q", start=50)])
        )

    def test_a_server_that_may_move_has_the_shortest_terms_of_the_hosts_that_it_could_reach(self):
        long, short = {"min_instance_age": 600}, {"min_instance_age": 5}
        pools = [audit("ab", long, end=50), audit("acd", long, "wide"), audit("abcd", short, "all")]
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
