"""A boot that is making room, on a cloud with two of each service, loses one of them."""

import time

from tests.functional import base
from tests.functional.database_line import DatabaseLine
from tests.functional.pooled import NOTICE_KEY, PooledTestCase
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.records.boot_plan import LEASE_SECONDS


@base.only_with_all
@base.needs_full
class LostServiceTestCase(PooledTestCase):
    def boot_for_room(self, notice):
        """Fill a host, and return a boot that needs room, its victim, and the other server."""
        victim, other = self.fill("compute-1")
        self.watcher.create_pool(notice_seconds=notice)
        return self.cloud.boot("ondemand.large", wait=False), victim, other

    def deadline_of(self, victim):
        """Wait for its notice, and return when that ends."""
        return to_seconds(
            self.wait_for(lambda: self.cloud.server(victim)["metadata"].get(NOTICE_KEY))
        )

    def assertServed(self, boot, victim, other, not_before=0):
        self.cloud.wait_for_status(boot, "ACTIVE")
        self.assertDeleted(victim)
        self.assertUntouched(other)
        (went,) = self.wait_for(lambda: self.cloud.notifications("preemptible.preempted"))
        self.assertGreaterEqual(to_seconds(went["payload"]["done_at"]), not_before)


class LostSchedulerTest(LostServiceTestCase):
    def test_its_victim_is_spared(self):
        _boot, victim, other = self.boot_for_room(notice=LEASE_SECONDS + 10)
        deadline = self.deadline_of(victim)

        self.sandbox.kill("nova-scheduler", "nova-scheduler-2")

        self.wait_for_plans_to_end()
        time.sleep(max(0, deadline + 2 - time.time()))
        self.assertUntouched(victim, other)
        self.assertEqual([], self.under_notice([victim]))


class LostEngineTest(LostServiceTestCase):
    def test_the_boot_asks_again_and_its_first_audit_takes_nobody_more(self):
        victim, other = self.fill("compute-1")
        self.watcher.create_pool()
        # The broker hands it the audit all the same, and takes that back only once it has died.
        self.sandbox.stall("watcher-decision-engine")
        boot = self.cloud.boot("ondemand.large", wait=False)

        self.wait_for(lambda: len(self.audits()) == 2, "a second audit")
        self.sandbox.start("watcher-decision-engine-2")
        self.sandbox.kill("watcher-decision-engine")

        self.assertServed(boot, victim, other)
        self.wait_for_plans_to_end()
        self.assertUntouched(other)


class LostApplierTest(LostServiceTestCase):
    def test_the_other_applier_takes_the_notice_over(self):
        boot, victim, other = self.boot_for_room(notice=20)
        deadline = self.deadline_of(victim)

        self.sandbox.kill("watcher-applier")
        self.sandbox.start("watcher-applier-2")

        self.assertServed(boot, victim, other, not_before=deadline)
        self.assertEqual(1, len(self.cloud.notifications("preemptible.notice")))

    def test_a_restarted_one_serves_the_boot(self):
        boot, victim, other = self.boot_for_room(notice=20)
        deadline = self.deadline_of(victim)

        self.sandbox.restart("watcher-applier")

        self.assertServed(boot, victim, other, not_before=deadline)

    def test_the_doctor_names_a_notice_that_nobody_has_ended(self):
        _boot, victim, other = self.boot_for_room(notice=5)
        self.deadline_of(victim)

        self.sandbox.kill("watcher-applier", "nova-scheduler", "nova-scheduler-2")

        overdue = f"the notice of server {victim} is overdue"
        self.wait_for(
            lambda: overdue in self.cloud.openstack("preemptible", "doctor", check=False).stdout
        )
        self.assertUntouched(victim, other)


class LostDatabaseTest(LostServiceTestCase):
    def setUp(self):
        super().setUp()
        self.line = self.useFixture(DatabaseLine(self.sandbox))

    def test_during_a_notice(self):
        boot, victim, other = self.boot_for_room(notice=8)
        deadline = self.deadline_of(victim)

        with self.line.cut():
            time.sleep(15)

        self.assertServed(boot, victim, other, not_before=deadline)
        self.wait_for_plans_to_end()

    def test_before_the_plan(self):
        victim, other = self.fill("compute-1")
        self.watcher.create_pool()

        with self.line.cut():
            boot = self.cloud.boot("ondemand.large", wait=False)
            time.sleep(15)

        self.assertServed(boot, victim, other)
