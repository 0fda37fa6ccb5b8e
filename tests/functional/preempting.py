"""What the tests of audits and plans share."""

import uuid

from tests.functional import base
from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.driver import HOST

OLD = 2 * base.HOUR
# One host of 8 vCPUs, which a few servers fill.
RACK = [{"host_aggregates": [{"name": "rack-1"}]}]


class PreemptingTestCase(base.SandboxTestCase):
    #: Under our scheduler, the terms of a pool over the whole cloud. None leaves it without one.
    terms = {}

    def setUp(self):
        super().setUp()
        if self.scheduler == "preemptible" and self.terms is not None:
            self.cloud_pool = self.watcher.create_pool(**self.terms)

    def old(self, count=1, flavor="spot.medium", host="compute-1", age=OLD, **options):
        """Boot servers that are old enough to go, the oldest first."""
        servers = self.cloud.boot_many(count, flavor, host, **options)
        for younger, server in enumerate(reversed(servers)):
            self.cloud.backdate(server, age + 10 * younger)
        return servers

    def archive_nova(self):
        """Run Nova's own archive. Its databases must have no foreign keys for a plain delete."""
        run = self.cloud.databases.in_cells
        # Race: Nova shows a server as DELETED a moment before it marks the row.
        unmarked = "SELECT uuid FROM instances WHERE vm_state = 'deleted' AND deleted = 0"
        self.wait_for(lambda: not run(unmarked), "Nova to finish its deletes")
        run("DELETE FROM instances WHERE deleted != 0")

    def plan_for(self, scope=RACK, **parameters):
        return self.watcher.recommend(parameters, scope=scope, force=True)["uuid"]

    def preempt(self, scope=RACK, **parameters):
        """Run a one-shot audit and its plan, and return the plan's id."""
        plan = self.watcher.recommend(parameters, scope=scope, force=True)
        if plan["state"] == "RECOMMENDED":
            self.watcher.run_plan(plan["uuid"])
        return plan["uuid"]

    def keep(self, scope=RACK, interval=2, **parameters):
        """Start a continuous audit that acts, and return its id."""
        return self.watcher.create_audit(
            parameters, scope=scope, interval=interval, auto_trigger=True, force=True
        )

    def wait_for_cycles(self, audit, count=1):
        """Wait for cycles that began after this call, and for their plans to end."""
        target = len(self.watcher.plans(audit)) + 1 + count

        def done():
            plans = self.watcher.plans(audit)
            return len(plans) >= target and all(
                plan["state"] in ("SUCCEEDED", "FAILED", "CANCELLED") for plan in plans[:target]
            )

        self.wait_for(done, "more cycles of the audit")

    def actions(self, plan):
        """Return a plan's actions by the server that they are about."""
        actions = self.watcher.actions(plan)
        return {action["input_parameters"].get("resource_id"): action for action in actions}

    def victims(self, plan):
        return [server for server in self.actions(plan) if server]

    def message(self, audit):
        return self.watcher.audit(audit)["status_message"] or ""

    def share_addresses(self, total, *hosts):
        """Give the hosts one provider of addresses between them, as shared storage is."""
        placement, pool, group = self.cloud.admin.placement, str(uuid.uuid4()), str(uuid.uuid4())

        def put(provider, part, value):
            path = f"/resource_providers/{provider}"
            generation = placement.get(path)["generation"]
            placement.put(
                f"{path}/{part}", {part: value, "resource_provider_generation": generation}
            )

        placement.post("/resource_providers", {"uuid": pool, "name": "addresses"})
        put(pool, "inventories", {"IPV4_ADDRESS": {"total": total}})
        put(pool, "traits", ["MISC_SHARES_VIA_AGGREGATE"])
        put(pool, "aggregates", [group])
        for host in hosts:
            root = layout.HOSTS[host].uuid
            before = placement.get(f"/resource_providers/{root}/aggregates")["aggregates"]
            put(root, "aggregates", [*before, group])
            self.addCleanup(put, root, "aggregates", before)

    def assertDeleted(self, *servers):
        for server in servers:
            self.assertIsNone(self.cloud.server(server))
            self.assertEqual({}, self.cloud.allocations(server))

    def assertShelved(self, *servers):
        for server in servers:
            self.assertEqual({}, self.cloud.allocations(server))
            self.cloud.wait_for_status(server, "SHELVED_OFFLOADED")

    def assertUntouched(self, *servers):
        """Check that they hold their place, and that Nova had no order to remove them."""
        for server in servers:
            self.assertTrue(self.cloud.server(server)[HOST])
            self.assertNotEqual({}, self.cloud.allocations(server))
            orders = {action["action"] for action in self.cloud.instance_actions(server)}
            self.assertEqual(set(), orders & {"delete", "shelve", "stop"})

    def assertSkipped(self, plan, server, reason):
        action = self.actions(plan)[server]
        self.assertEqual("SKIPPED", action["state"])
        self.assertIn(reason, action["status_message"])
