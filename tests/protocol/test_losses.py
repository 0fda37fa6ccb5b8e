"""Boots that meet the loss of a service, or each other."""

import dataclasses
import functools

import fixtures

from tests.protocol import scheduler
from tests.protocol.loop import START
from tests.protocol.scenario import Scenario
from tests.protocol.simulation import Simulation
from tests.protocol.test_faults import BEFORE, BOOT, FULL, ProtocolTestCase
from tests.protocol.world import Timing
from watcher_preemptible.readers.assembly import ReadSettings
from watcher_preemptible.records.activity import overdue_notices

ONE_TAKEN = ["delete", ""]
CUT = ("cut", "database")


class LossesTestCase(ProtocolTestCase):
    def play(self, *hosts, boots=BOOT, **fields):
        return super().play(*hosts, boots=boots, time_limit=120, **fields)

    def told(self):
        """Return each notification's kind and server's number."""
        sent = self.played.watcher.notifications
        return [f"{event.partition('.')[2]} {int(server, 16)}" for event, server, _at in sent]

    def deleted_after(self):
        return self.played.servers[0].orders[-1][1] - START


class LostServiceTest(LossesTestCase):
    def test_a_victim_under_notice_is_spared_once_its_boots_scheduler_has_died(self):
        orders = self.play(FULL, notice=30, moves=((2, ("restart", "scheduler-0")),))
        self.assertEqual((["", ""], ["notice 1", "notice_withdrawn 1"]), (orders, self.told()))

    def test_a_boot_asks_again_within_15_seconds_of_losing_its_engine(self):
        orders = self.play(FULL, disturbances=(("store.audit", 1, ("restart", "engine")),))
        self.assertEqual((ONE_TAKEN, [None]), (orders, self.answers))
        self.assertLess(self.deleted_after(), 15)

    def test_a_notice_keeps_its_deadline_through_the_loss_of_an_applier_or_a_database(self):
        for move in ("restart", "applier"), ("kill", "applier"), CUT:
            orders = self.play(FULL, notice=30, moves=((3, move),))
            self.assertEqual((ONE_TAKEN, [None]), (orders, self.answers), move)
            self.assertEqual(["notice 1", "preempted 1"], self.told(), move)
            self.assertLess(self.deleted_after(), 30 + 15, move)

    def test_a_notice_that_ends_while_the_database_is_away_leaves_no_plan_standing(self):
        orders = self.play(FULL, notice=8, moves=((3, CUT),))
        self.assertEqual((ONE_TAKEN, [None]), (orders, self.answers))
        self.assertEqual({"SUCCEEDED"}, {p["state"] for p in self.played.watcher.plans.values()})

    def test_a_boot_outlasts_a_database_that_is_away_before_its_plan(self):
        orders = self.play(FULL, boots=((1, "ondemand.4"),), moves=((0, CUT),))
        self.assertEqual((ONE_TAKEN, [None]), (orders, self.answers))

    def test_a_boot_gets_its_room_at_whichever_call_watcher_loses_its_database(self):
        # The simulation's own short timeouts would end a dropped plan in time by themselves.
        settings = ReadSettings(shelve_timeout=600)
        works = (
            {"hosts": (FULL,), "boots": ((0, "ondemand.8"),)},
            {"hosts": (FULL,), "boots": BOOT, "shutdown": 10},
            {"hosts": (("move.2", "ondemand.4"), ("ondemand.4", "move.2")), "boots": BOOT},
            {"hosts": (FULL,), "boots": ((1, "ondemand.4"),), "percentage": 50},
        )
        for work in works:
            scenario = Scenario(**work, time_limit=300)
            for name, count in Simulation(scenario, settings).play().calls.items():
                for nth in range(1, min(count, 6) + 1):
                    cut = dataclasses.replace(scenario, disturbances=((name, nth, CUT),))
                    played = Simulation(cut, settings).play()
                    outcome = list(played.scheduler.answers.values()), played.checker.violations
                    self.assertEqual(([None], []), outcome, cut)

    def test_a_plan_that_meets_an_outage_of_the_database_still_ends(self):
        self.play(FULL, timing=Timing(delete=5), moves=((1, CUT),))
        self.assertEqual(["SUCCEEDED"], [record.state for record in self.records])

    def test_an_audit_whose_answer_was_lost_takes_no_second_victim(self):
        for fault in BEFORE, ("fail", "after"):
            orders = self.play(FULL, FULL, notice=8, disturbances=(("watcher.post", 1, fault),))
            self.assertEqual((1, [None]), (orders.count("delete"), self.answers))

    def test_an_operators_cancel_fails_the_boot_whenever_it_comes(self):
        for at in 1, 9:
            fields = {"notice": 8, "timing": Timing(applier=6), "moves": ((at, ("cancel", 0)),)}
            self.assertEqual(["", ""], self.play(FULL, **fields))
            self.assertIn("was cancelled", self.answers[0])

    def test_the_fault_names_the_option_if_no_applier_has_a_worker_free(self):
        self.assertEqual(["", ""], self.play(FULL, timing=Timing(applier=200)))
        self.assertIn("[watcher_applier] workers", self.answers[0])

    def test_a_notice_is_overdue_until_it_is_withdrawn(self):
        overdue = []

        def arrange(world, *_servers):
            def look():
                records = [row.record for row in self.played.watcher.actions.values()]
                overdue.append([r.server_id for r in overdue_notices(records, world.loop.time)])

            for after in 30, 70:
                world.loop.spawn(look, after=after)
            self.look = look

        moves = (2, ("kill", "applier")), (2, ("restart", "scheduler-0"))
        self.play(FULL, notice=4, moves=moves, arrange=arrange)
        self.played.loop.sleep(100)
        self.look()
        self.assertEqual([[], [self.played.servers[0].id], []], overdue)


