"""Reservations on the fakes: who gives way and when, and who is kept from the room."""

from tests.protocol.loop import START
from tests.protocol.site import EVERYONE, Site, SiteTestCase
from tests.protocol.watcher import daily_at
from tests.protocol.world import ALICE, BOB, OWNER, US
from watcher_preemptible.model.flavor import NOTICE
from watcher_preemptible.workflow.pause import pause

NINE = START + 600
#: Without a notice, a cycle plans this long before: a minute's margin, and two intervals.
LEAD = 180


class ReservationTestCase(SiteTestCase):
    def setUp(self):
        super().setUp()
        self.site = Site("a", "b", "c")
        self.pool = self.site.pool("all", min_instance_age=0)

    def set_terms(self, **terms):
        self.site.watcher.update_audit(self.pool, parameters=self.pool["parameters"] | terms)

    def fill(self, hosts, flavor="spot.4", project=BOB):
        """Fill those hosts with servers of which the first is the oldest, and return them."""
        world, made = self.site.world, len(self.site.servers)
        for host in hosts:
            while world.free(host) >= world.flavors[flavor].vcpus:
                self.site.server(host, flavor, project, age=9000 - len(self.site.servers))
        return self.site.servers[made:]

    def free(self):
        return [self.site.world.free(host) for host in self.site.world.generations]

    def assert_taken(self, *expected):
        self.assertEqual({each.id for each in expected}, self.site.taken().keys())

    def boot_spot(self, flavor="spot.4"):
        """Boot until one is refused. Return how many have landed."""
        landed = 0
        while self.site.boot(flavor, BOB) is None:
            self.site.servers += self.site.booted
            landed += 1
        return landed

    def assert_boots_at_once(self, flavor, count=1, project=ALICE):
        audits = len(self.site.watcher.audits)
        self.assertIsNone(self.site.boot(flavor, project, count))
        self.assertEqual(audits, len(self.site.watcher.audits), "it has waited for a plan")


class TimingTest(ReservationTestCase):
    def test_the_room_is_ready_on_a_cloud_that_is_kept_full_of_young_spot(self):
        self.set_terms(min_instance_age=240, notice_seconds=60)
        course = self.site.reservation("course", NINE, count=3)
        for minute in range(1, 11):
            for guest in [each for each in self.site.servers if each.status == "ACTIVE"][:1]:
                self.site.world.order("force_delete", guest, OWNER)
            self.boot_spot("spot.2")
            self.site.live_until(START + 60 * minute, course)
        self.assert_boots_at_once("ondemand.4", 3)
        for guest in self.site.servers:
            if taken := self.site.taken().get(guest.id):
                self.assertGreaterEqual(taken[1] - guest.created, 240)
                self.assertGreaterEqual(taken[1] - self.site.warned()[guest.id], 60)

    def test_victims_are_warned_as_late_as_their_own_notice_allows(self):
        self.site.set_property("spot.4", NOTICE, "120")
        self.site.set_property("spot.2", NOTICE, "3000")  # Nobody has this flavor.
        first, *_others = self.fill("abc")
        self.site.live_until(NINE, self.site.reservation("course", NINE))
        self.assertEqual({first.id: NINE - LEAD - 120}, self.site.warned())
        self.assertAlmostEqual(NINE - LEAD, self.site.taken()[first.id][1], delta=5)

    def test_nobody_more_goes_once_its_servers_have_come_and_spot_gets_what_they_leave(self):
        victims = self.fill("abc")[:2]
        course = self.site.reservation("course", NINE, count=2)
        self.site.live_until(NINE, course)
        self.assert_boots_at_once("ondemand.4")
        self.site.live_until(NINE + 60, course)
        self.assertEqual(0, self.boot_spot())
        self.assert_boots_at_once("ondemand.4")
        self.site.world.order("force_delete", self.site.servers[-1], OWNER)
        self.site.live_until(NINE + 120, course)
        self.assertEqual(1, self.boot_spot())
        self.site.live_until(NINE + 360, course)
        self.assert_taken(*victims)

    def test_spot_returns_when_it_ends(self):
        course = self.site.reservation("course", NINE, count=2)
        self.site.live_until(NINE + 299, course)
        self.assertEqual(4, self.boot_spot())
        self.site.live_until(NINE + 300)
        self.assertEqual(2, self.boot_spot())

    def test_a_server_that_is_still_being_scheduled_counts_towards_it(self):
        self.site = Site("a", conductor=100)
        self.site.pool("all", min_instance_age=0)
        first, _second = self.fill("a")
        course = self.site.reservation("course", NINE)
        self.site.live_until(NINE, course)
        self.site.scheduler.boot("ondemand.4")
        self.site.live_until(NINE + 180, course)
        self.assert_taken(first)

    def test_a_plan_that_a_boot_has_made_too_small_makes_its_part_in_time(self):
        self.set_terms(notice_seconds=240)
        self.site.server("a", "ondemand.4")
        servers = self.fill("bc")
        course = self.site.reservation("course", NINE, count=3)
        self.site.live_until(NINE - LEAD - 10, course)
        self.assert_boots_at_once("ondemand.4", project=BOB)
        self.site.live_until(NINE, course)
        self.assert_taken(*servers[:2])
        self.site.live_until(NINE + 240, course)
        self.assert_taken(*servers[:3])

    def test_its_servers_that_come_before_a_late_room_wait_for_no_second_notice(self):
        self.set_terms(notice_seconds=120)
        first, *_others = self.fill("abc")
        self.site.live_until(NINE - 60)
        course = self.site.reservation("course", NINE)
        self.site.live_until(NINE + 1, course)
        boot = self.site.scheduler.boot("ondemand.4")
        self.site.live_until(NINE + 110, course)
        self.assertEqual("ACTIVE", boot.status)
        self.assert_taken(first)

    def test_a_server_moves_rather_than_go(self):
        movers = [self.site.server(host, "move.4") for host in "ab"]
        self.fill("c")
        self.site.live_until(NINE, self.site.reservation("course", NINE, flavor="ondemand.8"))
        self.assertEqual(1, len({each.host for each in movers}))
        self.assert_taken()
        self.assert_boots_at_once("ondemand.8")

    def test_a_move_for_the_second_server_does_not_take_the_room_of_the_first(self):
        for host in "bc":
            self.site.server(host, "move.4")
        course = self.site.reservation("course", NINE, flavor="ondemand.8", count=2)
        self.site.live_until(NINE, course)
        self.assertEqual([0, 8, 8], sorted(self.free()))
        self.assert_taken()


