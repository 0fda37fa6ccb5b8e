"""What a victim is owed on every path: a shutdown, a notice, and its minimum age."""

from keystoneauth1.exceptions import ConnectTimeout
from novaclient import exceptions

from tests.protocol.scheduler import FakeScheduler
from tests.protocol.site import EVERYONE, Site, SiteTestCase
from tests.protocol.world import METADATA_QUOTA, MIN_AGE, OWNER, US
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.policy.pools import Pool, PoolState
from watcher_preemptible.readers.shelved import to_be_resumed
from watcher_preemptible.workflow.guest_notice import ACTION_KEY, TIME_KEY

PATHS = {
    "boot": lambda site, pool: site.boot(),
    "cycle": lambda site, pool: site.cycle(pool),
    "drain": lambda site, pool: site.drain("a"),
    "spare": lambda site, pool: site.reserve_spares("a"),
}


def our_orders(guest):
    return [verb for verb, _at, author in guest.orders if author == US]


class PathsTestCase(SiteTestCase):
    def each_path(self, **terms):
        """Yield a function that asks for all of host ``a``, on a new site for each path."""
        for ask in PATHS.values():
            self.site = site = Site("a", "b")
            site.world.disabled.add("b")
            pool = site.pool("all", cpu_free_percentage=100, **terms)
            yield lambda ask=ask, site=site, pool=pool: ask(site, pool)

    def record(self, guest):
        records = (row.record for row in self.site.watcher.actions.values())
        return [each for each in records if each.server_id == guest.id][-1]

    def failing(self, name, error, times):
        """Have one of Nova's calls fail that often."""
        nova, left = self.site.watcher.clients.nova, iter(range(times))
        real = getattr(nova, name)

        def call(*arguments):
            if next(left, None) is not None:
                raise error
            return real(*arguments)

        setattr(nova, name, call)


class ShutdownTest(PathsTestCase):
    def test_by_default_only_a_guest_whose_volume_outlives_it_is_shut_down(self):
        for ask in self.each_path():
            kept, plain = self.site.server("a", "spot.4"), self.site.server("a", "spot.4")
            kept.volumes, kept.image, kept.shutdown_seconds = ("root",), None, 12
            ask()
            self.assertEqual((["stop", "delete"], False), (our_orders(kept), kept.powered))
            self.assertEqual(["delete"], our_orders(plain))

    def test_one_that_takes_longer_gets_its_delete_after_a_minute_and_is_no_shield(self):
        site = self.site
        site.pool("all")
        slow, other = site.server("a", age=9000), site.server("b")
        slow.volumes, slow.shutdown_seconds = ("root",), 2000
        site.scheduler = FakeScheduler(site.watcher, time_limit=300)
        self.assertIsNone(site.boot())
        (_, stopped_at, _), (verb, deleted_at, _) = slow.orders
        self.assertEqual("delete", verb)
        self.assertAlmostEqual(60, deleted_at - stopped_at, delta=3)
        self.assertEqual(["delete"], our_orders(other))

    def test_its_power_is_not_cut_because_nova_fails_the_stop(self):
        guest = self.site.server("a")
        guest.volumes = ("root",)
        self.failing("order", exceptions.ClientException(500), times=2)
        self.site.one_shot()
        self.assertEqual(([], "SKIPPED"), (our_orders(guest), self.record(guest).state))


