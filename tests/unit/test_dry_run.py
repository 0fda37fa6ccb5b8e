"""A dry run against a read of the whole cloud, on clouds that its estimate flatters."""

import random
from collections import Counter
from dataclasses import replace

import fixtures
import testtools

from tests.sampling import cases
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.model.cloud import Cloud, Host, Instance, Inventory, allocation_of
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Demand
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.scheduler.preemption import dry_run
from watcher_preemptible.scheduler.preemption.request import Constraints
from watcher_preemptible.scheduler.preemption.reserved import ReservedRoom

NOW = 1_000_000
SEEDS = cases(600)


def server(number, host, vcpus, ram, priority=0, **fields):
    specs = {"lifecycle:preemptable": "true", "lifecycle:preempt_priority": str(priority)}
    flavor = Flavor("spot", vcpus, ram, 0, extra_specs=specs)
    held = allocation_of({host: {"VCPU": vcpus, "MEMORY_MB": ram}}, host)
    return Instance(f"s{number:05}", "", host, flavor, held, number, NOW, **fields)


def cloud_of(servers, free, leaked=()):
    """``free`` has each host's vCPUs and memory. A ``leaked`` host has none of it."""
    used = Counter()
    for each in servers:
        used.update({(each.host, name): amount for name, amount in each.resources().items()})

    def inventory(host, name, left):
        size = used[host, name] + left + 64
        return Inventory(size, size, used=size - left * (host not in leaked))

    hosts = [
        Host(
            host, {"VCPU": inventory(host, "VCPU", v), "MEMORY_MB": inventory(host, "MEMORY_MB", m)}
        )
        for host, (v, m) in free.items()
    ]
    return Cloud(NOW, hosts, servers)


def fits(asked, host):
    return all(has.capacity - has.used >= asked.get(n, 0) for n, has in host.inventories.items())


class Search:
    """Stands in for a snapshot, and for Nova's filters. Only a fresh read shows ``real``."""

    def __init__(self, real, estimate=None, refused=(), project=None, **values):
        self.real, self.estimate = real, estimate or real
        self.parameters = self.summed_parameters = replace(
            Parameters.parse(values), request_project=project, prefers_own_hosts=False
        )
        self.filters, self.provider_ids, self.connected_hosts = self, {}, None
        self.reserved = ReservedRoom((), self.estimate, (), self.parameters, self.with_room)
        self.constraints = Constraints(Demand.of_resources(values["request_resources"]), "")
        self.allowed = [host.name for host in real.hosts if host.name not in refused]
        self.filtered, self.hosts, self.reads = [], set(), 0
        choice = dry_run.DryRun(self).choose()
        self.victims = choice and priorities(choice.decision)
        self.proven = choice.proven if choice else len(self.hosts) < dry_run.MAX_REQUEST_HOSTS

    def whole(self):
        hosts = (*self.allowed, "none")
        return priorities(
            decide(self.real, replace(self.parameters, request_hosts=hosts, prefers_own_hosts=True))
        )

    def ranks_in(self, _project_ids):
        return {}

    def with_room(self):
        asked = self.parameters.request_resources
        return {h.name for h in self.real.hosts if fits(asked, h)}.intersection(self.allowed)

    def might_pass(self, hosts):
        self.filtered += hosts
        return [host for host in hosts if host in self.allowed]

    def fit_test(self, cloud, hosts):
        return None

    def read(self, hosts, for_moves):
        self.hosts, self.reads = set(hosts), self.reads + 1
        return replace(
            self.real,
            hosts=[each for each in self.real.hosts if each.name in hosts],
            instances=[each for each in self.real.instances if each.host in hosts],
        )


def priorities(decision):
    """Return each victim's priority by its id, or None if no room can be made."""
    victims = {v.instance.id: v.instance.flavor.terms.priority for v in decision.victims}
    return victims if decision.satisfied else None


def random_search(seed):
    chance = random.Random(seed)
    hosts = [f"h{n:02}" for n in range(chance.randrange(2, 40))]
    places = [host for host in hosts for _ in range(chance.randrange(6))]
    chance.shuffle(places)
    levels, trouble = chance.choice((1, 3)), chance.choice((0, 0.1, 0.5))
    servers = [
        server(n, host, *chance.choices((1, 2, 3, 4, 6), k=2), chance.randrange(levels))
        for n, host in enumerate(places)
    ]
    servers = [replace(s, task_state="deleting") if chance.random() < 0.01 else s for s in servers]
    free = {host: chance.choices((0, 1, 2, 8), (20, 5, 3, 1), k=2) for host in hosts}
    shielded = [replace(s, protected="hidden") if chance.random() < trouble else s for s in servers]
    leaked, refused = ([h for h in hosts if chance.random() < trouble] for _ in range(2))
    return Search(
        cloud_of(shielded, free, leaked),
        cloud_of(servers, free),
        refused,
        request_resources={name: chance.randrange(2, 9) for name in ("VCPU", "MEMORY_MB")},
        request_count=chance.choice((1, 1, 2, 4)),
        request_same_host=chance.random() < 0.2,
        victim_selection=chance.choice(("fewest", "fewest", "preference")),
    )


