"""One schedule for each fault that the protocol must survive, with the outcome that is right."""

import itertools

import testtools

from tests.protocol.scenario import Scenario
from tests.protocol.simulation import Simulation
from tests.protocol.watcher import SETTINGS, FakeWatcher
from tests.protocol.world import OWNER, Timing
from watcher_preemptible.records.activity import applier_fault

FULL, SHELVED = ("spot.4", "spot.4"), ("shelve.4", "shelve.4")
BOOT = ((0, "ondemand.4"),)
BEFORE, AFTER = ("fail", "before"), ("fail", "after")


class ProtocolTestCase(testtools.TestCase):
    def play(self, *hosts, arrange=lambda *_: None, settings=SETTINGS, **fields):
        """Return our orders for each of the first servers, which ``arrange`` may change."""
        self.played = Simulation(Scenario(hosts, **fields), settings)
        arrange(self.played.world, *self.played.servers)
        self.played.play()
        self.assertEqual([], self.played.checker.violations)
        self.answers = list(self.played.scheduler.answers.values())
        plans = (audit.record.boot_plan for audit in self.played.watcher.audits.values())
        self.nominated = [list(plan.hosts) for plan in plans if plan]
        self.records = [row.record for row in self.played.watcher.actions.values()]
        return [
            " ".join(verb for verb, _at, author in guest.orders if author != OWNER)
            for guest in self.played.servers
        ]


class BootTest(ProtocolTestCase):
    def test_a_boot_takes_one_victim_and_gets_its_room(self):
        self.assertEqual(["delete", ""], self.play(FULL, boots=BOOT))
        self.assertEqual([None], self.answers)

    def test_two_boots_take_one_victim_each(self):
        self.assertEqual(2, self.play(FULL, FULL, boots=2 * BOOT).count("delete"))
        self.assertEqual([None, None], self.answers)

    def test_a_schedule_plays_the_same_each_time(self):
        def played():
            self.play(FULL, FULL, boots=2 * BOOT)
            return [guest.host for guest in self.played.boots], self.records

        self.assertEqual(4 * [played()], [played() for _ in range(4)])

    def test_a_boot_that_is_out_of_reach_takes_nobody(self):
        self.assertEqual(["", ""], self.play(("spot.4", "spot.4!"), boots=((0, "ondemand.8"),)))
        self.assertIn("cannot make room", self.answers[0])

    def test_retries_wait_for_the_shelve_that_is_under_way(self):
        boots = tuple((at, "ondemand.4") for at in (0, 32, 64))
        self.assertEqual(["shelve", ""], self.play(SHELVED, boots=boots, timing=Timing(shelve=70)))
        self.assertIsNone(self.answers[-1])

    def test_a_boot_that_has_its_claim_spares_its_victim(self):
        timing = Timing(applier=6, conductor=25, closing=20)
        orders = self.play(FULL, FULL, boots=BOOT, timing=timing, moves=((3, ("delete", 3)),))
        self.assertEqual((4 * [""], [None]), (orders, self.answers))
        self.assertIn("no longer waits", self.records[0].inputs.spared)

    def test_a_boot_waits_for_a_host_that_was_lately_up(self):
        moves = ((0, ("silence", 1)),)
        self.assertEqual(["", ""], self.play(FULL, (), boots=((1, "ondemand.4"),), moves=moves))
        self.assertIn("No room was made within", self.answers[0])

    def test_a_missing_victim_spares_the_other_and_the_next_plan_avoids_it(self):
        orders = self.play(FULL, FULL, boots=((1, "ondemand.8"),), moves=((0, ("unmap", 0)),))
        self.assertEqual((["", "", "delete", "delete"], [None]), (orders, self.answers))

    def test_an_applier_that_cannot_read_is_named_in_the_boots_fault(self):
        self.assertEqual(["", ""], self.play(FULL, boots=BOOT, blind_applier=True))
        self.assertIn("Watcher's applier could not check the plan", self.answers[0])

    def test_a_boot_asks_again_after_its_audit_has_failed(self):
        lost = (("store.set_audit_message", 1, BEFORE),)
        self.assertEqual(["delete", ""], self.play(FULL, boots=BOOT, disturbances=lost))
        self.assertEqual([None], self.answers)


