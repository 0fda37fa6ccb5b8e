"""A minute of the soak, and proof that it can fail."""

from tests.functional import base
from tests.soak import scenario
from tests.soak.soak import soak
from tests.soak.tenants import Tenants


@base.needs_full
class SoakTest(base.SandboxTestCase):
    options = scenario.OPTIONS

    def test_no_wrong_victim_while_tenants_churn_and_services_break(self):
        report = soak(self.sandbox, seconds=60, seed=2)
        self.assertEqual([], report.violations)
        self.assertNotEqual({}, report.figures["faults"])
        for deed in ("deleted", "shelved", "resumed", "notices"):
            self.assertGreater(report.figures["nova"][deed], 0, deed)

    def test_it_fails_without_the_guard_that_honours_a_flavors_policy(self):
        report = soak(self.sandbox, seconds=240, seed=2, without="policy")
        self.assertIn("its policy was shelve", "\n".join(report.violations))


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
