"""What admission keeps from spot servers, and how it knows the hosts' use without reading all."""

from collections import Counter

import hypothesis
import testtools
from hypothesis import strategies as st

from tests.protocol.site import EVERYONE, Site
from tests.protocol.world import HOST_VCPUS, OWNER
from watcher_preemptible.engine.targets.admission import Admission, headroom_of
from watcher_preemptible.engine.targets.kept_room import Newcomers
from watcher_preemptible.engine.targets.usage import Usage
from watcher_preemptible.readers.mirror.use import SETTLE_SECONDS, NodeState, UseMirror

HOSTS = "abcd"
TARGETS = st.sampled_from([{"cpu_free_percentage": n} for n in (25, 50, 60)]) | st.sampled_from(
    [{"request_flavor": f"ondemand.{n}", "request_count": 2} for n in (4, 8)]
)


class KeptRoomTest(testtools.TestCase):
    def closed(self, site, vcpus):
        admission, spot = Admission(headroom_of(site.reader.policy())), site.world.flavors["spot.2"]
        kept = admission.kept_from(
            Usage(site.reader.read()), spot, None, Newcomers({"VCPU": vcpus})
        )
        return "".join(sorted({host for each in kept for host in each.hosts}))

    def test_only_an_acting_pool_keeps_room_and_only_on_its_own_hosts(self):
        site = Site(*HOSTS)
        site.pool("acting", "a", cpu_free_percentage=50)
        for host, state in zip("bcd", ("watches", "suspended", "cancelled"), strict=True):
            site.pool(state, host, state=state, cpu_free_percentage=100)
        self.assertEqual(["", "a"], [self.closed(site, vcpus) for vcpus in (4, 5)])

    @hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=40)
    @hypothesis.given(
        st.lists(st.sampled_from([0, 2, 4]), min_size=3, max_size=3),
        TARGETS,
        st.sampled_from([2, 4]),
        st.sampled_from("abc"),
    )
    def test_a_spot_boot_is_admitted_exactly_where_no_cycle_would_pay_for_it(
        self, use, target, vcpus, host
    ):
        site = Site(*"abc")
        for name, used in zip("abc", use, strict=True):
            if used:
                site.server(name, f"spot.{used}")
        site.pool("cloud", min_instance_age=0, **target)
        hypothesis.assume(not site.plan(min_instance_age=0, **target))
        admitted = host not in self.closed(site, vcpus)
        site.server(host, f"spot.{vcpus}")
        self.assertEqual(admitted, not site.plan(min_instance_age=0, **target))


class ResumptionTest(testtools.TestCase):
    def shelve(self, site, host, *sizes):
        """Return servers that we have shelved, from a host that is then empty."""
        guests = []
        for vcpus in sizes:
            guests.append(site.server(host, f"spot.{vcpus}"))
            site.one_shot(**EVERYONE, preemption_mode="shelve")
        return guests

    def test_it_leaves_a_server_shelved_while_a_pool_keeps_the_room(self):
        site = Site("a")
        large, small = self.shelve(site, "a", 8, 4)
        site.pool("cloud", cpu_free_percentage=50)
        self.assertIn("would use up a pool's headroom (1)", site.resume())
        self.assertEqual([None, "a"], [large.host, small.host])

    def test_it_turns_to_a_host_whose_pool_has_room(self):
        site = Site(*"abc")
        guests = self.shelve(site, "a", 4, 4, 4)
        site.pool("full", "a", cpu_free_percentage=75)
        for host in "bc":
            site.pool(host, host, cpu_free_percentage=50)
        self.assertIn("Resume 2 servers", site.resume())
        self.assertEqual(["b", "c", None], [guest.host for guest in guests])

    def test_a_pool_counts_its_hosts_outside_the_resumptions_scope_too(self):
        for use, expected in ("ondemand.4", "a"), ("ondemand.8", None):
            site = Site(*"ab")
            (guest,) = self.shelve(site, "a", 4)
            site.server("b", use)
            site.pool("cloud", cpu_free_percentage=50)
            site.resume([{"compute": [{"host_aggregates": [{"name": "a"}]}]}])
            self.assertEqual(expected, guest.host)

    @hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=15)
    @hypothesis.given(
        st.lists(st.sampled_from([2, 4, 8]), min_size=1, max_size=4),
        st.dictionaries(st.sampled_from(["a", "ab", "bc", "abc"]), TARGETS, min_size=1),
    )
    def test_no_cycle_pays_for_it(self, sizes, targets):
        site = Site(*"abc")
        self.shelve(site, "a", *sizes)
        pools = [
            site.pool(hosts, *hosts, min_instance_age=0, **target)
            for hosts, target in targets.items()
        ]
        site.resume()
        taken = site.taken()
        for pool in pools:
            site.cycle(pool)
        self.assertEqual(taken, site.taken())


class UseMirrorTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.site, self.calls, self.disabled = Site(*HOSTS), Counter(), set()
        self.site.loop.disturb = lambda name: self.calls.update([name])
        self.mirror = UseMirror(self.site.watcher.clients, self.node_states, self.site.loop)
        self.assertEqual([0, 0, 0, 0], self.used())

    def node_states(self, hosts):
        world = self.site.world

        def state(host):
            mark = frozenset(guest.id for guest in world.guests.values() if guest.host == host)
            return NodeState(host, host, host not in self.disabled, mark, False)

        return list(map(state, hosts or world.generations))

    def used(self, hints=None):
        self.calls.clear()
        return [host.inventories["VCPU"].used for host in self.mirror.read(hints or {}).hosts]

    def test_it_reads_only_the_hosts_that_have_changed(self):
        self.assertEqual(([0, 0, 0, 0], {}), (self.used(), self.calls))
        guest = self.site.server("b")
        self.assertEqual([0, 8, 0, 0], self.used())
        self.assertEqual({"placement.inventories": 1, "placement.part_of": 1}, self.calls)
        self.site.world.order("force_delete", guest, OWNER)
        self.site.loop.run()
        self.assertEqual([0, 0, 0, 0], self.used())
        self.site.loop.pause(SETTLE_SECONDS + 1)
        self.used()
        self.assertEqual(([0, 0, 0, 0], {}), (self.used(), self.calls))

    def test_some_hosts_can_be_read_again_alone_and_the_others_catch_up_later(self):
        for host in "ab":
            self.site.server(host)
        self.calls.clear()
        (read,) = self.mirror.read_again(["b"]).hosts
        self.assertEqual(("b", 8), (read.name, read.inventories["VCPU"].used))
        self.assertEqual(1, self.calls["placement.inventories"])
        self.assertEqual([8, 8, 0, 0], self.used())

    def test_an_allocation_that_goes_just_after_its_server_is_not_kept(self):
        guest = self.site.server("b")
        guest.host = None
        self.site.server("b", "spot.2").claim = None
        self.assertEqual([0, 8, 0, 0], self.used())
        guest.claim = None
        self.site.loop.pause(SETTLE_SECONDS + 1)
        self.assertEqual([0, 0, 0, 0], self.used())

    def test_novas_own_summary_reveals_a_claim_that_its_database_does_not(self):
        self.site.server("c", "spot.2").host = None
        self.assertEqual([0, 0, 0, 0], self.used())
        hints = {"c": {"resources": {"VCPU": {"capacity": HOST_VCPUS, "used": 2}}}}
        self.assertEqual([0, 0, 2, 0], self.used(hints))

    def test_it_follows_hosts_that_are_disabled_or_new(self):
        self.disabled.add("a")
        self.site.server("a")
        self.assertEqual([0, 0, 0], self.used())
        self.disabled.clear()
        self.assertEqual([8, 0, 0, 0], self.used())
        self.site.world.generations["e"] = 1
        self.assertEqual([8, 0, 0, 0, 0], self.used())
