"""The policy that pools give each host, and the decisions that follow from it."""

import itertools
import json
import random

import hypothesis
import testtools
from hypothesis import strategies as st

from tests.unit.engine.clouds import HOUR, ago, decided, host, snapshot, spot, victims, vm
from watcher_preemptible.common.errors import InvalidFile, InvalidParameters
from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.model.terms import Governance, Initiator
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.pools import Pool, PoolState
from watcher_preemptible.policy.scope import Places
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of
from watcher_preemptible.records import status
from watcher_preemptible.records.audits import AuditRecord, pools_among, request
from watcher_preemptible.records.schedulers import SchedulerRecord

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


def pool(name, hosts, state="acts", created=0, exclude=(), **terms):
    scope = [{"host_aggregates": [{"name": each} for each in hosts]}, {"exclude": list(exclude)}]
    return Pool(name, name, PoolState(state), created, {"cpu_free_percentage": 0, **terms}, scope)


def policy(*pools, unknown_projects=()):
    return Policy(pools, PLACES, {}, unknown_projects)


class PolicyTest(testtools.TestCase):
    def governance(self, *pools):
        return [policy(*pools).on(name).governance.value for name in HOSTS]

    def test_each_kind_of_host(self):
        acting = pool("acting", "ac", exclude=[{"compute_nodes": [{"name": "c"}]}])
        self.assertEqual(
            ["acts", "watches", "excluded", "none"],
            self.governance(acting, pool("w", "b", "watches")),
        )
        self.assertEqual("acts", self.governance(acting, pool("other", "c"))[2])
        self.assertIsNone(policy(acting).on("d").pool)
        stopped = pool("s", "a", "suspended"), pool("c", "bc", "cancelled"), pool("outer", "abd")
        self.assertEqual(["suspended", "acts", "cancelled", "acts"], self.governance(*stopped))

    def test_who_may_preempt_on_each_kind_of_host(self):
        everyone = {each.value for each in Initiator}
        by_hand = {"one-shot", "drain", "forced-drain"}
        self.assertEqual(
            {
                "acts": everyone,
                "watches": {"one-shot", "forced-drain", "watching-reservation"},
                "cancelled": by_hand,
                "none": by_hand,
                **{closed: set() for closed in ("suspended", "excluded", "unresolved")},
            },
            {g.value: {i.value for i in Initiator if g.admits(i)} for g in Governance},
        )

    def test_the_smallest_pool_governs_then_an_acting_one_then_the_oldest(self):
        for governing, other in (
            (pool("small", "a", "watches", 9), pool("large", "ab")),
            (pool("acting", "ab", "acts", 9), pool("watching", "ac", "watches")),
            (pool("older", "ab", created=1), pool("newer", "ab", created=2)),
            (pool("large", "ab", "watches"), pool("small", "a", "cancelled")),
        ):
            for pools in itertools.permutations((governing, other)):
                self.assertEqual(governing.name, policy(*pools).on("a").pool)

    def test_a_pool_that_cannot_be_resolved_governs_nothing_and_binds_everywhere(self):
        lost = pool("lost", "x", exclude=[NOT_BOB], notice_seconds=9)
        self.assertEqual(["acts", *3 * ["none"]], self.governance(lost, pool("sound", "a")))
        found = policy(lost, pool("sound", "a"))
        for name in HOSTS:
            self.assertIn("pool lost", found.exclusion(name, "s", BOB, {}))
            self.assertEqual(9, found.on(name).terms.notice_seconds)

    def test_invalid_parameters_close_the_pools_own_hosts(self):
        patched = pool("patched", "ab", notice_seconds="soon")
        self.assertEqual(
            ["unresolved", "unresolved", "acts", "none"], self.governance(patched, pool("p", "ac"))
        )

    def test_a_watching_pool_binds_on_its_own_hosts_only(self):
        found = policy(pool("p", "a", "watches", exclude=[NOT_BOB], skip_locked=True))
        self.assertEqual([True, False], [found.on(host).terms.skip_locked for host in "ab"])
        self.assertTrue(found.exclusion("a", "s", BOB, {}))
        self.assertIsNone(found.exclusion("b", "s", BOB, {}))

    def test_a_project_id_with_a_wrong_digit_still_protects_that_project_alone(self):
        meant, other = "5f0c2b7e9a1d4c68b3e7f1a2d4c6e8b0", "a1b2c3d4e5f60718293a4b5c6d7e8f90"
        typed = meant.replace("9", "8")
        mistaken = pool("p", "a", exclude=[{"projects": [{"uuid": typed}]}])
        found = policy(mistaken, pool("outer", HOSTS), unknown_projects={typed})
        self.assertEqual(["outer"], [each.name for each in found.acting_pools])
        self.assertIn("an unknown project id", found.exclusion("a", "s", meant, {}))
        self.assertIsNone(found.exclusion("a", "s", other, {}))

    @hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=60)
    @hypothesis.given(
        st.lists(
            st.fixed_dictionaries(
                {"hosts": st.sampled_from(["a", "ab", "abc"]), "state": st.sampled_from(PoolState)},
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
        terms = policy(*(pool(str(n), **each) for n, each in enumerate(given))).on("a").terms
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
        found = {each.name: each.state.value for each in pools_among(audits, audits[0].created)}
        acting = dict.fromkeys(("PENDING", "ONGOING", "FAILED", "timely"), "acts")
        others = {"SUSPENDED": "suspended", "CANCELLED": "cancelled", "watching": "watches"}
        self.assertEqual({**acting, **others}, found)

    def test_whose_each_audit_is_in_every_stored_form(self):
        asked = {"request_resources": {"VCPU": 1}, "request_servers": "s", "notice_seconds": 5}

        def initiator(name, parameters, **fields):
            fields = {"audit_type": "ONESHOT", **fields}
            return audit(name, parameters=parameters, **fields).preemption().initiator.value

        def version_1(parameters):
            return {"request": {"version": 1, "parameters": parameters, "overrides": []}}

        for each in Initiator:
            self.assertEqual(each.value, initiator("a", request(asked, each)))
        self.assertEqual("boot", initiator("room-for-s", version_1(asked)))
        self.assertEqual("drain", initiator("drain-a", version_1({"drain_hosts": "a"})))
        self.assertEqual("boot", initiator("room-for-s", asked))
        self.assertEqual("one-shot", initiator("by-hand", asked))
        self.assertEqual("one-shot", initiator("e", asked, audit_type="EVENT"))
        self.assertEqual("cycle", initiator("p", asked, audit_type="CONTINUOUS"))
        self.assertEqual(
            "one-shot", initiator("w", asked, audit_type="CONTINUOUS", auto_trigger=False)
        )

    def test_a_request_of_an_unknown_version_or_initiator_is_refused(self):
        for unknown in {"version": 3}, {"version": 2, "initiator": "auction"}:
            later = audit(parameters={"request": {"parameters": {"drain_hosts": "a"}, **unknown}})
            error = self.assertRaises(InvalidParameters, later.preemption)
            self.assertIn("only versions 1 to 2", str(error))

    def test_the_record_of_a_scheduler_that_is_gone_does_not_count(self):
        record = SchedulerRecord("h", 1000, True, 300)
        self.assertEqual([True, False], [record.is_current(now) for now in (1400, 2000)])

    def test_only_a_notice_that_outlasts_novas_conductor_is_too_long(self):
        default, patient = (SchedulerRecord("h", 0, True, 300, rpc) for rpc in (1800, 7200))
        self.assertEqual([None, None], [default.why_too_long(1759), patient.why_too_long(3500)])
        self.assertIn("long_rpc_timeout", default.why_too_long(1760))
        self.assertIsNone(SchedulerRecord("h", 0, False, 300).why_too_long(3600))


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

    def test_the_status_names_the_pools_that_stood_in_the_way(self):
        document = snapshot(
            pooled("w" * 63, vm("1", spot(4)), stance="watches"),
            pooled("u. x" * 15, vm("2", spot(4)), stance="unresolved"),
            pooled("e", vm("3", spot(4)), stance="excluded"),
        )
        message = status.of_decision(boot(document, 4))[:255]
        self.assertIn("No room can be made", message)
        self.assertIn(f"Pool {'w' * 63} only watches.", message)
        self.assertIn(f"Pool {'u. x' * 15} has invalid parameters.", message)

    def test_hourly_limits_of_several_pools_are_never_overdrawn(self):
        for seed in range(60):
            draw = random.Random(seed)
            left = {name: draw.randrange(4) for name in ("ab", "bc", "d")}
            limits = [{"pool": name, "most": 5, "used": 5 - n} for name, n in left.items()]
            hosts = [pooled(h, *(vm(f"{h}{n}", spot(1)) for n in range(4))) for h in HOSTS]
            for each in hosts:
                each["pool"]["hourly_limits"] = [x for x in limits if each["name"] in x["pool"]]
            taken = [v[0] for v in victims(decided(snapshot(*hosts), drain_hosts="a,b,c,d"))]
            for name, most in left.items():
                self.assertLessEqual(sum(host in name for host in taken), most, seed)
            self.assertEqual(left["d"], taken.count("d"), seed)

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
            self.assertEqual(not allowed, Reason.OVER_THE_CAP in decision.passed_over, seed)
            capped += not allowed
        self.assertGreater(capped, 10)

    def test_a_drain_takes_as_many_as_the_lowest_cap_allows(self):
        document = snapshot(
            pooled("a", vm("a1", spot(2)), max_preemptions=0),
            pooled("b", *(vm(f"b{n}", spot(1)) for n in range(3)), max_preemptions=2),
        )
        decision = decided(document, drain_hosts="a,b")
        self.assertEqual(["b0", "b1"], victims(decision))
        self.assertIn("A limit on preemptions holds back 2 victims.", decision.shortfalls)

    def test_a_shielded_server_past_its_maximum_age_gets_a_warning(self):
        servers = vm("shielded", spot(1), protected="why"), vm("young", spot(1), created=ago(9))
        decision = decided(snapshot(host("h", *servers, VCPU=4)), max_instance_age=HOUR)
        warning = "Cannot preempt 1 server past the maximum age, such as shielded: protected: why."
        self.assertEqual([warning], decision.warnings)
        self.assertIn(warning, status.of_decision(decision))

    def test_a_snapshot_from_before_hourly_limits_were_per_pool_keeps_its_limit(self):
        hosts = pooled("a", *(vm(f"a{n}", spot(1)) for n in range(4)), max_preemptions_per_hour=3)
        document = snapshot(hosts, preemptions_last_hour=2)
        self.assertEqual(["a0"], victims(decided(document, drain_hosts="a")))

    def test_a_snapshot_keeps_the_terms_and_can_hide_the_pools_names(self):
        terms = {"preemption_preference": "resource:vcpu:asc,age:dec", "max_preemptions": 0}
        server = vm("1", spot(4), protected="pool secret excludes it")
        terms["max_preemptions_per_hour"] = 2
        written = snapshot_of(
            parse_snapshot(snapshot(pooled("secret", server, stance="watches", **terms)))
        )
        self.assertEqual(written, snapshot_of(parse_snapshot(written)))
        self.assertEqual(0, written["hosts"][0]["pool"]["terms"]["max_preemptions"])
        self.assertNotIn("secret", json.dumps(anonymized(written)))
        for wrong, place in ({"stance": "x"}, "stance"), ({"notice_seconds": -1}, "terms"):
            error = self.assertRaises(InvalidFile, parse_snapshot, snapshot(pooled("p", **wrong)))
            self.assertIn(f"hosts[0].pool.{place}", str(error))
