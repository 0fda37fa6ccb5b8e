"""A server that its owner shelves or deletes under a real notice counts as preempted."""

import types

from tests.protocol.site import EVERYONE
from tests.protocol.test_early_end import NOTICE, SOON, NoticeTestCase
from tests.protocol.world import ADMIN, MIN_AGE, Group
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ops.exporter import preemptions
from watcher_preemptible.ops.exporter.families import PREFIX
from watcher_preemptible.records.history import preempted
from watcher_preemptible.workflow.guest_notice import ACTION_KEY, TIME_KEY
from watcher_preemptible.workflow.pause import unpause

ORDERS = {"shelve": "shelve", "delete": "force_delete"}


class OwnerRemovalTest(NoticeTestCase):
    def test_it_is_what_the_owner_did_that_counts_and_the_boot_gets_its_room(self):
        for policy, flavor in ("delete", "spot.8"), ("shelve", "shelve.8"):
            for action, verb in ORDERS.items():
                (victim,) = self.fill(flavor, offloads=False, shelve=40)
                self.at(20, self.owner, verb, victim)
                boot = self.site.scheduler.boot("ondemand.8")
                self.site.loop.sleep(20 + 40 * (action == "shelve") + 2 * SOON)

                self.assertEqual(("ACTIVE", {}), (boot.status, self.site.taken()))
                self.assertEqual([(victim.id, "preempted", action, action)], self.history())
                self.assertEqual(
                    [("notice given", policy), ("preempted", action)], self.events(victim)
                )
                self.assertEqual([self.start + 20], [r.at for r in preempted(self.records())])
                sent = [kind for kind, *_ in self.site.watcher.notifications]
                self.assertEqual(["preemptible.notice", "preemptible.preempted"], sent)
                self.assertEqual(["SUCCEEDED"], [r.state for r in self.records() if r.action])

    def test_the_rest_of_a_boots_set_goes_on_with_its_deadline(self):
        for action, verb in ORDERS.items():
            first, second = self.fill("spot.4", "spot.4", offloads=False, shelve=40)
            self.at(20, self.owner, verb, first)
            self.assertIsNone(self.site.boot())

            self.assertTakenAt(NOTICE, second)
            self.assertEqual(
                [(first.id, "preempted", action, action), (second.id, "preempted", "delete", None)],
                self.history(),
            )
            self.assertEqual([], self.site.notified("notice_withdrawn"))

    def test_the_rest_is_still_spared_if_room_comes_elsewhere(self):
        first, second = self.fill("spot.4", "spot.4")
        self.at(20, self.owner, "shelve", first)
        self.at(60, self.owner, "force_delete", next(iter(self.world.guests.values())))
        self.assertIsNone(self.site.boot())
        self.assertEqual(({}, {}), (self.site.taken(), second.metadata))

    def test_it_has_ended_its_own_notice_but_not_that_of_the_others(self):
        first, second = self.fill("spot.4", "spot.4")
        self.at(20, self.owner, "shelve", first)
        self.at(50, self.world.power_off, second)
        self.at(40, lambda: self.assertEqual(1, len(self.history())))
        self.run_plan()
        self.assertTakenAt(50, second)

    def test_a_shelved_one_is_resumed_with_a_new_minimum_age(self):
        for bring_back in (lambda g: self.site.resume()), (lambda g: self.owner("unshelve", g)):
            (victim,) = self.fill("spot.8")
            self.at(20, self.owner, "shelve", victim)
            self.run_plan()
            for _ in range(
                3 * 24 * 4
            ):  # Days later, its record is long out of any decision's reach.
                self.site.loop.sleep(900)
                self.site.cycle(self.pool)
            bring_back(victim)
            self.site.loop.sleep(2)

            self.assertEqual("ACTIVE", victim.status)
            self.assertEqual({}, self.site.plan(cpu_free_percentage=100))
            self.site.cycle(self.pool)
            self.assertEqual({}, victim.metadata)
            self.site.loop.sleep(MIN_AGE - 60)
            self.assertEqual({}, self.site.plan(cpu_free_percentage=100))
            self.site.loop.sleep(60)
            self.assertEqual({victim.id: "delete"}, self.site.plan(cpu_free_percentage=100))

    def test_one_that_was_off_or_is_shelved_again_is_not_resumed(self):
        was_off, again = self.fill("spot.4", "spot.4")
        self.owner("stop", was_off)
        self.site.loop.sleep(2)
        for guest in was_off, again:
            self.at(20, self.owner, "shelve", guest)
        self.at(30, self.owner, "unshelve", again)
        self.at(35, self.owner, "shelve", again)
        self.run_plan()
        self.assertEqual(
            "Nothing to resume. Passed over: was not running when it was shelved (1).",
            self.site.resume(),
        )

    def test_it_counts_towards_the_hourly_limit(self):
        first, _second = self.fill("spot.4", "spot.4")
        self.site.pool("limited", "a", max_preemptions_per_hour=1)
        self.at(20, self.owner, "force_delete", first)
        self.run_plan()
        self.assertEqual(({}, {}), (self.site.plan(), self.site.taken()))

    def test_the_exporter_counts_it_once_beside_a_notice_that_a_guest_has_ended(self):
        first, second = self.fill("spot.4", "spot.4")
        self.patch(preemptions, "time", types.SimpleNamespace(time=self.site.loop.now))
        counter = preemptions.PreemptionCounter(self.site.reader.records)
        self.at(20, self.owner, "shelve", first)
        self.at(40, counter.read)
        self.at(50, self.world.power_off, second)
        self.run_plan()

        samples = [each for metric in counter.read() for each in metric.samples if each.value]
        self.assertEqual(
            {
                ("preemptions_total", "delete", "headroom"): 1,
                ("preemptions_total", "shelve", "headroom"): 1,
                ("notices_ended_early_total", "power-off"): 1,
                ("notices_ended_early_total", "shelve"): 1,
                ("preemptions_last_hour",): 2,
            },
            {(s.name.removeprefix(PREFIX), *s.labels.values()): s.value for s in samples},
        )

    def test_a_later_cycle_sees_to_it_if_the_applier_has_died(self):
        for action, verb in ORDERS.items():
            (victim,) = self.fill("spot.8", offloads=False)
            self.at(10, self.site.watcher.restart, "applier")
            self.at(20, self.owner, verb, victim)
            self.run_plan()
            for _ in range(3):
                self.site.cycle(self.pool)

            self.assertEqual([(victim.id, "preempted", action, action)], self.history())
            self.assertEqual((8, 1), (self.world.free("a"), len(self.site.notified("preempted"))))

    def test_a_soft_delete_counts_but_is_not_forced_on_one_that_was_to_be_shelved(self):
        (victim,) = self.fill("shelve.8")
        self.at(20, self.owner, "soft_delete", victim)
        self.assertIsNotNone(self.site.boot())
        self.assertEqual([(victim.id, "preempted", "delete", "delete")], self.history())
        self.assertEqual("SOFT_DELETED", victim.status)

    def test_a_shelve_that_fails_costs_no_notice_and_is_no_shield(self):
        def watch():
            self.assertEqual({ACTION_KEY, TIME_KEY}, victim.metadata.keys())
            self.assertEqual([], self.history())

        for spoil in {"snapshot_fails": True}, {"name": 250 * "n"}:
            (victim,) = self.fill("spot.8", shelve=20)
            vars(victim).update(spoil)
            self.at(10, self.try_to_shelve, victim)
            self.at(NOTICE - 5, watch)
            self.run_plan()
            self.assertTakenAt(NOTICE, victim)
            self.assertEqual([(victim.id, "preempted", "delete", None)], self.history())

    def test_a_shelve_that_outlasts_the_notice_is_not_overtaken_by_our_delete(self):
        (victim,) = self.fill("spot.8", shelve=60, offloads=False)
        self.at(NOTICE - 10, self.owner, "shelve", victim)
        self.run_plan()
        self.assertEqual(("SHELVED_OFFLOADED", {}), (victim.status, self.site.taken()))

    def try_to_shelve(self, guest):
        if len(guest.name) < 250:
            self.owner("shelve", guest)
        else:
            self.assertRaisesRegex(Exception, "500", self.owner, "shelve", guest)


