"""Moves in the simulation, one fate at a time."""

import dataclasses
import types

import testtools

from tests.protocol.loop import START
from tests.protocol.scenario import Scenario
from tests.protocol.simulation import Simulation
from tests.protocol.watcher import SETTINGS
from tests.protocol.world import US, LiveMigration, Timing
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.ops.exporter import preemptions
from watcher_preemptible.ops.exporter.families import PREFIX
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.records.runner import AuditRunner
from watcher_preemptible.workflow import move
from watcher_preemptible.workflow.move import Migrate
from watcher_preemptible.workflow.request import Spared

GAPS = (("move.2", "ondemand.4"), ("ondemand.4", "spot.2"))
BOOT = ((0, "ondemand.4"),)


class MovesTest(testtools.TestCase):
    def play(self, hosts=GAPS, boots=BOOT, settings=SETTINGS, **fields):
        simulation = Simulation(Scenario(hosts, boots=boots, **fields), settings).play()
        self.assertEqual([], simulation.checker.violations)
        return simulation

    def orders(self, simulation):
        return [[verb for verb, _at, by in g.orders if by == US] for g in simulation.servers]

    def assertServed(self, simulation):
        self.assertEqual({"ACTIVE"}, {guest.status for guest in simulation.boots})

    def test_a_move_makes_room_and_nobody_is_warned(self):
        simulation = self.play(notice=8)
        self.assertServed(simulation)
        self.assertEqual([["live_migrate"], [], [], []], self.orders(simulation))
        self.assertEqual(["preemptible.moved"], [n[0] for n in simulation.watcher.notifications])

    def test_after_a_refusal_or_an_abort_the_boot_gets_its_room_by_preemption(self):
        for fate in ("refused", "hangs"):
            simulation = self.play(move_fates=(fate,))
            self.assertServed(simulation)
            self.assertEqual([["live_migrate", "delete"], [], [], []], self.orders(simulation))

    def test_after_a_refusal_another_server_is_moved(self):
        simulation = self.play((GAPS[0], ("ondemand.4", "move.2")), move_fates=("refused",))
        self.assertServed(simulation)
        self.assertEqual([["live_migrate"], [], [], ["live_migrate"]], self.orders(simulation))

    def test_a_move_that_is_half_done_is_not_answered_with_a_delete(self):
        for fate in ("sticks", "loses its source"):
            hosts = (*GAPS, ("ondemand.4", "spot.4"))
            simulation = self.play(hosts, move_fates=(fate,))
            self.assertServed(simulation)
            self.assertEqual(
                [["live_migrate"], [], [], [], [], ["delete"]], self.orders(simulation)
            )

    def test_nor_is_one_whose_migration_outlives_its_task(self):
        simulation = Simulation(Scenario((GAPS[0], ("ondemand.4", "spot.4")), boots=BOOT))
        stale = LiveMigration("stale", simulation.servers[0], status="running")
        simulation.world.migrations.append(stale)
        self.assertServed(simulation.play())
        self.assertEqual([[], [], [], ["delete"]], self.orders(simulation))

    def test_victims_go_only_once_the_moves_have_worked(self):
        hosts, boots = (("move.4", "spot.4"), ("ondemand.4",)), ((0, "ondemand.8"),)
        self.assertEqual([["live_migrate"], ["delete"], []], self.orders(self.play(hosts, boots)))
        stuck = self.play(hosts, boots, move_fates=("sticks",))
        self.assertEqual([["live_migrate"], [], []], self.orders(stuck))

    def test_a_move_that_is_skipped_after_verification_spares_the_victims(self):
        hosts, boots = (("move.4", "spot.4"), ("ondemand.4",)), ((0, "ondemand.8"),)
        simulation = Simulation(Scenario(hosts, boots=boots))
        self.patch(move, "movers_among", lambda *_: [])
        simulation.play()
        self.assertEqual([], simulation.checker.violations)
        self.assertEqual([[], [], []], self.orders(simulation))

    def test_two_boots_do_not_count_on_one_gap(self):
        hosts = (("move.4", "ondemand.4"), ("move.2", "ondemand.4"), ("ondemand.4", "spot.2"))
        simulation = self.play(hosts, BOOT * 2)
        self.assertServed(simulation)
        self.assertEqual(
            ["delete", "live_migrate"],
            sorted(verb for each in self.orders(simulation) for verb in each),
        )

    def test_the_pause_stops_a_move_that_has_not_begun(self):
        simulation = self.play(timing=Timing(applier=6), moves=((1, ("pause", 0)),))
        self.assertEqual([[], [], [], []], self.orders(simulation))

    def test_the_exporter_counts_each_move_once_and_no_preemption(self):
        simulation = self.play((GAPS[0], ("ondemand.4", "move.2")), move_fates=("refused",))
        self.patch(preemptions, "time", types.SimpleNamespace(time=lambda: START))
        counter = preemptions.PreemptionCounter(simulation.watcher.reader.records)
        for _ in range(2):
            samples = [each for metric in counter.read() for each in metric.samples]
            self.assertEqual(
                [("moves_total", "request", outcome, 1) for outcome in ("moved", "failed")],
                [
                    (s.name.removeprefix(PREFIX), *s.labels.values(), s.value)
                    for s in samples
                    if s.value
                ],
            )

    def drain(self, simulation):
        audits, loop = AuditRunner(simulation.watcher.clients, Initiator.DRAIN), simulation.loop
        audits.create("drain", {"drain_hosts": ["host-0"]})
        audits.start(plan := loop.wait_until(audits.outcome).plan_id)
        return loop.wait_until(lambda: audits.state_at_end(plan))

    def test_a_host_has_only_so_many_moves_at_once(self):
        for most in (1, 3):
            settings = dataclasses.replace(SETTINGS, max_moves_per_host=most)
            simulation = Simulation(Scenario((("move.2",) * 4, (), ())), settings)
            world, running = simulation.world, []
            world.on_order = lambda *_, w=world, r=running: r.append(
                1 + sum(guest.task == "migrating" for guest in w.guests.values())
            )
            self.assertEqual("SUCCEEDED", self.drain(simulation))
            self.assertEqual((4, most), (len(running), max(running)))

    def test_a_copy_that_keeps_failing_is_not_tried_on_every_host(self):
        simulation = Simulation(Scenario((("move.2",), (), (), (), ()), move_fates=("fails",)))
        simulation.world.on_order = lambda *_: None
        self.assertEqual(["FAILED"] * 3 + ["SUCCEEDED"], [self.drain(simulation) for _ in range(4)])
        self.assertEqual([["live_migrate"] * 3 + ["delete"]], self.orders(simulation))

    def test_one_written_by_hand_is_safe_to_run_twice_and_moves_no_other_flavor(self):
        simulation = Simulation(Scenario(GAPS))
        simulation.world.on_order = lambda *_: None
        mover, on_demand, _, spot = simulation.servers

        def step(guest, host):
            inputs = ActionInputs(guest.id, destination=host)
            return Migrate(simulation.watcher.applier, inputs)

        (first := step(mover, "host-1")).prepare()
        first.run()
        for guest, host in ((mover, "host-1"), (on_demand, "host-1"), (spot, "host-0")):
            self.assertRaises(Spared, step(guest, host).prepare)
        self.assertEqual([["live_migrate"], [], [], []], self.orders(simulation))
