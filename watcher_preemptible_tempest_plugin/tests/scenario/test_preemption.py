"""One class, since Tempest runs classes side by side and these share a host."""

from tempest.common import waiters
from tempest.lib import decorators

from watcher_preemptible_tempest_plugin.tests.scenario import base


class TestPreemption(base.PreemptionScenarioTest):
    @decorators.idempotent_id("51db1148-57f0-41ca-a55a-7dbe6653a492")
    def test_delete(self):
        on_demand = self.boot(self.create_flavor())
        spot = self.boot(self.create_flavor(base.SPOT))

        self.preempt({spot: "preempt_delete"}, cpu_free_percentage=100)

        self.assertDeleted(spot)
        self.assertActive(on_demand)

    @decorators.idempotent_id("57c4c286-df0d-423e-9458-cde9e66138d9")
    def test_shelve(self):
        if not base.CONF.compute_feature_enabled.shelve:
            self.skipTest("Shelving is not available")
        spot = self.boot(self.create_flavor({**base.SPOT, "lifecycle:preempt_policy": "shelve"}))

        self.preempt({spot: "preempt_shelve"}, cpu_free_percentage=100)

        self.assertShelved(spot)
        self.servers.unshelve_server(spot)
        waiters.wait_for_server_status(self.servers, spot, "ACTIVE")

    @decorators.idempotent_id("72c78109-14c7-469d-a7d4-718c6d572e5e")
    def test_scope(self):
        flavor = self.create_flavor(base.SPOT)
        elsewhere = [self.boot(flavor, host) for host in self.other_hosts[:1]]
        excluded, inside = self.boot(flavor), self.boot(flavor)

        self.preempt({inside: "preempt_delete"}, exclude=[excluded], cpu_free_percentage=100)

        self.assertDeleted(inside)
        self.assertActive(excluded, *elsewhere)

    @decorators.idempotent_id("9417520a-f881-467f-bf78-9436e38ac649")
    def test_request(self):
        spot, on_demand = self.create_flavor(base.SPOT), self.create_flavor()
        # Nova keeps whole seconds, and a boot on a fake hypervisor can take less.
        servers = [self.servers.show_server(self.boot(spot))["server"] for _ in range(2)]
        older, younger = (s["id"] for s in sorted(servers, key=lambda s: (s["created"], s["id"])))
        wanted = self.room_for(on_demand) + 1

        self.preempt(
            {older: "preempt_delete"}, request_flavor=on_demand["name"], request_count=wanted
        )

        self.assertDeleted(older)
        self.assertActive(younger)
        self.assertEqual(wanted, self.room_for(on_demand))
