"""Small clouds, each with the victims that the rules give. Server ids are single letters."""

import testtools

from tests.unit.engine.clouds import (
    HOUR,
    ago,
    decided,
    flavor,
    host,
    provider,
    snapshot,
    spot,
    victims,
    vm,
)

UNMET = "!"
"""Ends the expected victims when the decision must report a shortfall."""
PINNED = {"hw:cpu_policy": "dedicated"}
FEWEST = {"victim_selection": "fewest"}


def full(*servers, name="h", spare=0, **keys):
    """A host whose vCPUs are all taken, but for ``spare``."""
    return host(name, *servers, VCPU=sum(s["flavor"]["vcpus"] for s in servers) + spare, **keys)


def sized(**vcpus):
    return [vm(id_, spot(count)) for id_, count in vcpus.items()]


def first(of=None, **keys):
    """Two equal servers on a full host. The older one, a, has something special."""
    return snapshot(full(vm("a", of or spot(2), **keys), vm("b", spot(2))))


def cpu(percentage, **more):
    return {"cpu_free_percentage": percentage, **more}


def ask(vcpus, count=1, also=None, **more):
    return {"request_resources": {"VCPU": vcpus, **(also or {})}, "request_count": count, **more}


def on_card(id_, card):
    return vm(id_, spot(1), allocations={"h": {"VCPU": 1}, card: {"VGPU": 1}})


def on_pool(id_, name, disk):
    return vm(id_, spot(2), allocations={name: {"VCPU": 2}, "pool": {"DISK_GB": disk}})


def throttled(id_, vcpus, quota):
    return vm(id_, spot(vcpus, specs={"quota:cpu_quota": str(quota)}))


def ranked(id_, vcpus, priority):
    return vm(id_, spot(vcpus, preempt_priority=priority))


def waiting(vcpus, **keys):
    return [{"resources": {"VCPU": vcpus}, **keys}]


FOUR = snapshot(full(*sized(a=2, b=2, c=2, d=2)))
TWO_HOSTS = (full(*sized(a=2, b=2), name="x"), full(*sized(c=4), name="y"))
CARDS = (
    host("h", on_card("a", "c0"), on_card("b", "c1"), on_card("c", "c1"), VCPU=16),
    provider("c0", "h", VGPU=1),
    provider("c1", "h", VGPU=2, traits=["CUSTOM_FAST"]),
)
POOL = (
    full(on_pool("a", "x", 10), name="x", spare=2),
    full(on_pool("b", "y", 50), name="y", spare=2),
    provider("pool", "x", "y", DISK_GB=80),
)
MIXED = snapshot(
    host(
        "h",
        vm("a", spot(2, 100), project_id="p"),
        vm("b", spot(4, 200), project_id="q"),
        vm("c", spot(4, 100), project_id="q"),
        vm("d", spot(1, 400, specs={"resources:CUSTOM_KEY": "1"}), project_id="r"),
        VCPU=11,
        MEMORY_MB=800,
    )
)
SHELVING = {"preemption_mode": "shelve"}
IN_A_MINUTE = {"request_expires_at": ago(-60)}

