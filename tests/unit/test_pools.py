"""The policy that pools give each host, and the decisions that follow from it."""

import itertools
import json
import random

import hypothesis
import testtools
from hypothesis import strategies as st

from tests.unit.engine.clouds import HOUR, ago, decided, host, snapshot, spot, victims, vm
from watcher_preemptible.common.errors import InvalidFile, InvalidParameters
from watcher_preemptible.model.terms import Stance
from watcher_preemptible.policy.pools import Policy, Pool
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of
from watcher_preemptible.records.audits import AuditRecord, pools_among, request
from watcher_preemptible.records.schedulers import SchedulerOptions, as_for_a_boot
from watcher_preemptible.records.verdict import Kind, Verdict

HOSTS = "abcd"
PLACES = Places(
    dict.fromkeys(HOSTS, "zone"),
    [
        {"id": n, "name": name, "hosts": [name], "availability_zone": None}
        for n, name in enumerate(HOSTS)
    ],
    {name: name for name in HOSTS},
)
BOB = "b" * 32
NOT_BOB = {"projects": [{"uuid": BOB}]}


def pool(name, hosts, acts=True, created=0, exclude=(), **terms):
    scope = [{"host_aggregates": [{"name": each} for each in hosts]}, {"exclude": list(exclude)}]
    return Pool(name, name, acts, created, {"cpu_free_percentage": 0, **terms}, scope)


def policy(*pools, **written):
    return Policy(pools, PLACES, as_for_a_boot([], 0, written))


class PolicyTest(testtools.TestCase):
    def stances(self, *pools):
        return [policy(*pools).terms_on(name).stance.value for name in HOSTS]

    def test_the_four_kinds_of_host(self):
        acting = pool("acting", "ac", exclude=[{"compute_nodes": [{"name": "c"}]}])
        self.assertEqual(
            ["acts", "watches", "excluded", "acts"], self.stances(acting, pool("w", "b", False))
        )
        self.assertEqual("acts", self.stances(acting, pool("other", "c"))[2])
        self.assertIsNone(policy(acting).terms_on("d").pool)

    def test_the_smallest_pool_governs_then_an_acting_one_then_the_oldest(self):
        for governing, other in (
            (pool("small", "a", False, 9), pool("large", "ab")),
            (pool("acting", "ab", True, 9), pool("watching", "ac", False)),
            (pool("older", "ab", created=1), pool("newer", "ab", created=2)),
        ):
            for pools in itertools.permutations((governing, other)):
                self.assertEqual(governing.name, policy(*pools).terms_on("a").pool)

    def test_what_cannot_be_resolved_closes_what_it_might_have_covered(self):
        lost = pool("lost", "x", exclude=[NOT_BOB])
        self.assertEqual(["acts", *3 * ["unresolved"]], self.stances(lost, pool("sound", "a")))
        self.assertIn("pool lost", policy(lost, pool("sound", "a")).protection("a", "s", BOB, {}))
        patched = pool("patched", "ab", notice_seconds="soon")
        self.assertEqual(2 * ["unresolved"] + 2 * ["acts"], self.stances(patched, pool("p", "a")))

    def test_nova_conf_wins_on_terms_but_not_on_exclusions_or_watching(self):
        found = policy(
            pool("p", "a", False, exclude=[NOT_BOB], notice_seconds=9, skip_locked=True),
            notice_seconds=0,
        )
        terms = found.terms_on("a")
        self.assertEqual(
            (0, True, Stance.WATCHES), (terms.notice_seconds, terms.skip_locked, terms.stance)
        )
        self.assertTrue(found.protection("a", "s", BOB, {}))
        self.assertIsNone(found.protection("b", "s", BOB, {}))

    @hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=60)
    @hypothesis.given(
        st.lists(
            st.fixed_dictionaries(
                {"hosts": st.sampled_from(["a", "ab", "abc"]), "acts": st.booleans()},
                optional={
                    "min_instance_age": st.integers(0, 9999),
                    "notice_seconds": st.integers(0, 99),
                    "preemption_mode": st.sampled_from(["delete", "shelve"]),
                    "max_preemptions": st.integers(0, 3),
                },
            ),
            min_size=1,
            max_size=4,
        )
    )
    def test_overlapping_pools_never_protect_less_than_any_of_them(self, given):
        terms = policy(*(pool(str(n), **each) for n, each in enumerate(given))).terms_on("a")
        self.assertEqual(
            max(e.get("min_instance_age", 3600) for e in given), terms.min_instance_age
        )
        self.assertEqual(max(e.get("notice_seconds", 0) for e in given), terms.notice_seconds)
        self.assertEqual(
            max(e.get("preemption_mode", "delete") for e in given), terms.preemption_mode
        )
        caps = [each["max_preemptions"] for each in given if "max_preemptions" in each]
        self.assertEqual(min(caps, default=None), terms.max_preemptions)


