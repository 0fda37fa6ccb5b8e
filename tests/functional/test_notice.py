"""Notices, clean shutdowns, and what tenants can and cannot do about them."""

import math
import time
from datetime import datetime

from tests.functional.preempting import OLD, PreemptingTestCase
from tests.functional.scheduling import SchedulingTestCase
from watcher_preemptible_sandbox import layout

ACTION, AT = "lifecycle:preempt_action", "lifecycle:preempt_at"
READY = "lifecycle:preempt_ready"


def seconds(text):
    return datetime.fromisoformat(text.rstrip("Z") + "+00:00").timestamp()


class NoticeTestCase(PreemptingTestCase):
    def metadata(self, server):
        return self.cloud.server(server)["metadata"]

    def sent(self, event):
        """Return the payloads of one kind of notification, by server."""
        messages = self.cloud.notifications("preemptible.")
        payloads = [m["payload"] for m in messages if m["event_type"] == f"preemptible.{event}"]
        return {payload["resource_id"]: payload for payload in payloads}

    def wait_for_notice(self, *servers):
        self.wait_for(lambda: self.sent("notice").keys() >= set(servers), "the notices")

    def ordered_at(self, server, order):
        actions = self.cloud.instance_actions(server)
        return seconds(next(each["start_time"] for each in actions if each["action"] == order))


class NoticeTest(NoticeTestCase):
    def test_victims_share_one_wait_and_later_cycles_take_no_substitutes(self):
        specs = {"lifecycle:preemptable": "true", "lifecycle:preempt_notice": "10"}
        self.cloud.create_flavor("warned", 2, extra_specs=specs)
        (deleted,) = self.old(1, "warned", age=3 * OLD)
        (shelved,) = self.old(1, "spot.shelve", age=2 * OLD)
        (substitute,) = self.old(1, "spot.large")
        began = time.time()
        audit = self.keep(cpu_free_percentage=50, notice_seconds=1)

        self.wait_for_notice(deleted, shelved)
        due = self.metadata(deleted)[AT]
        self.assertEqual({ACTION: "delete", AT: due}, self.metadata(deleted))
        self.assertEqual({ACTION: "shelve", AT: due}, self.metadata(shelved))
        self.assertGreaterEqual(seconds(due), began + 10)
        self.wait_for_cycles(audit)
        self.assertDeleted(deleted)
        self.assertShelved(shelved)
        self.assertUntouched(substitute)
        self.assertEqual({deleted, shelved}, self.sent("notice").keys())
        for server, order in [(deleted, "delete"), (shelved, "shelve")]:
            self.assertGreaterEqual(self.ordered_at(server, order), seconds(due))
        bill = self.sent("preempted")[deleted]
        self.assertEqual(
            ("delete", "warned", due), (bill["action"], bill["flavor"], bill["preempt_at"])
        )
        self.assertEqual(self.cloud.users["alice"].project_id, bill["project_id"])
        self.assertEqual({"VCPU": 2, "MEMORY_MB": 2048, "DISK_GB": 20}, bill["resources"])

    def test_cancelling_the_plan_withdraws_its_notices(self):
        (server,) = self.old()
        plan = self.plan_for(cpu_free_percentage=100, notice_seconds=3600)
        self.watcher.start_plan(plan)
        self.wait_for_notice(server)
        self.cloud.openstack("optimize", "actionplan", "cancel", plan)
        self.watcher.wait_for_plan(plan)
        self.assertUntouched(server)
        self.assertEqual({}, self.metadata(server))

    def test_skipping_the_notice_by_hand_spares_the_victims(self):
        (server,) = self.old()
        plan = self.plan_for(cpu_free_percentage=100, notice_seconds=3600)
        skip = [{"op": "replace", "path": "/state", "value": "SKIPPED"}]
        self.watcher.api.patch(f"/actions/{self.actions(plan)[None]['uuid']}", skip)
        self.watcher.run_plan(plan)
        self.assertUntouched(server)
        self.assertSkipped(plan, server, "the plan's notice action did not succeed")

    def test_no_tenant_trick_delays_a_deletion(self):
        alice = self.cloud.users["alice"]
        at_quota = {f"key-{n}": "value" for n in range(128)}
        (faker,) = self.old(
            1, "spot.small", age=2 * OLD, metadata={ACTION: "delete", AT: "2099-01-01T00:00:00Z"}
        )
        (full,) = self.old(1, "spot.small", metadata=at_quota)
        eraser, rebuilt, locked, rebooted = self.old(4, "spot.small")
        servers = [faker, full, eraser, rebuilt, locked, rebooted]
        rebuild = {"imageRef": self.cloud.server(rebuilt)["image"]["id"]}
        self.cloud.act(rebuilt, "rebuild", rebuild, user="alice")
        self.cloud.wait_for_status(rebuilt, "ACTIVE")
        # A faked notice does not count as leaving, and a rebuild renews no minimum age.
        plan = self.plan_for(cpu_free_percentage=100, notice_seconds=10)
        self.assertEqual(set(servers), set(self.victims(plan)))

        self.watcher.start_plan(plan)
        self.wait_for_notice(*servers)
        self.assertEqual(at_quota, self.metadata(full))
        alice.nova.put(f"/servers/{faker}/metadata", {"metadata": {AT: "2099-01-01T00:00:00Z"}})
        alice.nova.put(f"/servers/{eraser}/metadata", {"metadata": {}})
        alice.nova.put(f"/servers/{eraser}/tags", {"tags": ["lifecycle:preemptable=false"]})
        self.cloud.act(rebuilt, "rebuild", rebuild, user="alice")
        self.cloud.act(locked, "lock", user="alice")
        self.cloud.act(rebooted, "reboot", {"type": "HARD"}, user="alice")
        self.assertEqual("SUCCEEDED", self.watcher.wait_for_plan(plan)["state"])
        self.assertDeleted(*servers)

    def test_a_clean_shutdown_is_offered_but_is_no_shield(self):
        glance = self.cloud.admin.glance
        honest = self.cloud.create_image("honest", os_shutdown_timeout="86400")
        sly = self.cloud.create_image("sly", os_shutdown_timeout="86400", visibility="community")
        (willing,), (stubborn,), (hiding,) = (
            self.old(),
            self.old(imageRef=honest),
            self.old(imageRef=sly),
        )
        glance.request(
            "PATCH",
            f"/images/{sly}",
            json=[{"op": "remove", "path": "/os_shutdown_timeout"}],
            headers={"Content-Type": "application/openstack-images-v2.1-json-patch"},
        )
        self.cloud.set_faults(shutdown_delay=math.inf)
        self.cloud.set_faults(willing, shutdown_delay=1)
        self.preempt(cpu_free_percentage=100, shutdown_seconds=60)
        self.assertDeleted(willing, stubborn, hiding)
        orders = [
            [a["action"] for a in self.cloud.instance_actions(s)]
            for s in (willing, stubborn, hiding)
        ]
        self.assertEqual([["delete", "stop", "create"]] + 2 * [["delete", "create"]], orders)