PERCENTAGES = {
    "exactly enough counts": (FOUR, cpu(50), "ab"),
    "a hair more takes another": (FOUR, cpu(50.01), "abc"),
    "met already": (snapshot(full(*sized(a=2), spare=2)), cpu(50), ""),
    "no rounding error": (snapshot(full(*sized(a=86), spare=14)), cpu(14), ""),
    "every class must hold": (MIXED, cpu(10, ram_free_percentage=50), "abc"),
    "an unset class is not watched": (
        snapshot(full(*sized(a=2), DISK_GB=10)),
        {"disk_free_percentage": 90},
        "",
    ),
    "a class that nobody has": (FOUR, {"resource_free_percentage": {"PGPU": 50}}, ""),
    "the needless are spared": (snapshot(full(*sized(a=1, b=1, c=6))), cpu(75), "c"),
    "the later are spared first": (snapshot(full(*sized(a=1, b=1, c=6))), cpu(80), "ac"),
    "ratio and reserved": (
        snapshot(
            host(
                "h",
                *sized(a=3, b=3, c=3),
                VCPU={"total": 8, "reserved": 1, "allocation_ratio": 1.5},
            )
        ),
        cpu(40),
        "a",
    ),
    "other consumers count as use": (
        snapshot(full(*sized(a=2), spare=2), other_allocations={"h": {"VCPU": 2}}),
        cpu(50),
        "a",
    ),
    "disabled and down hosts count for nothing": (
        snapshot(
            full(*sized(a=2), name="x", spare=50, enabled=False),
            full(*sized(b=2), name="y", spare=50, up=False),
            full(*sized(c=2)),
        ),
        cpu(50),
        "c",
    ),
    "no host at all": (snapshot(full(*sized(a=2), up=False)), cpu(0), UNMET),
    "ephemeral and swap are disk": (
        snapshot(host("h", vm("a", {**spot(1, disk=1), "ephemeral": 7, "swap": 1025}), DISK_GB=10)),
        {"disk_free_percentage": 1},
        "a",
    ),
    "a volume frees no disk": (
        snapshot(
            host(
                "h",
                vm("a", spot(1, disk=10), allocations={"h": {"VCPU": 1}}),
                vm("b", spot(1, disk=10)),
                DISK_GB=10,
            )
        ),
        {"disk_free_percentage": 10},
        "b",
    ),
    "pinned CPUs are no VCPU": (
        snapshot(host("h", vm("a", spot(2, specs=PINNED)), *sized(b=2), VCPU=2, PCPU=2)),
        cpu(50),
        "b",
    ),
    "children belong to their host": (
        snapshot(*CARDS),
        {"resource_free_percentage": {"vgpu": 50}},
        "ab",
    ),
    "a pool counts once": (snapshot(*POOL), {"disk_free_percentage": 50}, "b"),
    "out of reach takes only who helps": (
        snapshot(host("h", *sized(a=2), vm("b", spot(1, 5)), vm("c", flavor(1, 5)), MEMORY_MB=10)),
        {"ram_free_percentage": 90},
        "b" + UNMET,
    ),
    "CPU time follows quotas": (
        snapshot(host("h", throttled("a", 4, 25_000), throttled("b", 2, 50_000), VCPU=2)),
        {"cpu_time_free_percentage": 50},
        "a",
    ),
    "CPU time follows the host's ratio": (
        snapshot(full(*sized(a=2), cpu_used_ratio=2)),
        {"cpu_time_free_percentage": 50},
        "",
    ),
}

CANDIDATES = {
    "on demand": (first(flavor(2)), cpu(50), "b"),
    "flag in capitals": (first(spot(2, preemptable="TRUE")), cpu(50), "a"),
    "flag set to yes": (first(spot(2, preemptable="yes")), cpu(50), "b"),
    "flag misspelt": (first(flavor(2, specs={"lifecycle:preemptible": "true"})), cpu(50), "b"),
    "just old enough": (first(created=ago(HOUR)), cpu(100), "ba"),
    "a second too young": (first(created=ago(HOUR - 1)), cpu(100), "b" + UNMET),
    "the flavor's minimum age is longer": (first(spot(2, min_age=200 * HOUR)), cpu(50), "b"),
    "the flavor's minimum age is shorter": (
        first(spot(2, min_age=0), created=ago(1)),
        cpu(100),
        "ba",
    ),
    "resumed lately": (first(resumed=ago(60)), cpu(50), "b"),
    "protected": (first(protected="excluded"), cpu(50), "b"),
    "locked": (first(locked=True), cpu(50), "a"),
    "locked and skipped": (first(locked=True), cpu(50, skip_locked="True"), "b"),
    "resize unconfirmed": (first(status="VERIFY_RESIZE"), cpu(50), "b"),
    "resize starting": (first(task_state="resize_prep"), cpu(50), "b"),
    "building": (first(status="BUILD"), cpu(50), "b"),
    "a snapshot is no shield": (first(task_state="image_uploading"), cpu(50), "a"),
    "unknown policy": (first(spot(2, preempt_policy="pause")), cpu(50), "b"),
    "invalid number": (first(spot(2, preempt_priority="low")), cpu(50), "b"),
    "an error cannot be shelved": (first(status="ERROR"), cpu(50, **SHELVING), "b"),
    "a busy one cannot be shelved": (first(task_state="rebooting"), cpu(50, **SHELVING), "b"),
    "being deleted": (first(task_state="deleting", updated=ago(600)), cpu(50), ""),
    "stuck deleting": (first(task_state="deleting", updated=ago(601)), cpu(50), "b"),
    "being shelved": (first(task_state="shelving_offloading", updated=ago(HOUR)), cpu(50), ""),
    "stuck shelving": (first(task_state="shelving", updated=ago(HOUR + 1)), cpu(50), "b"),
    "on demand and leaving": (first(flavor(2), task_state="deleting", updated=ago(1)), cpu(50), ""),
    "under notice": (first(leaves_at=ago(-90)), cpu(50), ""),
}

