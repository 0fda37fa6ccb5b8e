"""What admission keeps from spot servers, and how it knows the hosts' use without reading all."""

from collections import Counter

import hypothesis
import testtools
from hypothesis import strategies as st

from tests.protocol.site import Site
from tests.protocol.world import HOST_VCPUS, OWNER
from watcher_preemptible.engine.targets.admission import kept_room
from watcher_preemptible.readers.use_mirror import SETTLE_SECONDS, NodeState, UseMirror

HOSTS = "abcd"


class KeptRoomTest(testtools.TestCase):
    def closed(self, site, vcpus):
        kept = kept_room(site.reader.summary()[0], {"VCPU": vcpus}, site.reader.policy())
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
        st.sampled_from([{"cpu_free_percentage": n} for n in (25, 50, 60)])
        | st.sampled_from(
            [{"request_flavor": f"ondemand.{n}", "request_count": 2} for n in (4, 8)]
        ),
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


class UseMirrorTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.site, self.calls, self.disabled = Site(*HOSTS), Counter(), set()
        self.site.loop.disturb = lambda name: self.calls.update([name])
        self.mirror = UseMirror(self.site.watcher.clients, self.node_states, self.site.loop)
        self.assertEqual([0, 0, 0, 0], self.used())

    def node_states(self):
        world = self.site.world

        def state(host):
            mark = frozenset(guest.id for guest in world.guests.values() if guest.host == host)
            return NodeState(host, host, host not in self.disabled, mark, False)

        return list(map(state, world.generations))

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
