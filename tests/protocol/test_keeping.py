"""Nothing is lost that could have been kept: moves, on each path that asks for them."""

import dataclasses
import functools

import testtools

from tests.protocol.site import Site
from tests.protocol.watcher import SETTINGS
from tests.protocol.world import OWNER, US, Group
from watcher_preemptible.ops.drain import HostDrain
from watcher_preemptible.records.activity import NO_TURN
from watcher_preemptible.workflow import move

PRIORITY = "lifecycle:preempt_priority"
ON_A = {"drain_hosts": ["a"]}


class KeepingTestCase(testtools.TestCase):
    def cloud(self, hosts, **options):
        """Each letter is a host. Nothing new may land on the first."""
        self.site = site = Site(*hosts, **options)
        self.world = site.world
        site.world.disabled.add(hosts[0])
        return site

    def of_level(self, level, vcpus):
        """Return the name of a movable flavor."""
        usual, name = self.world.flavors[f"move.{vcpus}"], f"move.{vcpus}.{level}"
        specs = {**usual.extra_specs, PRIORITY: str(level)}
        self.world.flavors[name] = dataclasses.replace(usual, name=name, extra_specs=specs)
        return name

    def places(self, *guests):
        return [each.host if each.id in self.world.guests else None for each in guests]

    def tries(self, guest):
        return [verb for verb, _at, author in guest.orders if author == US]


class DestinationTest(KeepingTestCase):
    def test_it_goes_to_the_one_host_without_a_member_of_its_group_at_the_first_try(self):
        for clear in Site.drain, Site.reserve_spares:
            site = self.cloud("abcde")
            mover = site.server("a", "move.2")
            members = [site.server(host, "ondemand.4") for host in "bcd"]
            self.world.groups.append(Group("anti-affinity", [mover, *members]))
            clear(site, "a")
            self.assertEqual((["e"], ["live_migrate"]), (self.places(mover), self.tries(mover)))

    def test_it_goes_through_the_hosts_that_only_nova_knows_to_be_wrong(self):
        for clear in Site.drain, Site.reserve_spares, lambda site, _host: site.one_shot(**ON_A):
            site = self.cloud("abcdefg")
            mover = site.server("a", "move.2")
            self.world.filtered.update("bcdef")
            clear(site, "a")
            self.assertEqual((["g"], 6), (self.places(mover), len(self.tries(mover))))

    def test_so_does_a_cycle_that_keeps_room_for_a_request(self):
        site = Site(*"abcdef")
        mover, _other = site.server("a", "move.2"), site.server("a", "ondemand.4")
        for host in "bcdef":
            site.server(host, "ondemand.4"), site.server(host, "ondemand.2")
        site.world.filtered.update("bcde")
        site.cycle(site.pool("all", request_resources={"VCPU": 4}))
        self.assertEqual(("f", {}), (mover.host, site.taken()))

    def test_a_host_that_refuses_only_the_boot_takes_the_server_in_its_way(self):
        site = Site("a", "b")
        site.pool("all")
        mover = site.server("a", "move.8")
        site.world.closed_to_boots.add("b")
        self.assertIsNone(site.boot())
        self.assertEqual(("b", {}), (mover.host, site.taken()))

    def test_it_is_preempted_once_every_host_has_refused_and_the_reason_says_so(self):
        site = self.cloud("abcde")
        mover = site.server("a", "move.2")
        self.world.filtered.update("bcde")
        site.drain("a")
        self.assertEqual(["live_migrate"] * 4 + ["delete"], self.tries(mover))
        self.assertIn("not moved: Nova has refused 4 hosts", site.said[-1].reason)

    def test_it_stays_if_so_many_hosts_refuse_that_the_drain_has_to_end(self):
        self.patch(move, "_MOST_HOSTS", 2)
        site = self.cloud("abcde")
        mover = site.server("a", "move.2")
        self.world.filtered.update("bcd")
        (left,) = site.drain("a").remaining()
        self.assertIn("more are left to try", left.reason)
        site.loop.sleep(301)
        site.drain("a")
        self.assertEqual((["e"], 4), (self.places(mover), len(self.tries(mover))))

    def test_a_refusal_during_an_outage_is_not_held_against_the_host(self):
        site = self.cloud("ab")
        mover = site.server("a", "move.2")

        def refuse_once(_verb, _guest):
            self.world.on_order = lambda *_: None
            self.world.filtered.add("b")
            site.loop.spawn(self.world.filtered.clear, after=2)

        def unreadable_once(*arguments, read=site.watcher.applier.reader.read):
            if self.tries(mover) == ["live_migrate"] and not failed:
                failed.append(self.world.down.add("neutron"))
                site.loop.spawn(self.world.down.clear, after=1)
            return read(*arguments)

        failed, self.world.on_order = [], refuse_once
        self.patch(site.watcher.applier.reader, "read", unreadable_once)
        site.run(site.recommend(**ON_A))
        site.drain("a")
        self.assertEqual((["b"], ["live_migrate"] * 2), (self.places(mover), self.tries(mover)))

    def test_a_soft_group_is_kept_apart_or_together_by_a_drain_and_by_a_boot(self):
        for policy, host in ("soft-anti-affinity", "d"), ("soft-affinity", "c"), (None, "b"):
            for asks in "drain", "boot":
                site = self.cloud("abcd")
                self.world.disabled.clear()
                site.pool("all")
                mover, _other = site.server("a", "move.2"), site.server("a", "ondemand.4")
                members = [site.server(host, "ondemand.2") for host in "bcc"]
                for other in ("b", "ondemand.4"), ("c", "ondemand.2"), *[("d", "ondemand.2")] * 3:
                    site.server(*other)
                self.world.groups += [Group(policy, [mover, *members])] if policy else []
                site.drain("a") if asks == "drain" else site.boot("ondemand.4")
                self.assertEqual((host, {}), (mover.host, site.taken()), (policy, asks))