def cost(victims):
    return victims and (max(victims.values()), len(victims))


class DryRunTest(testtools.TestCase):
    def test_what_is_proven_is_as_good_as_a_read_of_the_whole_cloud(self):
        self.useFixture(fixtures.MockPatchObject(dry_run, "MAX_REQUEST_HOSTS", 8))
        seen = Counter()
        for seed in range(SEEDS):
            search = random_search(seed)
            self.assertLessEqual(search.hosts, set(search.allowed), seed)
            self.assertEqual(len(set(search.filtered)), len(search.filtered), seed)
            if search.proven:
                self.assertEqual(cost(search.whole()), cost(search.victims), seed)
            else:
                self.assertLessEqual(8, len(search.hosts), seed)
            seen.update(unproven=not search.proven, widened=search.reads > 1)
            seen.update(refused=search.victims is None, narrow=len(search.hosts) == 1)
        self.assertGreater(min(seen.values()), cases(10), seen)

    def test_an_owner_gets_what_a_read_of_the_whole_cloud_would_give(self):
        seen = Counter()
        for seed in range(SEEDS):
            chance = random.Random(seed)
            hosts = [f"h{n:02}" for n in range(chance.randrange(2, 30))]
            owners = {h: frozenset(chance.choice(("a", "b", "ab"))) for h in hosts[::3]}
            servers = [
                server(
                    n,
                    host,
                    *[chance.choice((2, 2, 4))] * 2,
                    chance.randrange(2),
                    project_id=chance.choice("abc"),
                )
                for n, host in enumerate(chance.choices(hosts, k=3 * len(hosts)))
            ]
            locked = [replace(s, protected="x") if chance.random() < 0.3 else s for s in servers]
            real, estimate = (
                replace(cloud_of(each, dict.fromkeys(hosts, (0, 0))), owners=owners)
                for each in (locked, servers)
            )
            asked = {"request_resources": {"VCPU": 4}, "victim_selection": "fewest"}
            search = Search(real, estimate, project="a", **asked)

            def harm(victims, real=real):
                taken = [each for each in real.instances if each.id in (victims or ())]
                return sorted(("a" in real.owners.get(i.host, ""), i.level) for i in taken)

            self.assertEqual(harm(search.whole()), harm(search.victims), seed)
            self.assertEqual([], [h for h in search.hosts if "a" not in owners.get(h, "a")], seed)
            seen.update(own for own, _level in harm(search.victims)[:1])
        self.assertGreater(min(seen[True], seen[False]), cases(30), seen)

    def test_among_many_hosts_one_victim_beats_two_that_hold_more(self):
        pairs = [server(n, f"h{n // 4:03}", 2, 2) for n in range(4 * 300)]
        servers = [*pairs, server(9999, "lean", 4, 4)]
        cloud = cloud_of(servers, {each.host: (0, 0) for each in servers})
        search = Search(cloud, request_resources={"VCPU": 4}, victim_selection="fewest")
        self.assertEqual(({"s09999": 0}, True), (search.victims, search.proven))
        self.assertEqual((["lean"], 1), (search.filtered, search.reads))

    def test_among_equals_it_takes_whom_the_whole_cloud_would(self):
        servers = [server(n, f"h{n * 7 % 50:02}", 4, 4) for n in range(100)]
        cloud = cloud_of(servers, {each.host: (0, 0) for each in servers})
        for method in ("fewest", "preference"):
            for order in ("age asc", "age desc"):
                asked = {"victim_selection": method, "preemption_preference": order}
                search = Search(cloud, request_resources={"VCPU": 4}, **asked)
                self.assertEqual(search.whole(), search.victims)

    def test_filters_that_refuse_nearly_all_hosts_cost_no_read(self):
        servers = [server(n, f"h{n:03}", 4, 4) for n in range(500)]
        cloud = cloud_of(servers, {each.host: (0, 0) for each in servers})
        refused = {each.host for each in servers} - {"h250"}
        search = Search(cloud, refused=refused, request_resources={"VCPU": 4})
        self.assertEqual(({"s00250": 0}, 1), (search.victims, search.reads))
