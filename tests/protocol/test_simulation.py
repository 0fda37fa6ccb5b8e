"""A few hundred schedules, and proof that the simulation can fail."""

import dataclasses

import fixtures
import testtools

from tests.functional.base import only_with_all
from tests.protocol.scenario import Scenario
from tests.protocol.simulation import Simulation, explore
from tests.protocol.test_faults import BOOT, FULL, SHELVED
from tests.protocol.watcher import SETTINGS, FakeStore
from tests.protocol.world import Timing
from tests.sampling import cases, is_quick
from watcher_preemptible.engine import candidates
from watcher_preemptible.engine.moving.destinations import Destinations
from watcher_preemptible.readers import queue
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.scheduler.waiting.asking import Inquiry
from watcher_preemptible.workflow import cleanup

MIXED = ("spot.2", "shelve.2", "ondemand.4")


class SimulationTest(testtools.TestCase):
    def test_the_invariants_hold_in_schedules_that_do_everything(self):
        tally = explore(cases(400))
        self.assertEqual(cases(400), tally["schedules"])
        if is_quick():
            return  # So few need not do everything.
        for order in (
            "delete",
            "shelve",
            "shelve_offload",
            "unshelve",
            "stop",
            "start",
            "live_migrate",
        ):
            self.assertGreater(tally[order], 0, order)


class WithoutAFixTest(testtools.TestCase):
    """Each test takes one safeguard out of the product, and gives a schedule that needs it."""

    def assertFinds(self, violation, *hosts, settings=SETTINGS, **fields):
        played = Simulation(Scenario(hosts, **fields), settings).play()
        self.assertIn(violation, "\n".join(played.checker.violations))

    def test_it_finds_a_slow_shelve_that_does_not_count(self):
        def departure(instance, cloud, parameters, real=candidates._departure):
            reason, expiry = real(instance, cloud, parameters), parameters.request_expires_at
            slow = instance.task_state and expiry and 2 * cloud.taken_at - instance.updated > expiry
            return candidates.Reason.LEAVING_LATE if reason and slow else reason

        self.useFixture(fixtures.MockPatchObject(candidates, "_departure", departure))
        boots = (0, "ondemand.4"), (32, "ondemand.4")
        self.assertFinds("needless victim", SHELVED, boots=boots, timing=Timing(shelve=70))

    def test_it_finds_victims_of_missed_heartbeats(self):
        self.assertFinds(
            "needless victim",
            MIXED,
            (),
            boots=((32, "ondemand.4"),),
            moves=((9, ("silence", 1)),),
            settings=dataclasses.replace(SETTINGS, host_grace_period=0),
        )

    def test_it_finds_a_claim_that_is_taken_for_a_shortage(self):
        def by_task_alone(server, providers, up):
            return server.task_state == "scheduling"

        self.useFixture(fixtures.MockPatchObject(queue, "is_waiting", by_task_alone))
        self.assertFinds(
            "needless victim",
            *(SHELVED, ("ondemand.8",), ("spot.4!", "spot.2")),
            boots=BOOT,
            timing=Timing(conductor=25, applier=6, closing=20),
            moves=((9, ("delete", 3)),),
            disturbances=(("keystone.check", 1, ("fail", "before")),),
        )

    def test_it_finds_a_boot_that_misses_room_elsewhere(self):
        self.useFixture(fixtures.MockPatchObject(Inquiry, "follow_departures", return_value=False))
        fields = {"notice": 8, "timing": Timing(delete=15), "moves": ((1, ("delete", 3)),)}
        self.assertFinds("needless victim", FULL, FULL, boots=BOOT, **fields)

    def test_it_finds_a_boot_that_ignores_the_pools(self):
        def only_the_widest(store, now, real=FakeStore.pools):
            return [each for each in real(store, now) if each.name == "cloud"]

        self.useFixture(fixtures.MockPatchObject(FakeStore, "pools", only_the_widest))
        self.assertFinds("wrong victim", FULL, boots=BOOT, rack="shelves")

    def test_it_finds_a_plan_that_ignores_the_pause(self):
        self.useFixture(fixtures.MockPatchObject(FakeStore, "pause", return_value=None))
        self.assertFinds("pause", MIXED, boots=BOOT, moves=((0, ("pause", 0)),))

    def test_it_finds_a_plan_that_outlives_its_audit(self):
        self.useFixture(fixtures.MockPatchObject(AuditRecord, "called_off", ""))
        fields = {"timing": Timing(applier=6), "moves": ((1, ("set_audit", "CANCELLED")),)}
        self.assertFinds("its audit was called off", FULL, percentage=25, rack="shelves", **fields)

    def test_it_finds_a_move_out_of_a_pool(self):
        self.useFixture(fixtures.MockPatchObject(Destinations, "_realm", return_value=None))
        hosts = ("move.2", "ondemand.4"), ("ondemand.4", "move.2")
        self.assertFinds("it leaves its pool", *hosts, boots=BOOT, rack="shelves")

    def test_it_finds_a_guest_that_stays_off(self):
        def restore(context, record, server, real=cleanup._restore):
            inputs = dataclasses.replace(record.inputs, stopped_at=None)
            return real(context, dataclasses.replace(record, inputs=inputs), server)

        self.useFixture(fixtures.MockPatchObject(cleanup, "_restore", restore))
        fields = {"percentage": 25, "shutdown": 20, "moves": ((1, ("silence", 2)),)}
        self.assertFinds("a stopped guest is left", FULL, **fields)


@only_with_all
class ExploringWithoutAFixTest(WithoutAFixTest):
    """The drawn schedules find each of those faults too, without the hint."""

    def assertFinds(self, violation, *_hosts, settings=SETTINGS, **_fields):
        # It ends at the first violation, mostly within a few thousand schedules.
        error = self.assertRaises(
            AssertionError, explore, 20_000, shrink=False, words=violation, settings=settings
        )
        self.assertIn(violation, str(error))
