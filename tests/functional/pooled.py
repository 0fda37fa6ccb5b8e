"""What the tests of pools, of the pause and of drains share."""

import json

from tests.functional.preempting import RACK
from tests.functional.scheduling import WITH_NOTICE, SchedulingTestCase
from tests.functional.shell import ShellTestCase

NOTICE_KEY = "lifecycle:preempt_at"
DAY = 86400


class PooledTestCase(SchedulingTestCase, ShellTestCase):
    terms = None

    def pool(self, name, scope=RACK, acts=True, **parameters):
        """Start a pool, by default without headroom, and wait for its first cycle."""
        audit = self.watcher.create_audit(
            {"cpu_free_percentage": 0, **parameters},
            scope,
            interval=600,
            name=name,
            auto_trigger=acts,
            force=True,
        )
        self.wait_for(lambda: self.watcher.plans(audit), "its first cycle")
        return audit

    def just(self, host):
        return [{"host_aggregates": [{"id": self.cloud.create_aggregate(host, host)["id"]}]}]

    def without(self, user):
        return {"exclude": [{"projects": [{"uuid": self.cloud.users[user].project_id}]}]}

    def slow_to_go(self, *hosts):
        """Fill the cloud with servers that are owed a notice of two minutes."""
        self.cloud.create_flavor("spot.warned", 4, 8192, 40, WITH_NOTICE)
        return self.fill(*hosts, flavor="spot.warned")

    def under_notice(self, servers):
        return [each for each in servers if NOTICE_KEY in self.cloud.server(each)["metadata"]]

    def rows(self, *arguments, code=0):
        return json.loads(self.openstack("preemptible", *arguments, "-f", "json", code=code)[0])

    def doctor(self, code):
        lines = self.openstack("preemptible", "doctor", code=code)[0].splitlines()
        return [line for line in lines if line.startswith(("FAULT", "warning"))]

    def publish(self, after=None):
        """Have the scheduler publish its record again, since each test starts without audits."""
        self.sandbox.restart("nova")
        old = after and after["parameters"]
        (audit,) = self.wait_for(
            lambda: [each for each in self.audits("EVENT") if each["parameters"] != old], "options"
        )
        return audit