class SeveralTest(ReservationTestCase):
    def test_two_that_start_together_add_up(self):
        servers = self.fill("abc")
        both = [self.site.reservation(name, NINE, count=2) for name in ("one", "two")]
        self.site.live_until(NINE, *both)
        self.assertEqual(0, self.boot_spot())
        self.assert_boots_at_once("ondemand.4", 4)
        self.site.live_until(NINE + 120, *both)
        self.assert_taken(*servers[:4])

    def test_so_do_those_of_different_flavors_in_either_order(self):
        for flavors in ("ondemand.4", "ondemand.8"), ("ondemand.8", "ondemand.4"):
            self.site = Site("a", "b", "c")
            self.site.pool("all", min_instance_age=0, notice_seconds=90)
            self.fill("abc")
            both = [self.site.reservation(each, NINE, flavor=each) for each in flavors]
            self.site.live_until(NINE, *both)
            self.assertEqual([0, 4, 8], sorted(self.free()), flavors)

    def test_so_do_those_whose_scopes_overlap_in_either_order(self):
        for scopes in ("ab", "a"), ("a", "ab"):
            self.site = Site("a", "b", "c")
            self.site.pool("all", min_instance_age=0)
            self.fill("abc", "spot.8")
            both = [self.site.reservation(s, NINE, *s, flavor="ondemand.8") for s in scopes]
            self.site.live_until(NINE, *both)
            self.assertEqual([8, 8, 0], self.free(), scopes)

    def test_an_owners_one_leaves_the_shared_room_to_another_that_has_made_it(self):
        self.set_terms(notice_seconds=90)
        self.site.world.give_hosts(ALICE, "a")
        self.fill("ab")
        self.fill("c", "ondemand.8")
        asked = {"flavor": "ondemand.8"}
        both = [self.site.reservation(each, NINE, project=each, **asked) for each in (ALICE, BOB)]
        self.site.live_until(NINE, *both)
        self.assertEqual([8, 8, 0], self.free())

    def test_the_applier_shares_the_cloud_among_them_as_their_cycles_do(self):
        self.fill("ab")
        for flavor in "ondemand.4", "spot.2":
            self.site.server("c", flavor)
        small = self.site.reservation("small", NINE, flavor="ondemand.2", count=3)
        self.site.live_until(NINE, small, self.site.reservation("large", NINE, project=ALICE))
        self.assert_boots_at_once("ondemand.4")
        self.assert_boots_at_once("ondemand.2", 3)

    def test_small_servers_leave_the_gap_that_a_large_one_needs(self):
        self.site.world.give_hosts(ALICE, "a", "b")
        self.fill("ab")
        for flavor in "ondemand.4", "spot.2":
            self.site.server("c", flavor)
        small = self.site.reservation("small", NINE, flavor="ondemand.2", count=3, project=ALICE)
        self.site.live_until(NINE, small, self.site.reservation("large", NINE))
        self.assertEqual([8, 0, 4], self.free())

    def test_a_later_one_adds_to_one_that_still_lasts(self):
        servers = self.fill("abc")
        both = [self.site.reservation(str(at), at) for at in (NINE, NINE + 240)]
        self.site.live_until(NINE + 240, *both)
        self.assert_taken(*servers[:2])

    def test_those_that_follow_each_other_have_the_same_room(self):
        first, *_others = self.fill("abc")
        both = [self.site.reservation(str(at), at) for at in (NINE, NINE + 300)]
        self.site.live_until(NINE + 300, *both)
        self.assert_taken(first)
        self.assertEqual(0, self.boot_spot())

    def test_one_that_cannot_be_met_takes_nothing_from_another(self):
        first, *_others = self.fill("abc")
        both = [self.site.reservation(str(count), NINE, count=count) for count in (7, 1)]
        self.site.live_until(NINE, *both)
        self.assert_taken(first)

    def test_of_two_that_cannot_both_be_met_the_older_is(self):
        servers = self.fill("abc")
        both = [self.site.reservation(name, NINE, count=4) for name in ("one", "two")]
        self.site.live_until(NINE, *both)
        self.assert_taken(*servers[:4])
        self.assertIn("no room for 2 of 4", both[1]["status_message"])