ORDER = {
    "equal ages go by id": (
        snapshot(full(*(vm(id_, spot(1), created=ago(HOUR)) for id_ in "cab"))),
        cpu(50, preemption_preference="age:asc"),
        "ab",
    ),
    **{
        str(preference): (MIXED, cpu(100, preemption_preference=preference), expected)
        for preference, expected in [
            ("AGE:Asc", "dcba"),
            ("age:desc", "abcd"),
            ("resource:vcpu:dec,age:asc", "cbad"),
            ("[('resource:vcpu', 'dec'), ('resource:memory_mb', 'asc')]", "cbad"),
            ([["resource:CUSTOM_KEY", "dec"], ["age", "dec"]], "dabc"),
            (["resource:memory_mb:asc", "age:asc"], "cabd"),
            ("project_usage:dec,age:asc", "dcba"),
            ("project_usage:asc,age:dec", "abcd"),
            ("cpu_time:asc", "dabc"),
        ]
    },
    "the largest project goes first": (
        snapshot(full(*(vm(i, spot(1), project_id=p) for i, p in zip("abc", "pqq", strict=True)))),
        cpu(100, preemption_preference="project_usage:dec"),
        "bca",
    ),
    "priority comes first": (
        snapshot(full(ranked("a", 1, 1), ranked("b", 1, 0), ranked("c", 1, -1))),
        cpu(50),
        "cb",
    ),
}