class WhoMovesTest(KeepingTestCase):
    def test_after_a_refusal_the_higher_level_takes_the_room_of_the_lower(self):
        site = self.cloud("abc")
        low, high = (site.server("a", self.of_level(level, 4)) for level in (0, 9))
        site.server("b", "ondemand.4"), site.server("c", "ondemand.4")
        self.world.filtered.add("b")
        site.drain("a")
        self.assertEqual([None, "c"], self.places(low, high))

    def test_the_room_that_one_cannot_use_saves_the_planned_victim(self):
        site = self.cloud("ab")
        low, high = (site.server("a", self.of_level(level, 4)) for level in (0, 9))
        site.server("b", "ondemand.4")
        high.move_fate = "refused"
        site.drain("a")
        self.assertEqual(["b", None], self.places(low, high))

    def test_room_that_comes_during_the_notice_saves_a_drains_victim(self):
        site = self.cloud("ab")
        site.pool("all", notice_seconds=30)
        mover, other = site.server("a", "move.4"), site.server("b", "ondemand.8")
        site.loop.spawn(lambda: self.world.order("force_delete", other, OWNER), after=15)
        site.drain("a")
        self.assertEqual((["b"], {}), (self.places(mover), mover.metadata))
        self.assertEqual(1, len(site.notified("notice_withdrawn")))

    def test_and_a_boots_victim_though_it_is_too_little_for_the_boot(self):
        site = Site("a", "b")
        site.pool("all", notice_seconds=30)
        mover, _other = site.server("a", "move.2"), site.server("a", "ondemand.4")
        small, *_ = (site.server("b", f"ondemand.{vcpus}") for vcpus in (2, 2, 4))
        site.loop.spawn(lambda: site.world.order("force_delete", small, OWNER), after=10)
        self.assertIsNone(site.boot("ondemand.4"))
        self.assertEqual(("b", {}), (mover.host, site.taken()))

    def test_one_that_is_only_busy_is_left_by_a_drain_and_named(self):
        site = self.cloud("ab")
        mover = site.server("a", "move.4")
        mover.task = "image_uploading"
        (left,) = site.drain("a").remaining()
        self.assertEqual(([], "once its task has ended"), (self.tries(mover), left.could_go))