class GroupTest(NoticeTestCase):
    """Only the first member is needed, for a boot or for the headroom."""

    def runs(self):
        for run in (
            lambda: self.assertIsNone(self.site.boot("ondemand.4")),
            lambda: self.site.run(self.site.recommend(cpu_free_percentage=25)),
        ):
            self.fill()
            self.site.set_property("spot.4", "lifecycle:preempt_group", "together")
            members = [self.site.server("a", "spot.4", age=age) for age in (9000, 8000)]
            self.world.groups.append(Group("soft-affinity", members))
            yield run, members

    def test_the_rest_goes_too_when_an_owner_has_made_the_room_with_one_member(self):
        for verb in ORDERS.values():
            for run, (first, second) in self.runs():
                self.at(20, self.owner, verb, first)
                self.at(60, self.world.say, second)
                run()
                self.assertTakenAt(60, second)

    def test_a_boot_does_not_wait_for_that_rest_and_a_pause_still_spares_it(self):
        _run, (first, second) = next(self.runs())
        self.at(20, self.owner, "force_delete", first)
        boot = self.site.scheduler.boot("ondemand.4")
        self.site.loop.sleep(60)
        self.assertEqual(("ACTIVE", True), (boot.status, TIME_KEY in second.metadata))
        self.pause()
        self.site.loop.run()
        self.assertEqual(({}, {}), (self.site.taken(), second.metadata))

    def test_a_member_that_is_slower_to_shut_down_than_the_first_goes_too(self):
        for run, members in self.runs():
            members[1].volumes, members[1].shutdown_seconds = ("data",), 13
            run()
            self.assertEqual(2 * ["DELETED"], [each.status for each in members])