REQUESTS = {
    "fits already": (snapshot(full(*sized(a=2), spare=4)), ask(4), ""),
    "scattered room is no room": (
        snapshot(full(*sized(a=1), name="x", spare=3), full(*sized(b=1), name="y", spare=3)),
        ask(4),
        "a",
    ),
    "the first host to have room": (
        snapshot(full(*sized(a=2), vm("d", spot(2), created=ago(HOUR)), name="x"), TWO_HOSTS[1]),
        ask(4),
        "c",
    ),
    "several servers": (snapshot(*TWO_HOSTS), ask(4, 2), "abc"),
    "all or nothing": (snapshot(*TWO_HOSTS), ask(4, 3), UNMET),
    "larger than any host": (snapshot(*TWO_HOSTS), ask(5), UNMET),
    "max_unit": (
        snapshot(host("x", *sized(a=4), VCPU={"total": 4, "max_unit": 3}), TWO_HOSTS[1]),
        ask(4),
        "c",
    ),
    "an overdrawn class that is not asked for": (
        snapshot(full(vm("a", spot(2, disk=50)), spare=2, DISK_GB=10)),
        ask(2),
        "",
    ),
    "dedicated CPUs": (
        snapshot(
            host("h", *sized(a=2), vm("b", spot(2, specs=PINNED)), VCPU=2, PCPU=2),
            flavors={"pinned": flavor(2, specs=PINNED)},
        ),
        {"request_flavor": "pinned"},
        "b",
    ),
    "an override, by a numeric flavor id": (
        snapshot(*TWO_HOSTS, flavors={"f": flavor(9, specs={"resources:VCPU": "2"}, id="42")}),
        {"request_flavor": 42},
        "a",
    ),
    "a required trait": (
        snapshot(
            TWO_HOSTS[0],
            {**TWO_HOSTS[1], "traits": ["CUSTOM_T"]},
            flavors={"f": flavor(2, specs={"trait:CUSTOM_T": "required"})},
        ),
        {"request_flavor": "f"},
        "c",
    ),
    "a forbidden trait": (
        snapshot({**TWO_HOSTS[0], "traits": ["CUSTOM_T"]}, TWO_HOSTS[1]),
        ask(2, request_traits="!CUSTOM_T"),
        "c",
    ),
    "one class comes from one card": (snapshot(*CARDS), ask(1, also={"VGPU": 2}), "bc"),
    "a card's trait": (
        snapshot(*CARDS),
        ask(1, also={"VGPU": 1}, request_traits=["CUSTOM_FAST"]),
        "b",
    ),
    "a pool is freed from another host": (
        snapshot(*POOL),
        ask(2, also={"DISK_GB": 60}, request_hosts="x"),
        "b",
    ),
    "servers compete for a pool": (snapshot(*POOL), ask(2, 2, also={"DISK_GB": 15}), "a"),
    "given hosts": (snapshot(*TWO_HOSTS), ask(2, request_hosts=["y", "retired"]), "c"),
    "anti-affinity": (snapshot(*TWO_HOSTS), ask(2, 2, request_max_per_host=1), "ac"),
    "affinity": (
        snapshot(full(*sized(a=2), name="x"), TWO_HOSTS[1]),
        ask(2, 2, request_same_host=True),
        "c",
    ),
    "affinity across two cards": (
        snapshot(*CARDS),
        ask(1, 2, also={"VGPU": 1}, request_same_host=True),
        "ab",
    ),
    "victims serve both kinds of target": (snapshot(*TWO_HOSTS), ask(4, **cpu(25)), "ab"),
    "a hopeless request leaves the percentages": (FOUR, ask(9, **cpu(25)), "a" + UNMET),
    "an earlier request takes the free room": (
        snapshot(full(*sized(a=2), spare=2), waiting=waiting(2)),
        ask(2),
        "a",
    ),
    "an earlier request keeps its victims": (snapshot(*TWO_HOSTS, waiting=waiting(4)), ask(4), "c"),
    "an earlier request goes where room is made for it": (
        snapshot(
            full(*sized(a=2), name="x", spare=2),
            full(*sized(b=2), name="y", spare=2),
            waiting=waiting(2, planned_hosts=["y"]),
        ),
        ask(4),
        "a",
    ),
    "a hopeless earlier request holds nothing": (
        snapshot(*TWO_HOSTS, waiting=waiting(5)),
        ask(4),
        "ab",
    ),
    "a notice outlasts the request": (
        first(spot(2, preempt_notice=60)),
        ask(2, **IN_A_MINUTE),
        "b",
    ),
    "the flavor's notice wins": (
        first(spot(2, preempt_notice=30)),
        ask(2, notice_seconds=90, **IN_A_MINUTE),
        "a",
    ),
    "room comes in time": (first(leaves_at=ago(-59)), ask(2, **IN_A_MINUTE), ""),
    "room comes too late": (first(leaves_at=ago(-61)), ask(2, **IN_A_MINUTE), "b"),
    "expired": (FOUR, ask(2, request_expires_at=ago(1)), UNMET),
}

