"""Evictions that cannot work are not begun, and those that break off are put right."""

import dataclasses
import itertools

from tests.protocol.site import EVERYONE, Site
from tests.protocol.test_faults import AFTER, BEFORE, BOOT, FULL, SHELVED, ProtocolTestCase
from tests.protocol.world import OWNER, Timing
from watcher_preemptible.common.times import to_text
from watcher_preemptible.engine.capacity import Capacity
from watcher_preemptible.readers.live import ReadSettings
from watcher_preemptible.workflow.guest_notice import TIME_KEY

WHOLE_HOST = ((1, "ondemand.8"),)
NEVER_SHELVED = {
    "its name": {"name": 248 * "n"},
    "would refuse": {"name": "\N{ROCKET}"},
    "a vTPM": {"image_properties": {"hw_tpm_version": "2.0"}},
    "a share": {"has_share": True},
    "an accelerator": {"vnic_type": "accelerator-direct"},
}


def first(down=(), **fields):
    """Return an arrangement that changes the first server, and takes those services down."""

    def arrange(world, guest, *_others):
        vars(guest).update(fields)
        world.down.update(down)

    return arrange


class EvictionTestCase(ProtocolTestCase):
    @property
    def warned(self):
        sent = self.played.watcher.notifications
        ids = {server for event, server, _at in sent if event == "preemptible.notice"}
        return [n for n, guest in enumerate(self.played.servers) if guest.id in ids]

    def cpus(self):
        (row,) = Capacity(self.played.watcher.reader.read()).usage()
        return row


class OutageTest(EvictionTestCase):
    def test_nobody_with_a_volume_is_touched_without_cinder(self):
        arrange = first(["cinder"], volumes=("data",))
        for host, order in (FULL, "delete"), (SHELVED, "shelve"):
            for work in {"boots": BOOT}, {"percentage": 50}:
                self.assertEqual(["", order], self.play(host, arrange=arrange, notice=2, **work))
                self.assertEqual([1], self.warned)
        self.play(FULL, arrange=arrange, percentage=100)
        self.assertIn("Cinder does not answer", self.played.audit["status_message"])

    def test_without_glance_only_a_server_on_a_volume_is_shelved(self):
        orders = self.play(SHELVED, arrange=first(["glance"], image=None), percentage=100)
        self.assertEqual(["shelve", ""], orders)

    def test_a_service_is_asked_only_if_a_server_needs_it(self):
        asked = ("cinder.stranded_volumes", "glance.takes_a_snapshot", "neutron.vnic_types")
        self.play(FULL, boots=BOOT, disturbances=tuple((n, 1, ("delay", 99)) for n in asked))
        self.assertEqual(
            (0, [None]), (self.played.checker.excuses.delays_of_appliers(), self.answers)
        )

    def test_an_outage_that_begins_after_the_plan_spares_the_fellow_victim_too(self):
        for at, warned in (4, []), (11, [0, 1]):

            def arrange(world, guest, _other, at=at):
                guest.volumes = ("data",)
                world.loop.spawn(lambda: world.down.add("cinder"), after=at)

            queued = Timing(applier=6)
            orders = self.play(FULL, arrange=arrange, boots=WHOLE_HOST, notice=4, timing=queued)
            self.assertEqual((["", ""], warned), (orders, self.warned))

    def test_a_delete_that_loses_neutron_is_repeated(self):
        lost = {"timing": Timing(delete=5), "moves": ((3, ("outage", "neutron")),)}
        orders = self.play(FULL, boots=BOOT, settings=ReadSettings(), **lost)
        self.assertEqual(["delete delete", ""], orders)
        self.assertEqual(([None], "SUCCEEDED"), (self.answers, self.records[0].state))

    def test_the_next_cycle_repeats_it_for_an_applier_that_died(self):
        moves = ((3, ("outage", "neutron")), (4, ("restart", "applier")))
        orders = self.play(FULL, boots=BOOT, timing=Timing(delete=5), moves=moves)
        self.assertEqual(["delete delete", ""], orders)

    def test_a_failed_delete_is_not_repeated_once_the_server_was_brought_back(self):
        def loses_its_host(world, guest):
            world.fall_silent(guest.host)

        def fails_again(world, guest):
            world.change(guest, status="ERROR")

        for later_trouble in loses_its_host, fails_again:

            def arrange(world, guest, later_trouble=later_trouble):
                def bring_back():
                    world.order("reset_state", guest, OWNER, state="active")
                    world.order("reboot", guest, OWNER, reboot_type="HARD")
                    world.loop.pause(1)
                    later_trouble(world, guest)

                guest.delete_fails = True
                world.loop.spawn(bring_back, after=5)

            orders = self.play(("spot.8",), arrange=arrange, percentage=50, settings=ReadSettings())
            self.assertEqual(["delete"], orders)

    def test_a_delete_that_keeps_failing_is_given_up(self):
        orders = self.play(FULL, arrange=first(delete_fails=True), percentage=50)
        self.assertEqual(["delete delete delete", "delete"], orders)
        self.assertIn("Nova failed to delete", self.records[0].message)


