"""Hosts that have owners: whose request preempts there, and who goes first."""

from tests.protocol.site import Site, SiteTestCase
from tests.protocol.world import ALICE, BOB, CAROL, Group
from watcher_preemptible.model.flavor import GROUP, NOTICE

OLDER, OLDEST = 20_000, 30_000


class OwnersTestCase(SiteTestCase):
    """Alice owns host ``a``. Bob is a guest there."""

    def setUp(self):
        super().setUp()
        self.site = Site("a", "b", "c")
        self.site.world.give_hosts(ALICE, "a")
        self.site.pool("all", min_instance_age=0)

    def fill(self, *hosts, flavor="ondemand.8"):
        for host in hosts:
            self.site.world.create(flavor, host)

    def assert_taken(self, *expected):
        self.assertEqual({each.id for each in expected}, self.site.taken().keys())

    def landed(self):
        return "".join(sorted(each.host for each in self.site.booted))


class GuestTest(OwnersTestCase):
    def test_its_boot_preempts_on_a_shared_host_though_an_owned_one_is_empty(self):
        shared = self.site.server("b")
        self.fill("c")
        self.assertIsNone(self.site.boot(project=BOB))
        self.assert_taken(shared)

    def test_its_boot_fails_rather_than_take_even_its_own_server_there(self):
        self.site.server("a", project=BOB)
        self.fill("b", "c")
        self.assertIsNotNone(self.site.boot(project=BOB))
        self.assert_taken()

    def test_a_member_of_a_group_stays_on_an_owned_host(self):
        self.site.set_property("spot.8", GROUP, "together")
        _lodger, *shared = members = [self.site.server(host, project=CAROL) for host in "abc"]
        self.site.world.groups.append(Group("soft-anti-affinity", members))
        self.assertIsNone(self.site.boot(project=BOB))
        self.assert_taken(*shared)

    def test_and_so_it_does_for_a_reservation(self):
        self.site.set_property("spot.8", GROUP, "together")
        _lodger, *shared = members = [self.site.server(host, project=CAROL) for host in "abc"]
        self.site.world.groups.append(Group("soft-anti-affinity", members))
        start = self.site.loop.time + 240
        self.site.live_until(start, self.site.reservation("lab", start, project=BOB))
        self.assert_taken(*shared)

    def test_a_victim_is_spared_if_its_host_gets_an_owner_during_the_notice(self):
        self.site.set_property("spot.8", NOTICE, "20")
        first, second = self.site.server("b", age=OLDER), self.site.server("c")
        self.site.loop.spawn(lambda: self.site.world.give_hosts(CAROL, "b"), after=5)
        self.assertIsNone(self.site.boot(project=BOB))
        self.assertIn(first.id, self.site.warned())
        self.assert_taken(second)

    def test_its_boot_moves_nobody_off_an_owned_host_but_may_move_spot_there(self):
        lodger, mover = self.site.server("a", "move.4"), self.site.server("b", "move.8")
        small = self.site.server("c", "move.4")
        self.fill("c", flavor="ondemand.4")
        self.assertIsNone(self.site.boot("ondemand.4", BOB))
        self.assertEqual(("a", "b", "a"), (lodger.host, mover.host, small.host))
        self.assert_taken()

    def test_a_project_that_does_not_exist_opens_its_host_to_nobody(self):
        self.site.world.give_hosts("d" * 32, "b")
        self.site.server("b")
        self.fill("a", "c")
        self.assertIsNotNone(self.site.boot())
        self.assert_taken()


class OwnerTest(OwnersTestCase):
    def test_its_boot_takes_a_guest_before_its_own_older_server_of_a_lower_level(self):
        self.site.set_property("shelve.4", "lifecycle:preempt_priority", "9")
        self.site.server("a", "spot.4", age=OLDER)
        lodger = self.site.server("a", "shelve.4", BOB)
        self.fill("b", "c")
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(lodger)

    def test_two_guests_go_rather_than_one_of_its_own(self):
        self.site.server("a", "spot.4", age=OLDER)
        lodgers = [self.site.server("a", "spot.2", BOB) for _ in range(2)]
        self.fill("b", "c")
        self.assertIsNone(self.site.boot("ondemand.4"))
        self.assert_taken(*lodgers)

    def test_a_host_in_two_aggregates_serves_the_owners_of_each(self):
        self.site.world.give_hosts(CAROL, "a")
        self.site.server("a", "spot.4", age=OLDER)
        lodger = self.site.server("a", "spot.4", BOB)
        self.fill("b", "c")
        self.assertIsNone(self.site.boot("ondemand.4", CAROL))
        self.assert_taken(lodger)

    def test_its_boot_prefers_its_own_host_to_an_older_victim_on_a_shared_one(self):
        lodger = self.site.server("a", project=BOB)
        self.site.server("b", project=BOB, age=OLDER)
        self.fill("c")
        self.assertIsNone(self.site.boot())
        self.assert_taken(lodger)

    def test_but_not_if_that_takes_more_victims(self):
        for _ in range(2):
            self.site.server("a", "spot.4", BOB, age=OLDER)
        shared = self.site.server("b", project=BOB)
        self.fill("c")
        self.assertIsNone(self.site.boot())
        self.assert_taken(shared)

    def test_it_turns_to_the_shared_host_when_a_fresh_read_shows_a_lock_on_its_own(self):
        self.site.world.lock(self.site.server("a", project=BOB, age=OLDER), "admin")
        shared = self.site.server("b", project=BOB)
        self.fill("c")
        self.assertIsNone(self.site.boot())
        self.assert_taken(shared)

    def test_of_several_servers_its_own_host_takes_as_many_as_it_can(self):
        lodger = self.site.server("a", project=BOB)
        oldest = self.site.server("b", project=BOB, age=OLDEST)
        self.site.server("c", project=BOB, age=OLDER)
        self.assertIsNone(self.site.boot(count=2))
        self.assert_taken(lodger, oldest)
        self.assertEqual("ab", self.landed())

    def test_its_reservation_prefers_its_own_host_too(self):
        lodger = self.site.server("a", project=BOB)
        oldest = self.site.server("b", project=BOB, age=OLDEST)
        self.site.server("c", project=BOB, age=OLDER)
        start = self.site.loop.time + 240
        course = self.site.reservation("lab", start, flavor="ondemand.8", count=2, project=ALICE)
        self.site.live_until(start, course)
        self.assert_taken(lodger, oldest)


class PoolTest(OwnersTestCase):
    def test_a_percentage_takes_a_guest_before_the_owners_older_server(self):
        self.site.server("a", "spot.4", age=OLDER)
        lodger = self.site.server("a", "spot.4", BOB)
        self.site.cycle(self.site.pool("physics", "a", cpu_free_percentage=50))
        self.assert_taken(lodger)

    def test_a_standing_request_is_met_on_shared_hosts(self):
        shared = self.site.server("b")
        self.fill("c")
        self.site.cycle(self.site.pool("large", "a", "b", request_flavor="ondemand.8"))
        self.assert_taken(shared)
