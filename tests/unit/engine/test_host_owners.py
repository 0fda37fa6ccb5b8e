"""Who may preempt on a host that has owners, and who goes first there."""

import itertools
import json
import random
from collections import Counter
from dataclasses import replace

import testtools

from tests.sampling import cases
from tests.unit.engine.clouds import flavor, host, snapshot, spot, victims, vm
from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.model.flavor import PRIORITY
from watcher_preemptible.model.host_owners import OWNERS_KEY, owners_by_host
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of


def of(project, name, vcpus, group=None, **lifecycle):
    return vm(name, spot(vcpus, **lifecycle), project_id=project, group=group)


def request(document, project, vcpus=4, **more):
    values = {"request_resources": {"VCPU": vcpus}, "victim_selection": "fewest", **more}
    return decide(
        parse_snapshot(document), replace(Parameters.parse(values), request_project=project)
    )


class OwnersTest(testtools.TestCase):
    def test_the_property_is_read_as_people_type_it(self):
        aggregates = [
            {"hosts": ["a", "b"], "metadata": {OWNERS_KEY: " AB-12, cd ;'ef' "}},
            {"hosts": ["b"], "metadata": {OWNERS_KEY: "gh"}},
            {"hosts": ["c"], "metadata": {OWNERS_KEY: ""}},
            {"hosts": ["d"], "metadata": {}},
        ]
        named = {"ab12", "cd", "ef"}
        self.assertEqual({"a": named, "b": {*named, "gh"}, "c": set()}, owners_by_host(aggregates))

    def test_a_guests_request_takes_nobody_there_and_says_why(self):
        cloud = snapshot(host("lab", of("guest", "own", 4), VCPU=8, owners=["physics"]))
        decision = request(cloud, "guest")
        self.assertEqual(([], False), (victims(decision), decision.satisfied))
        self.assertEqual([Reason.HOST_OF_OTHERS], list(decision.passed_over))

    def test_a_guests_request_takes_no_member_of_a_group_along_from_there(self):
        member = {"group": "job", "preempt_group": "together"}
        cloud = snapshot(
            host("lab", of("x", "lent", 4, **member), VCPU=4, owners=["physics"]),
            host("shared", of("x", "needed", 4, **member), VCPU=4),
        )
        self.assertEqual(["needed"], victims(request(cloud, "guest")))
        self.assertEqual(["lent", "needed"], victims(request(cloud, "physics")))

    def test_guests_go_first_for_a_percentage_too(self):
        servers = (
            of("physics", "own", 4, preempt_priority=-9),
            of("x", "guest", 4, preempt_priority=9),
        )
        cloud = parse_snapshot(snapshot(host("lab", *servers, VCPU=8, owners=["physics"])))
        for method in "preference", "fewest":
            parameters = Parameters.parse({"cpu_free_percentage": 50, "victim_selection": method})
            self.assertEqual(["guest"], victims(decide(cloud, parameters)))

    def test_room_for_no_project_is_made_on_owned_hosts_only_if_there_are_no_others(self):
        lab = host("lab", of("x", "guest", 4), VCPU=4, owners=["physics"])
        full = host("shared", vm("db", flavor(4)), VCPU=4)
        self.assertEqual([], victims(request(snapshot(lab, full), None)))
        self.assertEqual([], victims(request(snapshot(lab, {**full, "up": False}), None)))
        self.assertEqual(["guest"], victims(request(snapshot(lab), None)))

    def test_of_several_servers_as_many_as_fit_go_to_its_own_hosts(self):
        cloud = snapshot(
            host("shared", *(of("x", f"old-{n}", 4) for n in range(3)), VCPU=12),
            host("lab", of("x", "guest", 4), of("physics", "own", 4), VCPU=8, owners=["physics"]),
        )
        decision = request(cloud, "physics", request_count=3)
        self.assertEqual(["old-0", "guest", "own"], victims(decision))
        self.assertEqual(2, len(decision.passed_over[Reason.NOT_NEEDED]))

    def test_a_guest_is_moved_to_a_shared_host_for_the_owner(self):
        cloud = snapshot(
            host("lab", of("x", "guest", 2, preempt_migrate="true"), VCPU=4, owners=["physics"]),
            host("shared", VCPU=2),
        )
        decision = request(cloud, "physics")
        self.assertEqual(
            ([], ["shared"]), (victims(decision), [m.destination for m in decision.moves])
        )

    def test_a_snapshot_keeps_them_and_an_anonymous_one_names_none(self):
        servers = of("PHYSICS", "own", 4), of("x", "guest", 4)
        document = snapshot(
            host("lab", *servers, VCPU=8, owners=["physics", "biology"]),
            host("closed", VCPU=8, owners=[]),
            reserved={"closed": {"VCPU": 2}},
        )
        cloud = parse_snapshot(document)
        again = parse_snapshot(snapshot_of(cloud))
        self.assertEqual((cloud.owners, cloud.reserved), (again.owners, again.reserved))
        anonymous = anonymized(snapshot_of(cloud))
        self.assertNotRegex(json.dumps(anonymous).lower(), "physics|biology|closed")
        self.assertEqual(
            [False, True], [i.on_own_host for i in parse_snapshot(anonymous).instances]
        )

    def test_against_every_set_of_victims(self):
        seen = Counter()
        for seed in range(cases(600)):
            chance, hosts, serial = random.Random(seed), [], itertools.count()
            for name in "abcd":
                servers = [
                    of(
                        chance.choice("pqg"),
                        f"s{next(serial)}",
                        size,
                        preempt_priority=chance.randrange(3),
                    )
                    for size in chance.choices((1, 2, 2, 4), k=chance.randrange(1, 5))
                ]
                size = sum(each["flavor"]["vcpus"] for each in servers) + chance.randrange(2)
                owners = chance.choice((None, None, ["p"], ["q"], ["p", "q"]))
                hosts.append(host(name, *servers, VCPU=size, owners=owners))
            taken = set(victims(request(snapshot(*hosts), "p")))

            ways = list(ways_for_p(hosts))
            best = min(ways, key=lambda way: way[:2], default=None)
            own = min((way for way in ways if way[2]), key=lambda way: way[:2], default=None)
            best = own if own and own[1] <= best[1] else best
            self.assertEqual(
                best and best[:3], next((w[:3] for w in ways if w[3] == taken), None), seed
            )
            self.assertEqual(bool(best), bool(taken), seed)
            seen[best and best[2]] += 1
        self.assertGreater(min(seen[kind] for kind in (True, False, None)), cases(15), seen)


def ways_for_p(hosts):
    """Yield each way to free 4 vCPUs: its top level, its size, whether p owns it, and its ids."""
    for each in hosts:
        owners, servers = each["owners"], each["servers"]
        if owners and "p" not in owners:
            continue
        free = each["inventories"]["VCPU"]["total"] - sum(s["flavor"]["vcpus"] for s in servers)
        for count in range(1, len(servers) + 1):
            for some in itertools.combinations(servers, count):
                if free + sum(s["flavor"]["vcpus"] for s in some) >= 4:
                    top = max(
                        (s["project_id"] in (owners or ()), s["flavor"]["extra_specs"][PRIORITY])
                        for s in some
                    )
                    yield top, count, bool(owners), {s["id"] for s in some}