class NeverShelvedTest(EvictionTestCase):
    def test_it_is_neither_warned_nor_counted_and_another_goes(self):
        for words, fields in NEVER_SHELVED.items():
            orders = self.play(SHELVED, arrange=first(**fields), percentage=100, notice=2)
            self.assertEqual((["", "shelve"], [1]), (orders, self.warned))
            self.assertIn(words, self.played.audit["status_message"])
            self.assertEqual((0, 4), (self.cpus().reclaimable_now, self.cpus().shielded))

    def test_a_flavor_with_a_vtpm_is_screened_without_a_plan(self):
        def arrange(world, guest, _other):
            specs = {**guest.flavor.extra_specs, "hw:tpm_version": "2.0"}
            guest.flavor = dataclasses.replace(guest.flavor, extra_specs=specs)

        self.assertEqual(["", "shelve"], self.play(SHELVED, arrange=arrange, percentage=50))
        self.assertEqual(1, len(self.records))

    def test_its_fellow_victim_stays_and_the_boot_gets_another_host(self):
        for fields in NEVER_SHELVED.values():
            orders = self.play(
                SHELVED, SHELVED, arrange=first(**fields), boots=WHOLE_HOST, notice=2
            )
            self.assertEqual((["", "", "shelve", "shelve"], [None]), (orders, self.answers))
            self.assertEqual([2, 3], self.warned)

    def test_it_is_not_warned_again_once_it_is_forgotten(self):
        self.play(("shelve.8",), arrange=first(has_share=True), percentage=50, notice=2)
        for row in self.played.watcher.actions.values():
            row.record = dataclasses.replace(row.record, updated=0)
        self.assertTrue(self.played.cycle(self.played.audit))
        self.assertEqual([], self.warned)

    def test_under_the_policy_delete_it_goes_like_any_other(self):
        for fields in NEVER_SHELVED.values():
            self.assertEqual(
                ["delete", ""], self.play(FULL, arrange=first(**fields), percentage=50)
            )


