"""Room at a set time, and a pool's standing request, on the real services."""

import math
import re
import time
from datetime import datetime, timezone

from tests.functional import base, scheduling
from tests.functional.test_fleet import FleetTestCase
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.scheduler.admission import FRESH_SECONDS
from watcher_preemptible_sandbox import layout

GENERAL = ("compute-1", "compute-2", "compute-3", "compute-4")
DROPPED_CYCLE = r'job "execute_audit .* was missed by'


def once_a_year(moment):
    return datetime.fromtimestamp(moment, timezone.utc).strftime("%M %H %d %m *")


class ReservationTestCase(scheduling.SchedulingTestCase):
    def lasting(self, name="course", interval=600, **parameters):
        """Make a reservation that has begun, and wait until the scheduler must have seen it."""
        begun = {"starts": once_a_year(time.time()), "seconds": 3600}
        audit = self.watcher.create_reservation(name, interval=interval, **begun, **parameters)
        time.sleep(FRESH_SECONDS + 1)
        return audit

    def victims_of(self, audit):
        plans = self.watcher.plans(audit)
        return [server for plan in plans for server in self.victims(plan["uuid"])]


@base.takes_long
class CourseTest(ReservationTestCase, FleetTestCase):
    terms = {"min_instance_age": 15, "notice_seconds": 5}
    MARGIN, INTERVAL = 25, 2

    def test_twenty_servers_boot_at_once_on_a_cloud_that_a_fleet_keeps_full(self):
        self.only(*GENERAL)
        spot = {"name": "spot", "flavors": ["spot.large"]}
        self.write(name="ci", count=8, image=layout.IMAGE, networks="none", providers=[spot])
        self.start()
        self.settles(spot=8)
        clearing = self.terms["notice_seconds"] + self.MARGIN + 2 * self.INTERVAL
        keeping = clearing + self.terms["min_instance_age"]
        start = 60 * math.ceil((time.time() + keeping) / 60)
        course = {"flavor": "ondemand.small", "count": 20, "starts": once_a_year(start)}
        course |= {"project": self.cloud.users["bob"].project_id, "seconds": 3600}
        course |= {"options": {"margin_seconds": self.MARGIN}}
        audit = self.watcher.create_reservation("course", interval=self.INTERVAL, **course)

        # A server in the place of one that ends now would be too young to go in time.
        time.sleep(max(start - keeping - time.time(), FRESH_SECONDS))
        self.cloud.act(self.members()[0]["id"], "forceDelete")
        self.wait_for_notice()
        self.assertGreaterEqual(time.time(), start - clearing)
        time.sleep(max(0, start - time.time()))
        self.assertEqual(20, self.cloud.free(*GENERAL)["VCPU"])

        for server in self.cloud.boot_many(20, "ondemand.small", user="bob", wait=False):
            self.cloud.wait_for_status(server, "ACTIVE")
        self.wait_for_cycles(audit, 2)
        self.assertEqual([], self.audits())
        self.assertEqual(4, len(self.victims_of(audit)))

        # What a student deletes is kept for the next try, until the course is over.
        for server in list(self.cloud.users["bob"].nova.pages("/servers", "servers")):
            self.cloud.act(server["id"], "forceDelete")
        self.wait_for(lambda: self.cloud.free(*GENERAL)["VCPU"] == 20, "the room")
        self.refused("spot.small")
        self.watcher.update_audit(audit, parameters={**course, "seconds": 1})
        self.wait_for(lambda: not self.cloud.free(*GENERAL)["VCPU"], "spot", timeout=300)
        self.assertEqual(4, len(self.victims_of(audit)))


class KeptRoomTest(ReservationTestCase):
    def test_another_project_preempts_beside_a_projects_room_and_never_gets_it(self):
        self.only("compute-1", "compute-2")
        (spot,) = self.old(1, "spot.large", "compute-2")
        self.cloud.boot("ondemand.large", "compute-2")
        self.lasting(flavor="ondemand.large", count=2, project=self.cloud.users["bob"].project_id)

        self.assertEqual("compute-2", self.host(self.cloud.boot("ondemand.large")))
        self.assertDeleted(spot)
        self.assertIn("some room is reserved", self.refused("ondemand.small"))
        for server in self.cloud.boot_many(2, "ondemand.large", user="bob"):
            self.assertEqual("compute-1", self.host(server))

    def test_a_boot_for_one_host_does_not_count_on_room_that_was_last_seen_elsewhere(self):
        self.only("compute-1", "gpu-1")
        self.cloud.boot("ondemand.large", "gpu-1")
        self.lasting(flavor="ondemand.large", count=1, project=self.cloud.users["bob"].project_id)
        passing = self.cloud.boot("ondemand.gpu")
        self.cloud.act(passing, "forceDelete")
        self.cloud.wait_for_status(passing, "DELETED")

        self.cloud.boot_many(5, "ondemand.small", "compute-1")
        self.assertIn("reserved", self.refused("ondemand.gpu"))
        self.assertEqual("gpu-1", self.host(self.cloud.boot("ondemand.large", user="bob")))

    def test_two_add_up_and_without_a_project_keep_only_spot_out(self):
        self.only("compute-1", "compute-2")
        self.watcher.create_reservation(
            "lab", interval=600, flavor="ondemand.medium", count=3, starts="* * * * *", seconds=60
        )
        self.lasting(flavor="ondemand.large", count=1)

        # Nova would spread these over both hosts, wherever the reserved room is.
        self.refused("spot.medium", min_count=4)
        self.cloud.boot("spot.medium", min_count=3)
        self.wait_for(lambda: self.cloud.free("compute-1", "compute-2")["VCPU"] == 10)
        self.refused("spot.small")
        self.cloud.boot("ondemand.small")

    def test_more_cycles_than_watcher_has_threads_wait_and_are_not_dropped(self):
        later = {"flavor": "ondemand.small", "count": 1, "starts": "@yearly", "seconds": 60}
        audits = [self.watcher.create_reservation(str(n), interval=3, **later) for n in range(12)]
        self.wait_for(lambda: all(map(self.watcher.plans, audits)), "their first cycles")
        time.sleep(3)  # A cycle that was queued before the first had ended may still be dropped.
        dropped = re.findall(DROPPED_CYCLE, self.logged("watcher"))

        self.sandbox.stall("nova")
        time.sleep(5)
        self.sandbox.resume("nova")
        resumed = time.time()

        def has_run_again(audit):
            return to_seconds(self.watcher.audit(audit)["next_run_time"]) > resumed + 2

        self.wait_for(lambda: all(map(has_run_again, audits)), "another cycle of each")
        self.assertEqual(dropped, re.findall(DROPPED_CYCLE, self.logged("watcher")))

    def test_one_that_cannot_be_met_takes_nobody_and_holds_up_no_boot(self):
        self.only("compute-1")
        (spot,) = self.old(1, "spot.large")
        bob = self.cloud.users["bob"].project_id
        audit = self.lasting(flavor="ondemand.large", count=3, project=bob)

        self.wait_for(lambda: self.watcher.plans(audit), "its first cycle")
        self.assertIn("no room for 1 of 3 servers of ondemand.large", self.message(audit))
        self.cloud.boot("ondemand.large")
        self.assertUntouched(spot)