class SlowVictimTest(ProtocolTestCase):
    def test_a_boot_turns_to_the_second_host(self):
        for flavors, order in ((FULL, "delete"), (SHELVED, "shelve")):
            timing = Timing(slow_hosts=("host-0",))
            self.assertEqual(
                [order, "", order, ""], self.play(flavors, flavors, boots=BOOT, timing=timing)
            )
            self.assertEqual([None], self.answers)

    def test_it_turns_only_once(self):
        orders = self.play(SHELVED, SHELVED, SHELVED, boots=BOOT, timing=Timing(shelve=70))
        self.assertEqual(2, orders.count("shelve"))
        self.assertIn("No room was made within", self.answers[0])

    def test_with_no_other_host_it_waits_on(self):
        for other in ((), (("ondemand.8",),)):
            orders = self.play(SHELVED, *other, boots=BOOT, timing=Timing(shelve=20))
            self.assertEqual((1, [None]), (orders.count("shelve"), self.answers))

    def test_a_later_boot_counts_on_the_slow_victim_and_does_not_turn(self):
        boots = ((0, "ondemand.4"), (32, "ondemand.4"))
        orders = self.play(SHELVED, SHELVED, SHELVED, boots=boots, timing=Timing(shelve=70))
        self.assertEqual(2, orders.count("shelve"))


class NominationTest(ProtocolTestCase):
    def test_boots_that_come_together_aim_at_different_victims(self):
        orders = self.play(*6 * [("spot.4", "ondemand.4")], boots=5 * BOOT)
        self.assertEqual((5, 5 * [None]), (orders.count("delete"), self.answers))
        self.assertEqual([[f"host-{n}"] for n in range(5)], sorted(self.nominated))

    def test_two_boots_share_one_large_victim(self):
        orders = self.play(("spot.8",), ("spot.8",), boots=2 * BOOT)
        self.assertEqual((["delete", ""], [None, None]), (orders, self.answers))

    def test_room_that_appears_on_another_host_spares_a_victim_under_notice(self):
        orders = self.play(FULL, FULL, boots=BOOT, notice=8, moves=((3, ("delete", 3)),))
        self.assertEqual((4 * [""], [None]), (orders, self.answers))
        self.assertEqual([["host-0"], ["host-1"]], self.nominated)

    def test_a_boot_counts_on_an_audits_victim_on_a_host_that_it_did_not_name(self):
        fields = {"percentage": 25, "notice": 8, "boots": ((2, "ondemand.4"),)}
        self.play(("spot.2", "spot.2", "ondemand.4"), FULL, **fields)
        self.assertEqual([None], self.answers)
        self.assertEqual(["host-0"], self.nominated[0])
        causes = {
            record.inputs.cause for record in self.records if record.action and record.done_at
        }
        self.assertEqual({"headroom"}, causes)


class RoomElsewhereTest(ProtocolTestCase):
    """The first server is the victim. The third and fourth are on another host."""

    def under_notice(self, *moves, hosts=(FULL, FULL), **fields):
        fields = {"boots": BOOT, "notice": 8, "timing": Timing(delete=15), **fields}
        return self.play(*hosts, moves=moves, **fields)

    def test_a_delete_that_begins_while_two_boots_wait_spares_one_victim(self):
        fields = {"timing": Timing(delete=5, conductor=25, applier=6), "order": (0, 0, 1, 0, 0)}
        orders = self.play(FULL, FULL, boots=2 * BOOT, moves=((1, ("delete", 2)),), **fields)
        self.assertEqual((1, [None, None]), (orders.count("delete"), self.answers))

    def test_room_on_a_host_that_falls_silent_at_once_spares_a_victim(self):
        moves = (1, ("delete", 2)), (1, ("silence", 1))
        for boots, notice in ((2, 0), (1, 8)):
            fields = {"notice": notice, "timing": Timing(applier=6), "order": (0, 0, 1, 0, 0)}
            orders = self.play(FULL, FULL, boots=boots * BOOT, moves=moves, **fields)
            self.assertEqual(boots - 1, orders.count("delete"))

    def test_a_slow_departure_spares_a_victim_under_notice(self):
        timing = Timing(delete=15, shelve=15)
        for verb, flavor in itertools.product(("delete", "shelve"), ("ondemand.4", "numa.4")):
            orders = self.under_notice((5, (verb, 3)), timing=timing, boots=((0, flavor),))
            self.assertEqual((4 * [""], [None]), (orders, self.answers))

    def test_a_spot_boot_does_not_get_the_room_for_which_a_victim_was_spared(self):
        spot_boots = [(at, ("boot", "spot.4")) for at in range(19, 24)]
        self.assertEqual(4 * [""], self.under_notice((5, ("delete", 3)), *spot_boots))
        self.assertEqual("host-1", self.played.boots[0].host)

    def test_a_departure_that_frees_too_little_changes_nothing(self):
        hosts = FULL, ("spot.2", "spot.2", "ondemand.4")
        orders = self.under_notice((5, ("delete", 3)), hosts=hosts, timing=Timing(delete=5))
        self.assertEqual(("delete", [None]), (orders[0], self.answers))
        self.assertEqual([["host-0"]], self.nominated)

    def test_a_look_that_fails_is_made_again(self):
        for call in ("nova.database", "watcher.patch"):
            lost = ((call, 3 if call == "nova.database" else 1, BEFORE),)
            orders = self.under_notice((3, ("delete", 3)), disturbances=lost)
            self.assertEqual((4 * [""], [None]), (orders, self.answers))


