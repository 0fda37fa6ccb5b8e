"""Boots that have to wait: for notices, for slow victims, and for hosts that are silent."""

from tests.protocol.site import Site, SiteTestCase
from tests.protocol.watcher import SETTINGS


class WaitingBootTest(SiteTestCase):
    def fill(self, site, flavor, count, *hosts, **terms):
        self.site = site
        site.pool("cloud", **terms)
        return [site.server(host, flavor) for host in hosts for _ in range(count)]

    def test_the_notices_of_ten_boots_run_side_by_side(self):
        self.fill(site := Site("a", "b", "c"), "spot.2", 4, "a", "b", "c", notice_seconds=45)

        for _ in range(10):
            site.scheduler.boot("ondemand.2")
        site.loop.run()

        self.assertEqual(10 * [None], list(site.scheduler.answers.values()))
        told, preempted = site.notified("notice"), site.notified("preempted")
        self.assertEqual((10, 10, 10), (len(told), len(preempted), len(site.taken())))
        self.assertLess(max(at for _, at in told), min(at for _, at in site.taken().values()))

    def test_a_retried_boot_counts_the_shelve_that_is_under_way(self):
        first, _second = self.fill(site := Site("a", shelve=90), "shelve.4", 2, "a")

        for _ in range(2):
            guest = site.scheduler.boot("ondemand.4")
            site.loop.sleep(35)
            self.assertIn("No room was made within", site.scheduler.answers[guest.id])

        self.assertIsNone(site.boot("ondemand.4"))
        self.assertEqual((["shelve", ""], "SHELVED_OFFLOADED"), (self.orders(), first.status))

    def test_a_boot_turns_to_another_host_when_a_shelve_hangs(self):
        slow, *_others = self.fill(site := Site("a", "b", slow_hosts="a"), "shelve.4", 2, "a", "b")

        guest = site.scheduler.boot("ondemand.4")
        site.loop.wait_until(lambda: guest.host)

        self.assertEqual(("b", "shelving_image_uploading"), (guest.host, slow.task))
        self.assertEqual(["shelve", "", "shelve", ""], self.orders())

    def test_a_request_whose_room_is_lost_asks_again_three_times_in_all(self):
        self.fill(site := Site("a"), "spot.2", 4, "a")
        # Whatever a victim leaves, another server has in the same moment.
        site.world.on_change = lambda: site.world.free("a") and take_the_room()

        def take_the_room():
            watching, site.world.on_change = site.world.on_change, lambda: None
            site.world.create("ondemand.2", "a")
            site.world.on_change = watching

        self.assertIn("could not use it", site.boot("ondemand.2"))
        self.assertEqual(["delete", "delete", "delete", ""], self.orders())

    def test_with_most_hosts_down_a_boot_waits_only_if_they_were_lately_up(self):
        for silent_for, words in (0, "within"), (86400, "most hosts"):
            self.fill(site := Site("a", "b", "c"), "spot.4", 2, "a")
            for host in "bc":
                site.world.fall_silent(host, silent_for)

            self.assertIn(words, site.boot("ondemand.4"))
            self.assertEqual({}, site.taken())

    def test_hosts_that_were_lately_up_cause_no_preemption_until_their_grace_is_over(self):
        self.fill(site := Site("a", "b", "c", "d"), "spot.4", 2, "a", "b")
        for host in "cd":
            site.world.fall_silent(host)

        self.assertIn("that just went down", site.one_shot(cpu_free_percentage=50))
        self.assertIn("No room was made within", site.boot("ondemand.4"))
        self.assertEqual({}, site.taken())
        self.assertLess(len(site.watcher.audits), 6)

        for host in "cd":
            site.world.fall_silent(host, SETTINGS.host_grace_period + 100)
        site.one_shot(cpu_free_percentage=50)
        self.assertEqual(2, len(site.taken()))