SMALLEST = {
    "one large for many small": (snapshot(full(*sized(a=1, b=1, c=1, d=3))), cpu(50), "d"),
    "equals go in order": (FOUR, cpu(25, preemption_preference="age:asc"), "d"),
    "the one that frees least": (snapshot(full(*sized(a=9, b=6, c=5))), cpu(25), "c"),
    "the one that frees least, for a request": (
        snapshot(full(*sized(a=9), name="x"), full(*sized(b=7, c=5), name="y")),
        ask(4),
        "c",
    ),
    "the preferred of equal hosts": (
        snapshot(full(*sized(a=2), name="y"), full(*sized(b=2), name="x")),
        ask(2),
        "a",
    ),
    "the largest of each class are wrong": (
        snapshot(
            host(
                "h",
                *(vm(i, spot(*size)) for i, size in {"a": (7, 1), "b": (1, 7)}.items()),
                *(vm(i, spot(5, 5)) for i in "cd"),
                VCPU=18,
                MEMORY_MB=18,
            )
        ),
        cpu(50, ram_free_percentage=50),
        "cd",
    ),
    "the cheapest host": (snapshot(*TWO_HOSTS), ask(4), "c"),
    "one victim for two servers": (snapshot(*TWO_HOSTS), ask(2, 2), "c"),
    "both kinds together beat each in turn": (
        snapshot(
            host("x", vm("a", spot(4, 1)), VCPU=4, MEMORY_MB=1),
            host("y", vm("b", spot(5, 6)), VCPU=5, MEMORY_MB=6),
            host("z", vm("c", spot(1, 5)), VCPU=1, MEMORY_MB=5),
        ),
        ask(4, ram_free_percentage=40),
        "b",
    ),
    "low levels that suffice shield a higher one": (
        snapshot(full(ranked("a", 1, 0), ranked("b", 1, 0), ranked("c", 2, 1))),
        cpu(50),
        "ab",
    ),
    "a level that is needed is used freely": (
        snapshot(full(ranked("a", 1, 0), ranked("b", 1, 1), ranked("c", 2, 1), ranked("d", 4, 2))),
        cpu(25),
        "c",
    ),
    "fractions of CPU time": (
        snapshot(
            host("h", *(throttled(i, 1, 10_000) for i in "abc"), throttled("d", 1, 30_000), VCPU=1)
        ),
        {"cpu_time_free_percentage": 70},
        "d",
    ),
}

LIMITS = {
    "the cap keeps the first": (FOUR, cpu(100, max_preemptions=2), "ab" + UNMET),
    "a cap of none": (FOUR, cpu(100, max_preemptions=0), UNMET),
    "half a request is no use": (FOUR, ask(4, max_preemptions=1), UNMET),
    "the request comes before the percentages": (
        snapshot(*TWO_HOSTS),
        ask(4, request_hosts="y", **cpu(100, max_preemptions=2)),
        "ac" + UNMET,
    ),
    "the request first may satisfy all under the cap": (
        snapshot(
            full(vm("a", spot(1, 1)), vm("b", spot(1, 1)), name="x", MEMORY_MB=2),
            full(vm("c", spot(4, 2)), name="y", MEMORY_MB=2),
            full(vm("d", spot(4, disk=5)), name="z", DISK_GB=5),
        ),
        ask(4, ram_free_percentage=50, disk_free_percentage=100, max_preemptions=2),
        "cd",
    ),
    "the hourly cap counts earlier plans": (
        {**FOUR, "preemptions_last_hour": 4},
        cpu(100, max_preemptions_per_hour=5, max_preemptions=3),
        "a" + UNMET,
    ),
    "the hourly cap is overdrawn": (
        {**FOUR, "preemptions_last_hour": 9},
        cpu(100, max_preemptions_per_hour=5),
        UNMET,
    ),
    "past the maximum age": (FOUR, {"max_instance_age": 100 * HOUR - 2}, "ab"),
    "the flavor's maximum age wins": (
        first(spot(2, max_age=200 * HOUR)),
        {"max_instance_age": HOUR},
        "b",
    ),
    "a flavor's maximum age needs the audit's": (first(spot(2, max_age=1)), cpu(0), ""),
    "the aged count towards a target": (
        first(spot(2, max_age=200 * HOUR)),
        cpu(50, max_instance_age=HOUR),
        "b",
    ),
    "the aged are capped": (FOUR, {"max_instance_age": 1, "max_preemptions": 1}, "a" + UNMET),
    "drain": (snapshot(*TWO_HOSTS), {"drain_hosts": "x"}, "ab"),
    "drain takes only candidates": (first(protected="excluded"), {"drain_hosts": ["h"]}, "b"),
    "a drained, disabled host gives no headroom": (
        snapshot({**TWO_HOSTS[0], "enabled": False}, TWO_HOSTS[1]),
        cpu(50, drain_hosts="x"),
        "abc",
    ),
    "a drained, disabled host frees its share of a pool": (
        snapshot(POOL[0], {**POOL[1], "enabled": False}, POOL[2]),
        {"drain_hosts": "y", "disk_free_percentage": 50},
        "b",
    ),
    "only the plan's victims": (FOUR, cpu(25, only=["c", "d"]), "c"),
    "the plan's victims no longer make room": (FOUR, ask(4, only=["c"]), UNMET),
}