class BrokenShelveTest(EvictionTestCase):
    RENAMED = (("nova.order", 1, ("rename", 0)),)

    def test_a_task_that_nova_leaves_behind_is_reset(self):
        orders = self.play(SHELVED, percentage=50, notice=2, disturbances=self.RENAMED)
        self.assertEqual(["shelve reset_state", "shelve"], orders)
        guest = self.played.servers[0]
        self.assertEqual(("ACTIVE", None, {}), (guest.status, guest.task, guest.metadata))

    def test_one_that_cannot_be_reset_counts_as_used(self):
        def stopped(world, guest, _other):
            world.order("stop", guest, OWNER)
            world.loop.pause(5)

        orders = self.play(SHELVED, arrange=stopped, percentage=50, disturbances=self.RENAMED)
        self.assertEqual((["shelve", "shelve"], 0), (orders, self.cpus().leaving))

    def test_so_does_one_of_its_owner_after_two_minutes(self):
        self.play(FULL, moves=((0, ("rename", 0)), (1, ("shelve", 0))), settings=ReadSettings())
        self.assertEqual(4, self.cpus().leaving)
        self.played.loop.pause(121)
        self.assertEqual(0, self.cpus().leaving)

    def test_one_that_loses_cinder_is_finished_if_that_returns_and_else_undone(self):
        for back_after, orders in (20, "shelve shelve unshelve"), (999, "shelve reboot"):

            def arrange(world, guest, back_after=back_after):
                guest.image, guest.volumes = None, ("root",)
                world.loop.spawn(lambda: world.down.add("cinder"), after=2)
                world.loop.spawn(world.down.clear, after=back_after)

            fields = {"percentage": 50, "resumes": True, "timing": Timing(power_off=5)}
            self.assertEqual([orders], self.play(("shelve.8",), arrange=arrange, **fields))
            self.assertTrue(self.played.servers[0].powered)

    def play_with_cinder_lost(self, back_after, owner_acts):
        """Return our orders for a victim whose owner acts after its shelve has broken off."""

        def arrange(world, guest):
            guest.image, guest.volumes = None, ("root",)
            world.loop.spawn(lambda: world.down.add("cinder"), after=2)
            world.loop.spawn(lambda: owner_acts(world, guest), after=12)
            world.loop.spawn(world.down.clear, after=back_after)

        return self.play(("shelve.8",), arrange=arrange, percentage=50, timing=Timing(power_off=5))

    def test_one_that_broke_off_is_left_to_an_owner_who_has_taken_over(self):
        def reboots(world, guest):
            world.order("reboot", guest, OWNER, reboot_type="HARD")

        for back_after in 20, 999:
            self.assertEqual(["shelve"], self.play_with_cinder_lost(back_after, reboots))
            self.assertIn("Nova gave up shelving", self.records[0].message)

    def test_its_owners_lock_does_not_leave_it_switched_off(self):
        def locks(world, guest):
            world.lock(guest, guest.project)

        self.assertEqual(["shelve shelve"], self.play_with_cinder_lost(20, locks))
        self.assertEqual(["shelve reboot"], self.play_with_cinder_lost(999, locks))

    def test_a_guest_that_a_failed_snapshot_left_off_is_started(self):
        orders = self.play(SHELVED, arrange=first(snapshot_fails=True), percentage=50)
        self.assertEqual(["shelve reboot", "shelve"], orders)
        self.assertTrue(self.played.servers[0].powered)


class UnansweredOrderTest(EvictionTestCase):
    def test_a_shelve_that_glance_holds_up_is_sent_once_and_resumed(self):
        orders = self.play(SHELVED, percentage=50, resumes=True, timing=Timing(new_image=30))
        self.assertEqual("shelve unshelve", orders[0])
        self.assertEqual({"SUCCEEDED"}, {record.state for record in self.records})

    def test_one_that_it_holds_up_for_minutes_fails_without_a_reset_and_is_still_resumed(self):
        fields = {"timing": Timing(new_image=300), "settings": ReadSettings()}
        orders = self.play(("shelve.8",), percentage=50, resumes=True, **fields)
        self.assertEqual(["shelve unshelve"], orders)
        self.assertIn("has not passed it to the host", self.records[0].message)

    def test_each_order_arrives_once_whether_it_or_its_answer_is_lost(self):
        for nth, fault in itertools.product((1, 2), (BEFORE, AFTER)):
            lost = {"percentage": 50, "disturbances": (("nova.order", nth, fault),)}
            self.assertEqual(["stop delete", ""], self.play(FULL, shutdown=20, **lost))
            self.assertEqual("shelve unshelve", self.play(SHELVED, resumes=True, **lost)[0])

    def test_the_refusal_of_a_repeat_does_not_erase_the_record(self):
        overtaken = (("nova.order", 1, BEFORE), ("nova.order", 2, ("stop", 0)))
        self.play(SHELVED, percentage=50, disturbances=overtaken)
        self.assertTrue(self.records[0].done_at)
        self.assertIn("no answer", self.records[0].message)


class NoticeOfShelveTest(EvictionTestCase):
    def test_it_stands_until_the_order_and_is_gone_once_the_server_is_shelved(self):
        for image, upload in itertools.product(("image", None), (0, 20)):
            seen = set()

            def arrange(world, guest, _other, image=image, seen=seen):
                def look(remember=world.on_change):
                    remember()
                    seen.add((guest.status, guest.task, TIME_KEY in guest.metadata))

                guest.image, world.on_change = image, look

            timing = Timing(power_off=1, shelve=upload)
            self.play(SHELVED, arrange=arrange, boots=BOOT, notice=2, timing=timing)
            self.assertIn(("ACTIVE", "shelving", True), seen)
            self.assertEqual({False}, {has for status, _, has in seen if status != "ACTIVE"})

    def test_one_that_a_quick_shelve_has_kept_is_gone_once_the_server_is_back(self):
        site = Site("a")
        guest, idle = site.server("a", "shelve.8"), site.pool("idle")
        site.one_shot(**EVERYONE, notice_seconds=2)
        (record,) = (row.record for row in site.watcher.actions.values() if row.record.action)
        guest.metadata = {TIME_KEY: to_text(record.inputs.preempt_at)}
        site.watcher.applier.note(record, tidied=None)
        site.cycle(idle)
        site.world.order("unshelve", guest, OWNER)
        site.loop.run()
        site.cycle(idle)
        self.assertEqual(("ACTIVE", {}), (guest.status, guest.metadata))

    def test_a_guest_on_a_volume_that_goes_with_it_gets_no_stop_that_a_delete_could_wait_for(self):
        orders = self.play(FULL, arrange=first(image=None), percentage=100, shutdown=20)
        self.assertEqual(["delete", "stop delete"], orders)