def audit(name="a", state="ONGOING", parameters=None, **fields):
    row = {"uuid": name, "name": name, "state": state, "parameters": parameters, "scope": None}
    row.update(created_at=ago(0), audit_type="CONTINUOUS", auto_trigger=True)
    return AuditRecord.parse({**row, "start_time": None, "end_time": None, **fields})


class AuditsTest(testtools.TestCase):
    def test_which_audits_are_pools_and_which_of_those_act(self):
        states = ("PENDING", "ONGOING", "SUSPENDED", "FAILED", "CANCELLED", "SUCCEEDED", "DELETED")
        audits = [
            *(audit(state, state) for state in states),
            audit("preemptible:watching", auto_trigger=False),
            audit("retired:old", "FAILED"),
            audit("early", start_time=ago(-1)),
            audit("late", end_time=ago(1)),
            audit("timely", start_time=ago(1), end_time=ago(-1)),
        ]
        found = {each.name: each.acts for each in pools_among(audits, audits[0].created)}
        acting = dict.fromkeys(("PENDING", "ONGOING", "FAILED", "timely"), True)
        self.assertEqual({**acting, "SUSPENDED": False, "watching": False}, found)

    def test_what_a_boot_overrides(self):
        asked = {"request_resources": {"VCPU": 1}, "request_servers": "s", "notice_seconds": 5}
        asked["min_instance_age"] = 3600
        own = audit(parameters=request(asked, ["min_instance_age"])).preemption()
        self.assertEqual(({"min_instance_age"}, 5), (own.overrides, own.notice_seconds))
        self.assertEqual({"notice_seconds"}, audit("room-for-s", parameters=asked).overrides)
        self.assertIsNone(audit("by-hand", parameters=asked).preemption().overrides)

    def test_a_later_version_of_a_request_is_refused(self):
        later = audit(parameters={"request": {"version": 2}})
        self.assertIn("only version 1", str(self.assertRaises(InvalidParameters, later.preemption)))

    def test_the_options_of_a_scheduler_that_is_gone_do_not_count(self):
        options = [SchedulerOptions("h", 1000, True, 300, None, {"notice_seconds": 7})]
        self.assertEqual(
            [7, 0], [as_for_a_boot(options, now).notice_seconds for now in (1400, 2000)]
        )


def pooled(name, *servers, stance="acts", size=4, **terms):
    return host(name, *servers, VCPU=size, pool={"name": name, "stance": stance, "terms": terms})


def boot(document, vcpus, count=1):
    asked = {"request_resources": {"VCPU": vcpus}, "request_count": count}
    return decided(document, victim_selection="fewest", **asked)