class TablesTest(testtools.TestCase):
    def check(self, table, **common):
        found = {}
        for name, (document, parameters, _expected) in table.items():
            decision = decided(document, **parameters, **common)
            found[name] = "".join(victims(decision)) + ("" if decision.satisfied else UNMET)
        wrong = {name: found[name] for name, row in table.items() if found[name] != row[2]}
        self.assertEqual({}, wrong)

    def test_percentages(self):
        self.check(PERCENTAGES)

    def test_candidates(self):
        self.check(CANDIDATES)
        self.check(CANDIDATES, **FEWEST)

    def test_order(self):
        self.check(ORDER)

    def test_requests(self):
        self.check(REQUESTS)

    def test_fewest(self):
        self.check(SMALLEST, **FEWEST)

    def test_limits_lifetime_and_drain(self):
        self.check(LIMITS)


class ReportTest(testtools.TestCase):
    def test_the_flavors_policy_wins(self):
        for mode, policy in (("shelve", "delete"), ("delete", "shelve")):
            document = first(spot(2, preempt_policy=policy.title()))
            decision = decided(document, **cpu(100, preemption_mode=mode.upper()))
            self.assertEqual([policy, mode], [victim.action for victim in decision.victims])

    def test_indicators_sum_flavors_with_the_root_disk_only(self):
        decision = decided(first({**spot(2, 512, 10), "ephemeral": 5}), **cpu(100))
        self.assertEqual(
            {
                "preempted_instances_count": 2,
                "vcpu_freed": 4,
                "mem_mb_freed": 512,
                "disk_gb_freed": 10,
            },
            decision.indicators,
        )

    def test_each_victim_has_its_cause(self):
        document = snapshot(
            full(vm("a", spot(1, max_age=1)), *sized(b=1), name="w"),
            full(*sized(c=1), name="x"),
            full(*sized(d=4), name="y"),
        )
        parameters = ask(4, drain_hosts="x", max_instance_age=10**6, **cpu(100))
        decision = decided(document, **parameters)
        self.assertEqual(
            ["lifetime", "headroom", "drain", "request"], [v.cause for v in decision.victims]
        )
        self.assertEqual("frees 1 VCPU towards 100% free", decision.victims[1].reason)
        self.assertEqual(("y",), decision.request.hosts)

    def test_every_other_spot_instance_has_a_reason(self):
        servers = [vm("e", spot(2), created=ago(1)), vm("f", flavor(2))]
        document = snapshot(full(*sized(a=2, b=2, c=2), *servers))
        decision = decided(document, **cpu(40, max_preemptions=1))
        self.assertEqual(
            {"TOO_YOUNG": ["e"], "OVER_THE_CAP": ["b"], "NOT_NEEDED": ["c"]},
            {why.name: [each.id for each in some] for why, some in decision.passed_over.items()},
        )
        self.assertEqual(
            ["Short by 2 VCPU.", "A limit on preemptions holds back 1 victim."], decision.shortfalls
        )

    def test_warnings(self):
        misspelt = flavor(2, specs={"lifecycle:preemptible": "true"})
        for document, parameters, words in (
            (first(misspelt), cpu(0), "lifecycle:preemptible, which has no effect"),
            (first(task_state="deleting"), cpu(0), "1 server stuck"),
            (
                FOUR,
                {"resource_free_percentage": {"PGPU": 5}},
                "No host that is in scope, enabled and up has any PGPU",
            ),
            (first(flavor(2)), {"drain_hosts": "h"}, "1 server will stay"),
        ):
            self.assertIn(words, " ".join(decided(document, **parameters).warnings))