class SparingTest(ReservationTestCase):
    def test_one_that_cannot_be_met_takes_nobody_and_says_what_is_missing(self):
        self.fill("a")
        self.site.world.lock(self.fill("b")[0], "admin")
        self.fill("c", "ondemand.8")
        course = self.site.reservation("course", NINE, count=4)
        self.site.live_until(START + 60, course)
        self.assertIn("no room for 1 of 4 servers of ondemand.4 (4 VCPU", course["status_message"])
        self.assertIn("Passed over: protected (1)", course["status_message"])
        self.site.live_until(NINE + 60, course)
        self.assert_taken()

    def test_a_limit_that_allows_only_a_part_takes_nobody(self):
        self.set_terms(max_preemptions_per_hour=1)
        self.fill("abc")
        self.site.live_until(NINE, course := self.site.reservation("course", NINE, count=2))
        self.assert_taken()
        self.assertIn("Cannot be met", course["status_message"])

    def test_in_watch_mode_it_only_recommends_and_keeps_nothing(self):
        self.fill("ab")
        self.site.live_until(NINE, self.site.reservation("course", NINE, count=3, acts=False))
        self.assertIn("RECOMMENDED", [each["state"] for each in self.site.watcher.plans.values()])
        self.assert_taken()
        self.assertEqual(2, self.boot_spot())

    def test_it_takes_nobody_during_a_pause(self):
        self.fill("abc")
        pause(self.site.reader, self.site.loop, "admin", "")
        self.site.live_until(NINE, course := self.site.reservation("course", NINE))
        self.assert_taken()
        self.assertIn("paused", course["status_message"])

    def assert_spared_by(self, change, count=1):
        """Make the change, which is handed the audit, in the middle of a notice."""
        self.set_terms(notice_seconds=120)
        self.fill("abc")
        course = self.site.reservation("course", NINE, count=count)
        self.site.live_until(NINE - LEAD - 60, course)
        self.assertEqual(count, len(self.site.warned()))
        change(course)
        self.site.live_until(NINE, course)
        self.assert_taken()
        self.assertEqual([], [each.id for each in self.site.servers if each.metadata])

    def change(self, audit, **parameters):
        self.site.watcher.update_audit(audit, parameters=audit["parameters"] | parameters)

    def test_a_changed_start_spares(self):
        self.assert_spared_by(lambda audit: self.change(audit, starts=daily_at(NINE + 3600)))

    def test_a_cancelled_audit_spares(self):
        self.assert_spared_by(lambda a: self.site.watcher.update_audit(a, state="CANCELLED"))

    def test_a_suspended_audit_spares(self):
        self.assert_spared_by(lambda a: self.site.watcher.update_audit(a, state="SUSPENDED"))

    def test_a_retired_audit_spares_and_warns_nobody_again(self):
        self.assert_spared_by(lambda a: self.site.watcher.update_audit(a, name="retired:course"))
        self.assertEqual(1, len(self.site.notified("notice")))

    def test_a_lock_that_leaves_too_few_spares_the_others_too(self):
        world = self.site.world
        self.assert_spared_by(lambda _audit: world.lock(self.site.servers[0], "admin"), count=6)

    def test_a_count_that_can_no_longer_be_met_spares(self):
        self.assert_spared_by(lambda audit: self.change(audit, count=7))

    def test_room_that_appears_elsewhere_spares(self):
        world = self.site.world
        self.assert_spared_by(lambda _: world.order("force_delete", self.site.servers[-1], OWNER))

    def test_hosts_that_get_an_owner_spare(self):
        self.assert_spared_by(lambda _audit: self.site.world.give_hosts(BOB, "a", "b"), count=3)