class DeliveryTest(PathsTestCase):
    def keys_at_the_order(self, guest):
        seen = []
        self.site.world.on_order = lambda *_: seen.extend(k for k in guest.metadata if ":" in k)
        return seen

    def test_a_server_gets_as_many_keys_as_fit_and_its_record_says_so(self):
        for room, keys, delivered in (
            (2, [ACTION_KEY, TIME_KEY], "whole"),
            (1, [TIME_KEY], "time only"),
            (0, [], "nothing"),
        ):
            for ask in self.each_path(notice_seconds=20):
                guest = self.site.server("a")
                guest.metadata = dict.fromkeys(map(str, range(METADATA_QUOTA - room)), "")
                seen = self.keys_at_the_order(guest)
                ask()
                record = self.record(guest)
                self.assertEqual((keys, delivered), (seen, record.inputs.delivered))
                self.assertEqual(20 if room else 0, record.notice_given)

    def test_one_that_took_nothing_is_told_as_soon_as_it_can_be(self):
        guest = self.site.server("a")
        guest.metadata = dict.fromkeys(map(str, range(METADATA_QUOTA)), "")
        seen = self.keys_at_the_order(guest)
        self.site.run(self.site.recommend(**EVERYONE, notice_seconds=60), guest.metadata.clear, 20)
        self.assertEqual((2, "whole"), (len(seen), self.record(guest).inputs.delivered))

    def test_after_a_failure_of_novas_it_is_tried_again_and_gets_its_whole_notice(self):
        for ask in self.each_path(notice_seconds=20):
            guest = self.site.server("a")
            self.failing("set_metadata", ConnectTimeout(), times=2)
            ask()
            self.assertGreaterEqual(
                self.site.taken()[guest.id][1], self.site.warned()[guest.id] + 20
            )

    def test_if_nova_keeps_failing_it_is_spared_and_so_is_the_rest_of_a_boots_set(self):
        for ask in self.each_path(notice_seconds=20):
            guest = self.site.server("a")
            self.failing("set_metadata", exceptions.ClientException(500), times=99)
            ask()
            self.assertEqual(({}, {}), (self.site.taken(), self.site.warned()))
            self.assertIn("Nova failed to put its notice", self.record(guest).inputs.spared)

        self.site = site = Site("a")
        site.pool("all", notice_seconds=20)
        unlucky, fellow = site.server("a", "spot.4"), site.server("a", "spot.4")
        nova, real = site.watcher.clients.nova, site.watcher.clients.nova.set_metadata

        def set_metadata(server_id, items):
            if server_id == unlucky.id:
                raise exceptions.ClientException(500)
            real(server_id, items)

        nova.set_metadata = set_metadata
        self.assertIsNotNone(site.boot())
        self.assertEqual(({}, {}), (site.taken(), fellow.metadata))

    def test_the_keys_of_one_that_is_spared_during_a_resize_go_even_days_later(self):
        site, world = self.site, self.site.world
        guest, idle = site.server("a", "spot.4"), site.pool("idle")
        plan = site.recommend(**EVERYONE, notice_seconds=30)
        site.run(
            plan, lambda: world.order("resize", guest, OWNER, flavor="ondemand.4", host="b"), 9
        )
        for _ in range(9):
            site.loop.sleep(8 * 3600)
            site.cycle(idle)
        self.assertIn(TIME_KEY, guest.metadata)
        world.order("confirm_resize", guest, OWNER)
        site.cycle(idle)
        self.assertEqual({}, guest.metadata)