class DecisionTest(testtools.TestCase):
    def test_a_flavor_wins_over_its_pool_and_each_victim_has_its_own_pools_action(self):
        document = snapshot(
            pooled("a", vm("kept", spot(4)), min_instance_age=999 * HOUR),
            pooled("b", vm("own", spot(4, min_age=0)), min_instance_age=999 * HOUR),
            pooled("c", vm("shelved", spot(4)), preemption_mode="shelve"),
        )
        actions = {each.instance.id: each.action for each in boot(document, 4, 2).victims}
        self.assertEqual({"own": "delete", "shelved": "shelve"}, actions)

    def test_each_pool_orders_its_own_servers(self):
        document = snapshot(
            pooled("a", vm("old", spot(2)), vm("new", spot(2)), preemption_preference="age:asc")
        )
        self.assertEqual(["new"], victims(boot(document, 2)))

    def test_the_verdict_names_the_pools_that_stood_in_the_way(self):
        document = snapshot(
            pooled("w" * 63, vm("1", spot(4)), stance="watches"),
            pooled("u. x" * 15, vm("2", spot(4)), stance="unresolved"),
            pooled("e", vm("3", spot(4)), stance="excluded"),
        )
        verdict = Verdict.decode(Verdict.of(boot(document, 4)).encode()[:255])
        self.assertEqual(
            (Kind.OUT_OF_REACH, "w" * 63, "u. x" * 15),
            (verdict.kind, verdict.watching_pool, verdict.unresolved_pool),
        )

    def test_caps_of_several_pools_agree_with_brute_force(self):
        capped = 0
        for seed in range(120):
            draw = random.Random(seed)
            sizes = {name: draw.choice([(1, 1, 1, 1), (2, 2), (4,), (2, 1, 1)]) for name in HOSTS}
            caps, count = (
                {name: draw.choice([0, 1, 2, 3, 9]) for name in HOSTS},
                draw.choice([1, 2]),
            )
            document = snapshot(
                *(
                    pooled(
                        h,
                        *(vm(f"{h}{n}", spot(v)) for n, v in enumerate(sizes[h])),
                        max_preemptions=caps[h],
                    )
                    for h in HOSTS
                )
            )
            allowed = [
                total
                for hosts in itertools.combinations(HOSTS, count)
                if (total := sum(len(sizes[h]) for h in hosts)) <= min(caps[h] for h in hosts)
            ]
            decision = boot(document, 4, count)
            self.assertEqual(min(allowed, default=0), len(decision.victims), seed)
            self.assertTrue(
                all(len(decision.victims) <= caps[v[0]] for v in victims(decision)), seed
            )
            self.assertIs(Kind.PLANNED if allowed else Kind.CAPPED, Verdict.of(decision).kind, seed)
            capped += not allowed
        self.assertGreater(capped, 10)

    def test_a_drain_takes_as_many_as_the_lowest_cap_allows(self):
        document = snapshot(
            pooled("a", vm("a1", spot(2)), max_preemptions=0),
            pooled("b", *(vm(f"b{n}", spot(1)) for n in range(3)), max_preemptions=2),
        )
        decision = decided(document, drain_hosts="a,b")
        self.assertEqual(["b0", "b1"], victims(decision))
        self.assertIn("The limit holds back 2 victims.", decision.shortfalls)

    def test_a_shielded_server_past_its_maximum_age_gets_a_warning(self):
        servers = vm("shielded", spot(1), protected="why"), vm("young", spot(1), created=ago(9))
        decision = decided(snapshot(host("h", *servers, VCPU=4)), max_instance_age=HOUR)
        warning = "Cannot preempt 1 server past the maximum age, such as shielded: protected: why."
        self.assertEqual([warning], decision.warnings)
        self.assertIn(warning, Verdict.of(decision).encode())

    def test_a_snapshot_keeps_the_terms_and_can_hide_the_pools_names(self):
        terms = {"preemption_preference": "resource:vcpu:asc,age:dec", "max_preemptions": 0}
        server = vm("1", spot(4), protected="pool secret excludes it")
        written = snapshot_of(
            parse_snapshot(snapshot(pooled("secret", server, stance="watches", **terms)))
        )
        self.assertEqual(written, snapshot_of(parse_snapshot(written)))
        self.assertEqual(0, written["hosts"][0]["pool"]["terms"]["max_preemptions"])
        self.assertNotIn("secret", json.dumps(anonymized(written)))
        for wrong, place in ({"stance": "x"}, "stance"), ({"notice_seconds": -1}, "terms"):
            error = self.assertRaises(InvalidFile, parse_snapshot, snapshot(pooled("p", **wrong)))
            self.assertIn(f"hosts[0].pool.{place}", str(error))