class EarlyEndTest(SchedulingTestCase, NoticeTestCase):
    def test_a_boot_is_active_soon_after_its_victims_are_ready(self):
        specs = {**layout.SPOT, "lifecycle:preempt_notice": "150"}
        self.cloud.create_flavor("warned", 4, extra_specs=specs)
        self.cloud.create_flavor("whole-host", 8)
        victims = quiet, talking = self.fill("compute-1", flavor="warned", metadata={READY: "true"})
        boot = self.cloud.boot("whole-host", user="bob", wait=False)
        NoticeTestCase.wait_for_notice(self, *victims)
        self.assertEqual(2 * [{ACTION, AT}], [self.metadata(each).keys() for each in victims])
        due = seconds(self.metadata(quiet)[AT])

        alice = self.cloud.users["alice"]
        alice.nova.post(f"/servers/{talking}/metadata", {"metadata": {READY: "true"}})
        self.cloud.power_off_guest(quiet)
        self.cloud.wait_for_status(boot, "ACTIVE")

        self.assertLess(time.time(), due - 100)
        self.assertGreater(self.ordered_at(talking, "delete"), self.ordered_at(quiet, "stop"))
        self.wait_for_plans_to_end()
        self.assertDeleted(*victims)
        ends = {key: each["notice_ended_by"] for key, each in self.sent("preempted").items()}
        self.assertEqual({quiet: "power-off", talking: "ready"}, ends)
