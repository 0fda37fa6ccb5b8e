"""Servers, audits and plans that touch nothing else in the cloud."""

from tempest import config
from tempest.common import waiters
from tempest.lib.common import api_microversion_fixture
from tempest.lib.common.utils import data_utils, test_utils
from watcher_tempest_plugin.tests.api.admin import base

CONF = config.CONF
# A flavor's own terms win over those of any pool that the cloud has.
SPOT = {
    "lifecycle:preemptable": "true",
    "lifecycle:min_age": "0",
    "lifecycle:preempt_notice": "0",
    "lifecycle:preempt_policy": "delete",
}
_EVERY_LEAP_DAY = "0 0 29 2 *"


class PreemptionScenarioTest(base.BaseInfraOptimTest):
    """``hosts`` are the usable hosts. Audits see the first, and only the test's own servers."""

    @classmethod
    def skip_checks(cls):
        super().skip_checks()
        if not CONF.service_available.watcher_preemptible:
            raise cls.skipException("watcher-preemptible is not available")

    def setUp(self):
        super().setUp()
        # From 2.74, a new server can name its host.
        self.useFixture(
            api_microversion_fixture.APIMicroversionFixture(compute_microversion="2.74")
        )
        self.servers = self.mgr.servers_client
        self.hosts = {
            hypervisor["service"]["host"]: hypervisor["id"]
            for hypervisor in self.mgr.hypervisor_client.list_hypervisors(detail=True)[
                "hypervisors"
            ]
            if (hypervisor["state"], hypervisor["status"]) == ("up", "enabled")
        }
        self.host, *self.other_hosts = sorted(self.hosts)
        self.aggregate = self._create_aggregate()
        present = self.servers.list_servers(all_tenants=True, host=self.host)["servers"]
        self._strangers = [server["id"] for server in present]
        self._create_pool()

    def create_flavor(self, extra_specs=None):
        """Return a flavor of the size of ``[compute] flavor_ref``."""
        flavors = self.mgr.flavors_client
        model = flavors.show_flavor(CONF.compute.flavor_ref)["flavor"]
        size = {key: model[key] for key in ("vcpus", "ram", "disk")}
        flavor = flavors.create_flavor(name=self._name(), **size)["flavor"]
        self.addCleanup(flavors.delete_flavor, flavor["id"])
        if extra_specs:
            flavors.set_flavor_extra_spec(flavor["id"], **extra_specs)
        return flavor

    def boot(self, flavor, host=None):
        server_id = self.servers.create_server(
            name=self._name(),
            flavorRef=flavor["id"],
            imageRef=CONF.compute.image_ref,
            networks="none",
            host=host or self.host,
        )["server"]["id"]
        self.addCleanup(waiters.wait_for_server_termination, self.servers, server_id)
        self.addCleanup(
            test_utils.call_and_ignore_notfound_exc, self.servers.delete_server, server_id
        )
        waiters.wait_for_server_status(self.servers, server_id, "ACTIVE")
        return server_id

    def preempt(self, expected, exclude=(), **parameters):
        """Run an audit, and its plan only if that has exactly the expected action for each id."""
        template = self._create_template(exclude)
        self.wait_for_all_action_plans_to_finish()
        plan = self.create_action_plan(template["uuid"], parameters=parameters)
        self.assertIsNotNone(plan, "The audit made no plan")
        planned = {
            action["input_parameters"]["resource_id"]: action["action_type"]
            for action in self._actions(plan)
        }
        self.assertEqual(expected, planned)
        self.start_action_plan(plan["uuid"])
        self.assertEqual({"SUCCEEDED"}, {action["state"] for action in self._actions(plan)})

    def room_for(self, flavor):
        """Return how many more servers of a flavor fit on the host, by Placement's figures."""
        providers, provider = self.mgr.resource_providers_client, self.hosts[self.host]
        stock = providers.list_resource_provider_inventories(provider)["inventories"]
        used = providers.list_resource_provider_usages(provider)["usages"]
        needs = {"VCPU": flavor["vcpus"], "MEMORY_MB": flavor["ram"], "DISK_GB": flavor["disk"]}
        return min(
            (int((has["total"] - has["reserved"]) * has["allocation_ratio"]) - used[name])
            // needs[name]
            for name, has in stock.items()
            if needs.get(name)
        )

    def assertDeleted(self, server_id):
        self.assertEqual({}, self._allocations(server_id))
        waiters.wait_for_server_termination(self.servers, server_id)

    def assertShelved(self, server_id):
        self.assertEqual({}, self._allocations(server_id))
        waiters.wait_for_server_status(self.servers, server_id, "SHELVED_OFFLOADED")

    def assertActive(self, *server_ids):
        for server_id in server_ids:
            server = self.servers.show_server(server_id)["server"]
            self.assertEqual(("ACTIVE", None), (server["status"], server["OS-EXT-STS:task_state"]))

    def _create_template(self, exclude):
        scope = [{"host_aggregates": [{"name": self.aggregate}]}]
        if excluded := [{"uuid": server_id} for server_id in (*self._strangers, *exclude)]:
            scope.append({"exclude": [{"instances": excluded}]})
        return self.create_audit_template(
            "workload_optimization", strategy="workload_preemption", scope=[{"compute": scope}]
        )[1]

    def _create_pool(self):
        """Govern the host, whatever larger pools the cloud has, and never run a cycle."""
        _, pool = self.client.create_audit(
            self._create_template(exclude=())["uuid"],
            name=self._name(),
            state=None,
            audit_type="CONTINUOUS",
            interval=_EVERY_LEAP_DAY,
            auto_trigger=True,
            parameters={"cpu_free_percentage": 0},
        )
        # Watcher archives only an audit that has ended, and a cancelled pool would still bind.
        self.addCleanup(self.client.delete_audit, pool["uuid"])
        cancel = [{"op": "replace", "path": "/state", "value": "CANCELLED"}]
        self.addCleanup(self.client.update_audit, pool["uuid"], cancel)

    def _actions(self, plan):
        return self.client.list_actions_detail(action_plan_uuid=plan["uuid"])[1]["actions"]

    def _allocations(self, server_id):
        return self.mgr.placement_client.list_allocations(server_id)["allocations"]

    def _create_aggregate(self):
        aggregates = self.mgr.aggregates_client
        aggregate = aggregates.create_aggregate(name=self._name())["aggregate"]
        self.addCleanup(aggregates.delete_aggregate, aggregate["id"])
        aggregates.add_host(aggregate["id"], host=self.host)
        self.addCleanup(aggregates.remove_host, aggregate["id"], host=self.host)
        return aggregate["name"]

    def _name(self):
        return data_utils.rand_name("preemption", prefix=CONF.resource_name_prefix)