class AuditTest(ProtocolTestCase):
    def test_missed_heartbeats_take_nobody(self):
        silence = tuple(("store.audit", nth, ("silence", 1 + nth)) for nth in (1, 2))
        self.assertEqual(
            4 * [""], self.play(FULL, FULL, (), (), percentage=50, disturbances=silence)
        )
        self.assertIn("that just went down", self.played.audit["status_message"])

    def test_an_applier_that_cannot_read_is_named_until_it_recovers(self):
        self.assertEqual(["", ""], self.play(FULL, percentage=50, blind_applier=True))
        self.assertIn("Nothing preempted: the applier skips", self.played.audit["status_message"])
        self.assertIn("keystone.check fails", applier_fault(self.records))

        once = (("keystone.check", 2, BEFORE),)
        self.assertEqual(["delete", ""], self.play(FULL, percentage=50, disturbances=once))
        self.assertTrue(self.records[0].inputs.fault)
        self.assertEqual(
            (None, None), (self.played.audit["status_message"], applier_fault(self.records))
        )

    def test_a_new_exclusion_turns_the_audit_to_another_server(self):
        patched = (("store.save", 1, ("exclude", 0)),)
        self.assertEqual(["", "delete"], self.play(FULL, percentage=50, disturbances=patched))

    def test_a_plan_that_is_cancelled_as_it_starts_takes_nobody(self):
        self.play(FULL, percentage=50, disturbances=(("store.running_actions", 1, ("cancel", 0)),))
        self.assertIn("the plan was cancelled", self.records[0].message)

    def test_an_action_that_was_cancelled_does_nothing_when_its_plan_runs_after_all(self):
        """Watcher's API reads a plan's state and then writes PENDING, even over a cancel."""
        launch = FakeWatcher.launch

        def overwriting(watcher, plan):
            plan["state"] = "PENDING"
            launch(watcher, plan)

        self.patch(FakeWatcher, "launch", overwriting)
        self.play(FULL, FULL, percentage=50, disturbances=(("store.save", 3, ("cancel", 0)),))
        self.assertIsNone(self.records[0].done_at)
        self.assertIn("cancelled before", self.records[0].message)

    def test_the_audit_outlives_each_failed_write(self):
        for call, nth in (("store.set_audit_message", 1), ("store.save", 1), ("store.save", 2)):
            for fault in (BEFORE, AFTER):
                orders = self.play(FULL, percentage=50, disturbances=((call, nth, fault),))
                self.assertEqual(["delete", ""], orders)

    def test_a_server_without_a_mapping_gives_way_to_another(self):
        unmapped = (("store.audit", 1, ("unmap", 0)),)
        self.assertEqual(["", "delete"], self.play(FULL, percentage=50, disturbances=unmapped))


