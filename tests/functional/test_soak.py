"""A minute of the soak, and proof that it can fail."""

from tests.functional import base
from tests.functional.scheduling import SchedulingTestCase
from tests.soak import boots, scenario
from tests.soak.soak import soak
from tests.soak.tenants import Tenants
from tests.soak.vain import Meddling, judge_requests


@base.only_with_all
@base.needs_full
class SoakTest(base.SandboxTestCase):
    options = scenario.OPTIONS

    def test_no_wrong_victim_while_tenants_churn_and_services_break(self):
        report = soak(self.sandbox, seconds=60, seed=2)
        self.assertEqual([], report.violations)
        self.assertNotEqual({}, report.figures["faults"])
        self.assertNotEqual({}, report.figures["operator"])
        self.assertGreater(report.figures["moves"]["finished"], 1)
        for deed in ("deleted", "shelved", "resumed", "notices", "evictions held to a promise"):
            self.assertGreater(report.figures["nova"][deed], 0, deed)

    def test_it_fails_without_the_guard_that_honours_a_flavors_policy(self):
        report = soak(self.sandbox, seconds=0, seed=2, without="policy")
        self.assertIn("its policy was shelve", "\n".join(report.violations))


@base.only_with_all
@base.needs_full
class BootSoakTest(base.SandboxTestCase):
    options, scheduler = boots.OPTIONS, "preemptible"

    def test_a_wave_is_served_though_it_loses_a_service(self):
        report = boots.soak_boots(self.sandbox, boots=1, seed=1)
        self.assertEqual(([], {"served": 10}), (report.violations, report.figures["boots"]))

    def test_it_finds_failed_boots_and_an_overcommitted_host(self):
        self.cloud.boot("ondemand.large", "compute-1")
        self.cloud.databases.run("placement", "UPDATE allocations SET used = 9 WHERE used = 4")
        self.assertEqual(1, len(self.cloud.databases.run("placement", boots.OVERCOMMITTED)))

        self.cloud.openstack("preemptible", "pause")
        report = boots.soak_boots(self.sandbox, boots=1, seed=1)
        self.assertIn("has paused preemption", report.violations[0])


@base.only_with_all
class FailedBootTest(SchedulingTestCase):
    def test_the_checker_finds_its_victim_and_passes_that_of_a_served_boot(self):
        first, second = self.fill("compute-1")
        self.cloud.boot("ondemand.large")
        self.cloud.set_faults(spawn_fails=True)
        self.fault(failed := self.cloud.boot("ondemand.large", wait=False))
        self.wait_for_plans_to_end()
        self.assertDeleted(first, second)
        self.cloud.users["alice"].nova.delete(f"/servers/{failed}")
        self.cloud.wait_for_status(failed, "DELETED")

        violations, victims = judge_requests(self.cloud, Meddling())

        blame = f"delete of server {second}: it went in vain, for server {failed}"
        self.assertEqual(([blame], {"request served": 1, "in vain": 1}), (violations, victims))


@base.only_with_all
class ClearingUpTest(base.SandboxTestCase):
    def test_owners_clear_away_servers_that_are_stuck_without_a_task(self):
        unmapped, resized, building, sound = self.cloud.boot_many(4, "spot.small")
        self.cloud.act(resized, "resize", {"flavorRef": self.cloud.flavor_id("spot.large")})
        self.cloud.wait_for_status(resized, "VERIFY_RESIZE")
        self.cloud.act(resized, "lock")
        statement = "UPDATE instances SET vm_state = 'building' WHERE uuid = :id"
        for server in (building, unmapped):
            self.cloud.databases.in_cells(statement, id=server)
        statement = "UPDATE instance_mappings SET cell_id = NULL WHERE instance_uuid = :id"
        self.cloud.databases.run("nova_api", statement, id=unmapped)
        tenants = Tenants(self.cloud, random=None)

        def only_the_sound_one_is_left():
            left = [server["id"] for server in tenants.look()]
            tenants.clear_up(patience=2)
            return left == [sound]

        self.wait_for(only_the_sound_one_is_left, timeout=60)
