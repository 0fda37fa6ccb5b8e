"""A few hundred schedules, and proof that the simulation can fail."""

import dataclasses

import fixtures
import testtools

from tests.protocol.simulation import explore
from tests.protocol.watcher import SETTINGS, FakeStore
from watcher_preemptible.engine import candidates
from watcher_preemptible.engine.moving.destinations import Destinations
from watcher_preemptible.readers import queue
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.scheduler.waiting.asking import Inquiry
from watcher_preemptible.workflow import cleanup


class SimulationTest(testtools.TestCase):
    def test_the_invariants_hold_in_schedules_that_do_everything(self):
        tally = explore(400)
        self.assertEqual(400, tally["schedules"])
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
    def assertFinds(self, violation, **options):
        # It ends at the first violation, mostly within a few hundred schedules.
        error = self.assertRaises(
            AssertionError, explore, 3000, shrink=False, words=violation, **options
        )
        self.assertIn(violation, str(error))

    def test_it_finds_a_slow_shelve_that_does_not_count(self):
        def departure(instance, cloud, parameters, real=candidates._departure):
            reason, expiry = real(instance, cloud, parameters), parameters.request_expires_at
            slow = instance.task_state and expiry and 2 * cloud.taken_at - instance.updated > expiry
            return candidates.Reason.LEAVING_LATE if reason and slow else reason

        self.useFixture(fixtures.MockPatchObject(candidates, "_departure", departure))
        self.assertFinds("needless victim")

    def test_it_finds_victims_of_missed_heartbeats(self):
        self.assertFinds(
            "needless victim", settings=dataclasses.replace(SETTINGS, host_grace_period=0)
        )

    def test_it_finds_a_claim_that_is_taken_for_a_shortage(self):
        def by_task_alone(server, providers, up):
            return server.task_state == "scheduling"

        self.useFixture(fixtures.MockPatchObject(queue, "is_waiting", by_task_alone))
        self.assertFinds("needless victim")

    def test_it_finds_a_boot_that_misses_room_elsewhere(self):
        self.useFixture(fixtures.MockPatchObject(Inquiry, "follow_departures", return_value=False))
        self.assertFinds("needless victim")

    def test_it_finds_a_boot_that_ignores_the_pools(self):
        def only_the_widest(store, now, real=FakeStore.pools):
            return [each for each in real(store, now) if each.name == "cloud"]

        self.useFixture(fixtures.MockPatchObject(FakeStore, "pools", only_the_widest))
        self.assertFinds("wrong victim")

    def test_it_finds_a_plan_that_ignores_the_pause(self):
        self.useFixture(fixtures.MockPatchObject(FakeStore, "pause", return_value=None))
        self.assertFinds("pause")

    def test_it_finds_a_plan_that_outlives_its_audit(self):
        self.useFixture(fixtures.MockPatchObject(AuditRecord, "called_off", ""))
        self.assertFinds("its audit was called off")

    def test_it_finds_a_move_out_of_a_pool(self):
        self.useFixture(fixtures.MockPatchObject(Destinations, "_realm", return_value=None))
        self.assertFinds("it leaves its pool")

    def test_it_finds_a_guest_that_stays_off(self):
        def restore(context, record, server, real=cleanup._restore):
            inputs = dataclasses.replace(record.inputs, stopped_at=None)
            return real(context, dataclasses.replace(record, inputs=inputs), server)

        self.useFixture(fixtures.MockPatchObject(cleanup, "_restore", restore))
        self.assertFinds("a stopped guest is left")