class PauseTest(ProtocolTestCase):
    def test_wherever_it_falls_a_victim_is_either_spared_or_named_as_past_saving(self):
        outcomes = set()
        for call in ("store.note", "store.pause", "nova.order", "nova.set_metadata"):
            for nth, order in itertools.product(range(1, 9), ((0,), (1,), (1, 1, 0))):
                moment = ((call, nth, ("pause", 0)),)
                orders = self.play(FULL, percentage=50, notice=2, disturbances=moment, order=order)
                for stoppage in self.played.stoppages:
                    self.assertEqual(orders.count("delete"), len(stoppage.past_saving))
                    outcomes.add((len(stoppage.spared), len(stoppage.past_saving)))
        self.assertEqual({(0, 0), (1, 0), (0, 1)}, outcomes)

    def test_a_stalled_applier_loses_its_plan_and_the_command_withdraws_the_notice(self):
        stall = (("store.is_running", 3, ("delay", 60)),)
        fields = {"notice": 8, "moves": ((3, ("pause", 1)),), "disturbances": stall}
        self.play(FULL, boots=BOOT, **fields)
        (stoppage,) = self.played.stoppages
        self.assertEqual((1, 1), (len(stoppage.spared), len(stoppage.unconfirmed)))
        self.assertEqual([[], []], [guest.orders for guest in self.played.servers])

    def test_an_action_that_cannot_read_the_marker_does_nothing(self):
        for nth in range(2, 4):
            self.play(FULL, percentage=50, disturbances=(("store.pause", nth, BEFORE),))
            self.assertEqual(("SKIPPED", None), (self.records[0].state, self.records[0].done_at))

    def test_a_boot_fails_although_no_engine_answers(self):
        stall = (("store.audit", 1, ("delay", 60)),)
        self.play(FULL, boots=((1, "ondemand.4"),), moves=((0, ("pause", 0)),), disturbances=stall)
        self.assertIn("has paused preemption", self.answers[0])

    def test_resumption_goes_on(self):
        orders = self.play(SHELVED, percentage=50, resumes=True, moves=((9, ("pause", 0)),))
        self.assertEqual("shelve unshelve", orders[0])


class CleanupTest(ProtocolTestCase):
    def shut_down(self, *disturbances, **fields):
        fields = {"boots": BOOT, "shutdown": 20, "timing": Timing(stop=3), **fields}
        return self.play(FULL, disturbances=disturbances, **fields)

    def test_a_guest_is_stopped_and_then_deleted(self):
        self.assertEqual(["stop delete", ""], self.shut_down())

    def test_a_failure_after_the_stop_takes_no_second_guest(self):
        outcomes = {
            tuple(self.shut_down(("placement.allocations_of", nth, BEFORE))) for nth in range(1, 12)
        }
        self.assertEqual({("stop delete", ""), ("stop start stop delete", "")}, outcomes)

    def test_a_cancel_during_the_shutdown_starts_the_guest_again(self):
        self.assertEqual(["stop start", ""], self.shut_down(("nova.order", 1, ("cancel", 0))))

    def test_a_boot_that_ends_during_the_shutdown_starts_the_guest_again(self):
        self.assertEqual(["stop start", ""], self.shut_down(("nova.order", 1, ("delete", 2))))

    def test_a_guest_that_a_dead_applier_stopped_is_started_again(self):
        moves = (3, ("restart", "applier")), (3, ("restart", "scheduler-0"))
        self.assertEqual(["stop start", ""], self.shut_down(moves=moves))

    def test_an_order_that_never_arrived_leaves_the_history(self):
        lost = tuple(("nova.order", nth, BEFORE) for nth in (1, 2))
        orders = self.play(FULL, percentage=50, disturbances=lost)
        self.assertEqual(["", "delete"], orders)
        self.played.loop.sleep(121)
        self.played.cycle(self.played.audit)
        done = [bool(row.record.done_at) for row in self.played.watcher.actions.values()]
        self.assertEqual([False, True], done)

    def test_a_shelve_whose_answer_was_lost_is_finished_and_resumed(self):
        lost = (("nova.order", 1, AFTER),)
        orders = self.play(
            SHELVED, percentage=50, resumes=True, timing=Timing(offloads=False), disturbances=lost
        )
        self.assertEqual("shelve shelve_offload unshelve", orders[0])

    def test_a_hand_over_is_tried_until_it_works(self):
        failures = tuple(("glance.hand_over_snapshots", nth, BEFORE) for nth in range(1, 16))
        self.play(SHELVED, boots=BOOT, disturbances=failures)
        self.assertEqual(self.played.servers[0].project, self.played.servers[0].snapshot_owner)
