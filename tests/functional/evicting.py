"""What the tests of evictions that go wrong share."""

from tests.functional.shell import ShellTestCase
from tests.functional.test_notice import NoticeTestCase
from watcher_preemptible.clients import Clients
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible_sandbox.client import Client
from watcher_preemptible_sandbox.driver import TASK_STATE


class EvictionTestCase(ShellTestCase, NoticeTestCase):
    def setUp(self):
        super().setUp()
        clients = Clients(Client(self.sandbox.settings).session)
        self.reader = LiveReader(clients, ApiRecords(clients))

    def doctor(self):
        return self.openstack("preemptible", "doctor", code=1)[0]

    def orders(self, server):
        return [action["action"] for action in self.cloud.instance_actions(server)][-2::-1]

    def state(self, server):
        shown = self.cloud.server(server)
        return shown["status"], shown[TASK_STATE]

    def said_of(self, plan):
        return self.message(self.watcher.plan(plan)["audit_uuid"])

    def resume(self, scope=()):
        """Run a resumption, and return its plan."""
        template = self.watcher.create_template(list(scope), strategy="workload_resumption")
        eager = dict.fromkeys(
            ("cpu_free_percentage", "margin_percentage", "min_shelved_seconds"), 0
        )
        plan = self.watcher.recommend(eager, template=template, force=True)
        if plan["state"] == "RECOMMENDED":
            self.watcher.run_plan(plan["uuid"])
        return plan