class NoRealNoticeTest(NoticeTestCase):
    def assertNotPreempted(self):
        self.site.loop.run()
        unpause(self.site.watcher.clients)
        self.site.cycle(self.pool)
        self.assertEqual([], self.history())
        self.assertEqual("Nothing to resume.", self.site.resume())

    def test_metadata_that_a_tenant_wrote_is_none(self):
        (guest,) = self.fill("shelve.8")
        plan = self.site.recommend(**EVERYONE)
        guest.metadata = {ACTION_KEY: "shelve", TIME_KEY: to_text(self.start + NOTICE)}
        self.owner("shelve", guest)
        self.site.run(plan)
        self.assertNotPreempted()

    def test_nor_is_one_that_was_withdrawn(self):
        for verb in ORDERS.values():
            (guest,) = self.fill("shelve.8")
            self.at(10, self.pause)
            self.at(20, self.owner, verb, guest)
            self.run_plan()
            self.assertNotPreempted()

    def test_nor_one_that_a_pause_has_withdrawn_for_a_dead_applier(self):
        for verb in ORDERS.values():
            (guest,) = self.fill("shelve.8")
            self.at(5, self.site.watcher.restart, "applier", 69)
            self.at(10, self.pause)
            self.at(50, self.owner, verb, guest)
            self.run_plan()
            self.site.cycle(self.pool)
            self.assertNotPreempted()

    def test_nor_one_that_was_left_behind_and_has_long_run_out(self):
        (guest,) = self.fill("shelve.8")
        self.at(10, self.site.watcher.restart, "applier")
        self.at(NOTICE + 100, self.owner, "shelve", guest)
        self.run_plan()
        self.assertNotPreempted()

    def test_another_projects_order_is_not_the_owners(self):
        for verb in ORDERS.values():
            (guest,) = self.fill("shelve.8")
            self.at(20, self.world.order, verb, guest, ADMIN)
            self.run_plan()
            self.assertNotPreempted()