class SoftDeletedTest(EvictionTestCase):
    YOUNG, DISCARDED = ("spot.4", "spot.4!"), (0, ("soft_delete", 1))

    def test_it_goes_first_whatever_its_age_without_notice_or_stop(self):
        for work in {"boots": ((1, "ondemand.4"),)}, {"percentage": 50}:
            orders = self.play(self.YOUNG, moves=(self.DISCARDED,), notice=8, shutdown=20, **work)
            self.assertEqual((["", "delete"], []), (orders, self.warned))
            self.assertEqual(1, len(self.records))

    def test_it_waits_untold_with_a_fellow_that_is_owed_a_notice(self):
        orders = self.play(self.YOUNG, moves=(self.DISCARDED,), notice=8, percentage=100)
        self.assertEqual((["delete", "delete"], [0]), (orders, self.warned))

    def test_it_is_passed_over_under_the_policy_shelve(self):
        self.assertEqual(
            ["shelve", ""], self.play(SHELVED, moves=(self.DISCARDED,), percentage=100)
        )
        self.assertIn(
            "soft-deleted, so Nova cannot shelve it as its policy asks (1)",
            self.played.audit["status_message"],
        )

    def test_an_exclusion_binds(self):
        moves = ((0, ("exclude", 0)), (0, ("soft_delete", 0)))
        self.assertEqual(["", "delete"], self.play(FULL, moves=moves, percentage=100))

    def test_one_that_is_restored_is_spared_and_the_usual_order_holds(self):
        moves = (self.DISCARDED, (3, ("restore", 1)))
        orders = self.play(FULL, moves=moves, percentage=50, timing=Timing(applier=4))
        self.assertEqual(["delete", ""], orders)
        self.assertEqual("its owner has restored it", self.records[0].message)


class ResumptionTest(EvictionTestCase):
    def resume(self, filtered=(), down=()):
        """Resume within a scope of the first three hosts, and return what the action says."""
        self.played.world.filtered, self.played.world.down = set(filtered), set(down)
        scope = [{"compute": [{"exclude": [{"compute_nodes": [{"name": "host-3"}]}]}]}]
        plans = self.played.resume(scope)
        return [row.record.message or row.record.state for p in plans for row in p["actions"]]

    def shelve(self, **fields):
        self.play(("shelve.4",), (), (), (), percentage=100, **fields)
        return self.played.servers[0]

    def test_it_turns_to_the_next_host_in_scope(self):
        for filtered, host in (
            ((), "host-0"),
            (("host-0",), "host-1"),
            (("host-0", "host-1"), "host-2"),
        ):
            guest = self.shelve()
            self.assertEqual((["SUCCEEDED"], host), (self.resume(filtered), guest.host))

    def test_the_hour_begins_once_all_have_refused(self):
        self.shelve()
        (message,) = self.resume(("host-0", "host-1", "host-2"))
        self.assertIn("on host-0, host-1, host-2: No valid host", message)
        self.assertEqual([], self.resume())

    def test_it_waits_for_the_services_that_it_needs_and_no_longer(self):
        for service in "cinder", "glance":
            self.shelve(arrange=first(volumes=("data",)))
            self.assertEqual(([], ["SUCCEEDED"]), (self.resume(down=[service]), self.resume()))

    def test_one_that_was_stopped_before_it_was_warned_stays_shelved(self):
        for at, resumed in (0, []), (3, []), (9, ["SUCCEEDED"]):
            self.shelve(moves=((at, ("stop", 0)),), notice=8, timing=Timing(applier=6))
            self.assertEqual(resumed, self.resume())