class KeptRoomTest(ReservationTestCase):
    def reserve_the_only_free_host(self, **fields):
        course = self.site.reservation("course", NINE, flavor="ondemand.8", **fields)
        self.site.live_until(NINE - 60, course)
        self.assertEqual([8, 0, 0], self.free())
        return course

    def test_another_projects_boot_preempts_for_room_of_its_own(self):
        first, *_others = self.fill("bc")
        course = self.reserve_the_only_free_host(project=ALICE)
        self.assertIsNone(self.site.boot("ondemand.4", BOB))
        self.site.live_until(NINE, course)
        self.assert_taken(first)
        self.assert_boots_at_once("ondemand.8")

    def test_the_applier_does_not_take_the_reserved_room_on_its_host_for_the_boots(self):
        victim = self.site.server("a", "spot.4")
        self.fill("bc", "ondemand.8")
        self.site.live_until(NINE, self.site.reservation("course", NINE, project=ALICE))
        self.assertIsNone(self.site.boot("ondemand.4", BOB))
        self.assert_taken(victim)
        self.assert_boots_at_once("ondemand.4")

    def test_it_spares_that_victim_once_the_reservation_is_cancelled(self):
        self.set_terms(notice_seconds=60)
        self.site.server("a", "spot.4")
        self.fill("bc", "ondemand.8")
        self.site.live_until(NINE, course := self.site.reservation("course", NINE, project=ALICE))
        self.site.loop.spawn(
            lambda: self.site.watcher.update_audit(course, state="CANCELLED"), after=10
        )
        self.assertIsNone(self.site.boot("ondemand.4", BOB))
        self.assert_taken()

    def test_it_spares_that_victim_once_the_reservation_has_ended(self):
        self.set_terms(notice_seconds=60)
        self.site.server("a", "spot.4")
        self.fill("bc", "ondemand.8")
        self.site.live_until(NINE + 280, self.site.reservation("course", NINE, project=ALICE))
        self.assertIsNone(self.site.boot("ondemand.4", BOB))
        self.assert_taken()

    def test_a_boot_for_which_only_the_reserved_room_is_left_fails(self):
        self.fill("bc", "ondemand.8")
        self.reserve_the_only_free_host(project=ALICE)
        self.assertIn("reserv", self.site.boot("ondemand.4", BOB))

    def test_without_a_project_any_on_demand_boot_may_have_the_room_and_more_is_made(self):
        servers = self.fill("bc")
        course = self.reserve_the_only_free_host()
        self.assert_boots_at_once("ondemand.4", project=BOB)
        self.site.live_until(NINE, course)
        self.assert_taken(*servers[:2])

    def test_another_projects_boot_leaves_it_the_victims_that_it_has_warned(self):
        self.set_terms(notice_seconds=120)
        first, second, *_others = self.fill("abc")
        course = self.site.reservation("course", NINE, project=ALICE)
        self.site.loop.spawn(lambda: self.site.scheduler.boot("ondemand.4", BOB), after=400)
        self.site.live_until(NINE, course)
        self.assert_taken(first, second)
        self.assert_boots_at_once("ondemand.4")

    def test_a_boot_that_waits_and_a_cycle_do_not_take_turns_at_sparing(self):
        self.set_terms(notice_seconds=60)
        for host in "abc":
            self.site.server(host, "spot.4", age=9000 - len(self.site.servers))
            self.fill(host, "spot.2")
        course = self.site.reservation("course", NINE)
        self.site.live_until(NINE - LEAD - 60 - 8, course)
        boot = self.site.scheduler.boot("ondemand.4")
        self.site.live_until(NINE - LEAD - 60)
        self.site.live_until(NINE, course)
        self.assertEqual(("ACTIVE", 2), (boot.status, len(self.site.taken())))
        self.assert_boots_at_once("ondemand.4")

    def test_a_boot_that_waits_for_a_server_to_leave_takes_no_ready_room_meanwhile(self):
        self.set_terms(notice_seconds=120)
        leaving = self.site.server("a", "spot.4")
        self.fill("bc", "ondemand.8")
        self.site.live_until(NINE, self.site.reservation("course", NINE, project=ALICE))
        self.site.loop.spawn(lambda: self.site.one_shot(**EVERYONE))
        self.site.live_until(NINE + 10)
        boot = self.site.scheduler.boot("ondemand.4", BOB)
        self.site.live_until(NINE + 60)
        self.assertEqual((None, [4, 0, 0]), (boot.host, self.free()))
        self.site.live_until(NINE + 140)
        self.assertEqual("a", boot.host)
        self.assert_taken(leaving)

    def test_of_another_projects_several_servers_none_lands_in_the_room(self):
        first, *_others = self.fill("bc")
        self.site.live_until(NINE, self.site.reservation("course", NINE, project=ALICE))
        self.assertIsNone(self.site.boot("ondemand.4", BOB, count=2))
        self.assert_taken(first)
        self.assert_boots_at_once("ondemand.4")

    def test_a_resumption_leaves_the_room_alone_until_the_end(self):
        shelved = self.site.server("a", "shelve.4")
        self.site.one_shot(**EVERYONE)
        self.fill("bc")
        self.reserve_the_only_free_host()
        self.site.resume()
        self.assertIsNone(shelved.host)
        self.site.live_until(NINE + 300)
        self.site.resume()
        self.assertEqual("a", shelved.host)

    def moves_ordered(self):
        orders = (each for guest in self.site.servers for each in guest.orders)
        return sum((verb, author) == ("live_migrate", US) for verb, _at, author in orders)

    def test_a_drain_moves_nobody_into_the_room(self):
        movers = self.fill("b", "move.4")
        self.fill("c")
        self.reserve_the_only_free_host()
        self.site.drain("b")
        self.assertEqual(0, self.moves_ordered())
        self.assert_taken(*movers)

    def test_a_drain_moves_as_many_as_fit_beside_the_room(self):
        movers = self.fill("b", "move.4")
        self.fill("c")
        self.site.live_until(NINE, self.site.reservation("course", NINE, "a"))
        self.site.drain("b")
        self.assertEqual((1, 4), (self.moves_ordered(), self.free()[0]))
        self.assert_taken(movers[0])

    def test_a_boot_moves_nobody_into_the_room(self):
        self.site.server("a", "ondemand.4")
        movers = self.fill("b", "move.4")
        self.fill("c", "ondemand.8")
        self.site.live_until(NINE, self.site.reservation("course", NINE))
        self.assertIsNone(self.site.boot("ondemand.8"))
        self.assertEqual(0, self.moves_ordered())
        self.assert_taken(*movers)

    def test_a_boot_and_its_move_do_not_both_count_on_the_same_spare_room(self):
        for host, flavor in ("a", "move.4"), ("b", "ondemand.4"), ("c", "ondemand.8"):
            self.site.server(host, flavor)
        self.site.live_until(NINE, self.site.reservation("course", NINE, project=ALICE))
        self.assertIsNone(self.site.boot("ondemand.8", BOB))
        self.assertEqual([0, 4, 0], self.free())