class AgeTest(PathsTestCase):
    def do(self, guest, verb, author=OWNER, **options):
        self.site.world.order(verb, guest, author, **options)
        self.site.loop.run()

    def resized(self, old, new, host="b"):
        """Return a server that has just been resized from that host to ``a``."""
        guest = self.site.server(host, old)
        self.do(guest, "resize", flavor=new, host="a")
        return guest

    def assertSafeForItsMinimumAge(self, guest, ask):
        before = our_orders(guest)
        self.site.loop.sleep(MIN_AGE - 300)
        ask()
        self.assertEqual(before, our_orders(guest))
        self.site.loop.sleep(300)
        ask()
        self.assertEqual([*before, "delete"], our_orders(guest))

    def test_it_starts_anew_with_a_resize_to_spot(self):
        for ask in self.each_path():
            self.do(guest := self.resized("ondemand.8", "spot.8"), "confirm_resize")
            self.assertSafeForItsMinimumAge(guest, ask)

    def test_and_when_its_owner_unshelves_what_we_shelved(self):
        for ask in self.each_path():
            self.do(guest := self.site.server("a"), "shelve", US)
            self.do(guest, "unshelve")
            self.assertSafeForItsMinimumAge(guest, ask)

    def test_but_not_with_its_owners_own_shelve_or_a_reverted_resize(self):
        site = self.site
        site.world.disabled.add("b")
        shelved, reverted = site.server("a", "spot.4"), site.server("a", "spot.4")
        self.do(shelved, "shelve"), self.do(shelved, "unshelve")
        self.do(reverted, "resize", flavor="spot.2", host="b"), self.do(reverted, "revert_resize")
        site.one_shot(cpu_free_percentage=100)
        self.assertEqual(["delete", "delete"], self.orders())

    def test_the_tenants_api_promises_the_new_age(self):
        self.site.pool("all")
        self.do(guest := self.resized("ondemand.8", "spot.8"), "confirm_resize")
        safe_until = to_seconds(self.site.shown()[guest.id]["safe_until"])
        self.assertAlmostEqual(self.site.loop.now() + MIN_AGE, safe_until, delta=5)

    def test_an_unconfirmed_resize_shields_a_server_for_an_hour(self):
        for flavor, verb in ("spot.8", "delete"), ("shelve.8", "shelve"):
            for ask in self.each_path(min_instance_age=0):
                guest = self.resized("spot.4", flavor)
                self.site.loop.sleep(3300)
                ask()
                self.assertEqual([], our_orders(guest))
                self.site.loop.sleep(300)
                ask()
                self.assertEqual(["confirm_resize", verb], our_orders(guest))

    def test_a_boot_gets_the_host_that_only_an_unconfirmed_resize_holds(self):
        self.site = site = Site("a", "b", *"cdefghijklmnopqrstuvwxyz")
        site.pool("all")
        guest, _neighbour = self.resized("spot.8", "spot.2"), site.server("a", "ondemand.2")
        for host in "cdefghijklmnopqrstuvwxyz":
            for flavor in "spot.2", "spot.2", "ondemand.4":
                site.server(host, flavor)
        self.assertIsNotNone(site.boot())
        site.loop.sleep(MIN_AGE)
        self.assertIsNone(site.boot())
        self.assertEqual((["confirm_resize"], {}), (our_orders(guest), site.taken()))

    def test_its_old_room_counts_too_and_if_that_is_enough_it_stays(self):
        site = self.site
        guest, bystander = self.resized("spot.8", "spot.2"), site.server("a", "spot.4", age=60)
        site.loop.sleep(MIN_AGE)
        site.one_shot(cpu_free_percentage=50, min_instance_age=0)
        self.assertEqual((["confirm_resize"], []), (our_orders(guest), our_orders(bystander)))


class PromiseOfResumptionTest(SiteTestCase):
    def test_only_a_server_that_an_acting_audit_covers_is_said_to_come_back(self):
        site = self.site
        on_a, on_b = site.server("a", "shelve.8"), site.server("b", "shelve.8")
        site.one_shot()
        servers = site.watcher.clients.nova.servers()
        shelves = {row.record.server_id: row.record for row in site.watcher.actions.values()}

        def returning(*scope, state=PoolState.ACTS, **parameters):
            parameters = {"cpu_free_percentage": 0, **parameters}
            audit = Pool(
                "id", "name", state, 0, parameters, [{"compute": list(scope)}] if scope else []
            )
            return to_be_resumed(servers, shelves, [audit], site.reader.places())

        self.assertEqual({on_a.id, on_b.id}, returning())
        self.assertEqual({on_a.id}, returning({"host_aggregates": [{"name": "a"}]}))
        self.assertEqual({on_b.id}, returning({"exclude": [{"compute_nodes": [{"name": "a"}]}]}))
        self.assertEqual(set(), returning({"exclude": [{"projects": [{"uuid": on_a.project}]}]}))
        self.assertEqual(set(), returning({"host_aggregates": [{"name": "misspelt"}]}))
        self.assertEqual(set(), returning(state=PoolState.WATCHES))
        site.resume([{"compute": [{"host_aggregates": [{"name": "a"}]}]}])
        self.assertEqual(["ACTIVE", "SHELVED_OFFLOADED"], [on_a.status, on_b.status])