class RivalsTest(LossesTestCase):
    def test_waiters_claim_new_room_in_turn(self):
        boots, hosts = [(at, "ondemand.4") for at in range(4)], (("ondemand.8",), FULL, FULL)
        for order in (0,), (1,), (1, 2, 0):
            fields = {"notice": 30, "moves": ((9, ("delete", 0)),), "order": order}
            orders = self.play(*hosts, boots=boots, **fields)
            self.assertEqual((2, 4 * [None]), (orders.count("delete"), self.answers))
            self.assertEqual(2 * ["host-0"], [each.host for each in self.played.boots[:2]])

    def test_waiters_claim_in_turn_while_watcher_is_away(self):
        moves = (3, CUT), (9, ("delete", 2))
        for order in (0,), (1,), (1, 0):
            self.play(FULL, FULL, boots=2 * BOOT, notice=8, moves=moves, order=order)
            self.assertEqual({"host-0", "host-1"}, {each.host for each in self.played.boots})

    def test_room_that_an_owner_frees_during_its_notice_is_not_claimed_twice(self):
        boots, moves = 4 * ((0, "ondemand.2"),), ((3, ("delete", 0)),)
        self.play(FULL, FULL, boots=boots, notice=8, moves=moves, order=(2, 1, 0, 1, 0))
        self.assertEqual(4 * [None], self.answers)

    def test_a_boot_uses_the_room_of_a_cycle_whose_plan_it_has_had_time_to_see(self):
        hosts = ("shelve.4", "shelve.4"), ("spot.4!", "spot.2")
        boots, timing = ((1, "ondemand.4"),), Timing(applier=6)
        orders = self.play(*hosts, boots=boots, percentage=25, notice=8, timing=timing)
        self.assertEqual("host-0", self.played.boots[0].host)
        self.assertEqual("shelve", orders[0])

    def test_a_boot_whose_victim_is_spared_does_not_get_an_earlier_ones_room(self):
        def arrange(world, _first, second):
            world.loop.spawn(lambda: world.lock(second, "admin"), after=4)

        boots = (0, "ondemand.4"), (1, "ondemand.4")
        self.play(FULL, boots=boots, notice=8, timing=Timing(delete=5), arrange=arrange)
        self.assertEqual(["ACTIVE", "ERROR"], [each.status for each in self.played.boots])

    def test_a_short_notice_is_not_held_up_by_an_earlier_boots_long_one(self):
        def arrange(world, first, _second):
            specs = {**first.flavor.extra_specs, "lifecycle:preempt_notice": "100"}
            first.flavor = dataclasses.replace(first.flavor, name="spot.warned", extra_specs=specs)

        self.play(FULL, boots=((0, "ondemand.4"), (1, "ondemand.4")), arrange=arrange)
        first, second = (each.updated - START for each in self.played.boots)
        self.assertEqual((True, True), (first >= 100, second < 10))

    def test_a_standing_notice_passes_to_the_next_boot_with_its_deadline(self):
        boots, moves = ((0, "ondemand.4"), (11, "ondemand.4")), ((3, ("delete", 2)),)
        self.assertEqual(ONE_TAKEN, self.play(FULL, boots=boots, notice=30, moves=moves))
        self.assertEqual(
            (["notice 1", "preempted 1"], 31), (self.told(), self.deleted_after() // 1)
        )

    def test_it_passes_to_a_later_waiter_whose_own_notice_would_end_later(self):
        boots, moves = ((0, "ondemand.4"), (10, "ondemand.4")), ((15, ("delete", 2)),)
        self.play(FULL, ("ondemand.4", "ondemand.4"), boots=boots, notice=30, moves=moves)
        self.assertEqual(["notice 1", "notice 2", "notice_withdrawn 2", "preempted 1"], self.told())

    def test_an_audits_plan_on_other_hosts_has_no_effect_on_a_boots(self):
        hosts = ("filtered", "spot.4", "spot.4"), FULL
        self.play(*hosts, percentage=25, notice=8, timing=Timing(applier=1))
        self.assertEqual(([["host-1"]], [None]), (self.nominated, self.answers))

    def test_a_restarted_scheduler_learns_of_the_nominations_before_it_serves_a_boot(self):
        boots, moves = ((0, "ondemand.4"), (1, "ondemand.4")), ((1, ("restart", "scheduler-1")),)
        for order in (0,), (2, 0, 2, 0, 1):
            self.play(FULL, FULL, boots=boots, moves=moves, order=order)
            first, second = self.played.boots
            self.assertLess(first.updated, second.updated)

    def test_room_elsewhere_spares_the_rest_of_a_set_that_has_lost_a_victim_to_its_owner(self):
        hosts = ("spot.2", "spot.2", "ondemand.4"), ("ondemand.8",)
        moves = (3, ("delete", 0)), (12, ("delete", 3))
        self.assertEqual(4 * [""], self.play(*hosts, notice=30, moves=moves))
        self.assertEqual([None], self.answers)

    def test_no_withdrawal_follows_the_notice_of_a_cycle_that_warns_the_same_server(self):
        hosts = FULL, FULL, ("shelve.4", "shelve.4")
        self.play(*hosts, percentage=25, notice=20, order=(0, 0, 0, 0, 2))
        told = [each for each in self.told() if each.endswith(" 1")]
        self.assertEqual(["notice 1", "notice 1", "preempted 1"], told)


class OnePathTest(LossesTestCase):
    def test_a_numa_boot_moves_a_server_rather_than_preempt_one(self):
        hosts = ("spot.2", "move.2"), ("ondemand.2", "ondemand.4")
        orders = self.play(*hosts, boots=((0, "numa.4"),))
        self.assertEqual((["", "live_migrate", "", ""], [None]), (orders, self.answers))

    def test_nobody_goes_for_a_request_that_cannot_be_checked(self):
        unchecked = functools.partial(scheduler.Constraints, can_be_checked=False)
        self.useFixture(fixtures.MockPatchObject(scheduler, "Constraints", unchecked))
        # The checker knows of no such request, and excuses a failure only while something is slow.
        self.assertEqual(["", ""], self.play(FULL, timing=Timing(delete=5)))
        self.assertIn("same_subtree", self.answers[0])

    def test_no_server_is_moved_to_a_host_that_the_filters_refuse(self):
        source, gap = ("move.4", "ondemand.4"), ("ondemand.4", "filtered")
        self.assertEqual("delete", self.play(source, gap)[0])
        self.play(
            ("move.2", "ondemand.4"), ("filtered", "ondemand.4", "ondemand.2"), 3 * ("ondemand.2",)
        )
        self.assertEqual("host-2", self.played.servers[0].host)
