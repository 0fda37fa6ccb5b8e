"""What the tests of the scheduler share."""

import time

from tests.functional import preempting
from watcher_preemptible.scheduler.admission import FRESH_SECONDS
from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.driver import HOST, TASK_STATE

WITH_NOTICE = {**layout.SPOT, "lifecycle:preempt_notice": "120"}


def filters(*names):
    """Return the ``[filter_scheduler]`` section of the manual, with those filters."""
    return {
        "available_filters": [
            "nova.scheduler.filters.all_filters",
            "watcher_preemptible.scheduler.filters.all_filters",
        ],
        "enabled_filters": ",".join(["ComputeFilter", *names]),
    }


class SchedulingTestCase(preempting.PreemptingTestCase):
    scheduler = "preemptible"

    def only(self, *hosts):
        """Disable the other hosts, so that a few servers fill the cloud."""
        for host in self.cloud.settings.hosts.keys() - set(hosts):
            self.cloud.update_host(host, status="disabled")

    def fill(self, *hosts, flavor="spot.large", count=2, **options):
        """Make these hosts the cloud, and return the servers that fill them, the oldest first."""
        self.only(*hosts)
        servers = [
            server
            for host in hosts
            for server in self.cloud.boot_many(count, flavor, host, wait=False, **options)
        ]
        for younger, server in enumerate(reversed(servers)):
            self.cloud.wait_for_status(server, "ACTIVE")
            self.cloud.backdate(server, preempting.OLD + 10 * younger)
        return servers

    def keep_headroom(self, name="cloud", scope=(), **targets):
        """Make a pool that runs no cycle, and wait until the scheduler must have seen it."""
        pool = self.watcher.create_pool(name, scope, **targets)
        time.sleep(FRESH_SECONDS)
        return pool

    def gone(self, servers):
        left = self.cloud.servers()
        return [server for server in servers if server not in left]

    def host(self, server):
        return self.cloud.server(server)[HOST]

    def audits(self, kind="ONESHOT"):
        audits = self.cloud.admin.watcher.pages("/audits/detail", "audits", sort_key="id")
        return [audit for audit in audits if audit["audit_type"] == kind]

    def all_plans(self):
        return [plan for audit in self.audits() for plan in self.watcher.plans(audit["uuid"])]

    def wait_for_plans_to_end(self):
        ended = {"SUCCEEDED", "FAILED", "CANCELLED"}
        self.wait_for(lambda: {p["state"] for p in self.all_plans()} <= ended, "the plans to end")

    def wait_for_notice(self):
        """Return the first server that gets a notice."""
        told = self.wait_for(lambda: self.cloud.notifications("preemptible.notice"), "a notice")
        return told[0]["payload"]["resource_id"]

    def wait_until_idle(self, server):
        self.wait_for(lambda: not self.cloud.server(server)[TASK_STATE], "its task to end")

    def fault(self, server):
        self.cloud.wait_for_status(server, "ERROR")
        return self.cloud.server(server)["fault"]["message"]

    def refused(self, flavor, host=None, **options):
        """Boot a server that is to find no host, and return what its owner is told."""
        message = self.fault(self.cloud.boot(flavor, host, wait=False, **options))
        self.assertIn("No valid host was found", message)
        return message

    def boot_in_group(self, group, flavor, **options):
        return self.cloud.boot(flavor, group=group, wait=False, **options)