class QueueTest(KeepingTestCase):
    def test_the_clock_of_a_move_starts_when_nova_lets_it_begin(self):
        for at_once in 1, 4:
            settings = dataclasses.replace(SETTINGS, max_moves_per_host=at_once)
            site = self.cloud("ab", settings=settings, migrate=0.9 * settings.move_timeout)
            movers = [site.server("a", "move.2") for _ in range(4)]
            site.drain("a")
            self.assertEqual(["b"] * 4, self.places(*movers))
            self.assertEqual(4, len(self.world.migrations))

    def behind_an_operators_move(self, site):
        blocker = site.server("a", "ondemand.2")
        self.world.order("live_migrate", blocker, OWNER, host="c", block_migration="auto")
        site.loop.sleep(2)

    def test_a_drain_preempts_nobody_whose_move_never_got_its_turn(self):
        site = self.cloud("abc", migrate=2000)
        mover = site.server("a", "move.2")
        self.behind_an_operators_move(site)
        site.drain("a")
        self.assertEqual((["a"], ["live_migrate"]), (self.places(mover), self.tries(mover)))
        self.assertIn(NO_TURN, site.said[-1].message)

    def test_nor_does_a_boot(self):
        site = self.cloud("abc", migrate=2000)
        self.world.disabled.clear()
        site.pool("all")
        mover, _other = site.server("a", "move.4"), site.server("a", "ondemand.2")
        site.server("c", "ondemand.4"), site.server("c", "ondemand.2")
        site.server("b", "ondemand.4")
        self.world.closed_to_boots.update("bc")
        self.behind_an_operators_move(site)
        self.assertIsNotNone(site.boot("ondemand.4"))
        self.assertEqual((["a"], ["live_migrate"]), (self.places(mover), self.tries(mover)))


class HeadroomTest(KeepingTestCase):
    def test_a_drain_preempts_one_where_its_move_would_cost_the_pool_two(self):
        for percentage, expected in (50, [None, "b", "b"]), (0, ["b", "b", "b"]):
            site = self.cloud("ab")
            pool = site.pool("all", cpu_free_percentage=percentage)
            bystanders = [site.server("b", "spot.2", age=9000) for _ in range(2)]
            mover = site.server("a", "move.4")
            (preview,) = HostDrain(site.reader, ["a"]).remaining()
            self.assertEqual("delete" if percentage else "migrate", preview.action)
            site.drain("a")
            site.cycle(pool)
            self.assertEqual(expected, self.places(mover, *bystanders))

    def test_a_boot_does_the_same(self):
        for percentage, victims in (25, 1), (0, 0):
            site = Site("a", "b", "c")
            self.world = site.world
            pool = site.pool("all", cpu_free_percentage=percentage)
            bystanders = [site.server("c", "spot.2", age=9000) for _ in range(2)]
            mover = site.server("a", "move.4")
            site.server("b", "ondemand.4"), site.server("c", "ondemand.2")
            self.assertIsNone(site.boot("ondemand.8"))
            site.cycle(pool)
            self.assertEqual(["c", "c"], self.places(*bystanders))
            self.assertEqual((victims, not victims), (len(site.taken()), mover.host == "b"))


class RevertibleTest(KeepingTestCase):
    def test_servers_that_are_resized_under_notice_are_named_until_that_is_confirmed(self):
        site = self.cloud("ab")
        site.pool("all", notice_seconds=30)
        guests = [site.server("a", "spot.4") for _ in range(2)]
        for guest, flavor in zip(guests, ("spot.2", "ondemand.2"), strict=True):
            resize = functools.partial(
                self.world.order, "resize", guest, OWNER, flavor=flavor, host="b"
            )
            site.loop.spawn(resize, after=15)
        drain = site.drain("a")
        named = [(each.instance.id, each.instance.host, each.is_spot) for each in drain.remaining()]
        self.assertEqual([(each.id, "a", True) for each in guests], named)
        for guest in guests:
            self.world.order("confirm_resize", guest, OWNER)
        self.assertEqual([], drain.remaining())
