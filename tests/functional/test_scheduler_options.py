"""``nova-scheduler-preemptible`` with options, and with Watcher in trouble."""

import math
import subprocess
from pathlib import Path

import fixtures

from tests.functional import base, scheduling
from tests.functional.pooled import PooledTestCase
from tests.functional.preempting import RACK
from watcher_preemptible_sandbox import layout, services


class RemovedOptionsTest(PooledTestCase):
    terms = {}
    options = {"nova": {"preemptible": {"min_instance_age": 3600, "audit_template": "boots"}}}

    def test_boots_preempt_nobody_and_the_log_the_fault_and_the_doctor_say_why(self):
        spot = self.fill("compute-1")
        self.publish()

        names = "min_instance_age, audit_template"
        self.assertIn(f"removes these from nova.conf: {names}.", self.refused("ondemand.large"))
        self.assertIn(f"removes these from nova.conf: {names}.", self.logged("nova"))
        self.assertIn(f"still has {names} in [preemptible]", "\n".join(self.doctor(code=1)))
        self.assertEqual([], self.audits())
        self.assertUntouched(*spot)


class BusyApplierTest(scheduling.SchedulingTestCase):
    options = {"watcher": {"watcher_applier": {"workers": 1}}}

    def test_when_a_victim_drops_out_before_the_plan_starts_the_other_is_spared(self):
        self.only("compute-1", "compute-2")
        self.cloud.boot("ondemand.large", "compute-1")
        flavor = self.cloud.create_flavor("spot.brief", 2, 4096, 40, layout.SPOT)
        spot = self.old(1, "spot.brief") + self.old(1)
        # This keeps the applier's only worker busy.
        (slow,) = self.old(1, host="compute-2")
        self.cloud.set_faults(slow, destroy_delay=math.inf)
        self.watcher.start_plan(self.plan_for(scope=(), drain_hosts=["compute-2"]))
        waiting = self.cloud.boot("ondemand.large", "compute-1", wait=False)
        self.wait_for(lambda: [p["state"] for p in self.all_plans()] == ["ONGOING", "RECOMMENDED"])

        self.cloud.admin.nova.delete(f"/flavors/{flavor}/os-extra_specs/lifecycle:preemptable")
        self.cloud.set_faults(slow, destroy_delay=0)

        self.assertIn("cannot make room", self.fault(waiting))
        self.assertUntouched(*spot)
        advice = self.cloud.openstack("preemptible", "doctor", check=False).stdout
        self.assertIn("Raise [watcher_applier] workers", advice)


class ImpatientTest(scheduling.SchedulingTestCase):
    options = {"nova": {"preemptible": {"time_limit": 10, "max_waiting": 1}}}

    def test_with_watcher_slow_or_down_the_boot_fails_and_nothing_goes_later(self):
        self.only("compute-1", "compute-2")
        spot = self.old(2, "spot.large")
        self.sandbox.stall("watcher")

        pair = self.cloud.boot_many(2, "ondemand.large", "compute-1", wait=False)
        other = self.cloud.boot("spot.small", wait=False)

        faults = "".join(map(self.fault, pair))
        self.assertEqual(2, faults.count("No valid host was found"))
        self.assertEqual(1, faults.count("Too many requests are waiting"))
        self.cloud.wait_for_status(other, "ACTIVE")
        self.sandbox.resume("watcher")
        self.assertEqual([], self.audits())

        self.sandbox.kill("watcher")
        self.assertIn("A service", self.refused("ondemand.large", "compute-1"))
        self.assertUntouched(*spot)

    def test_a_boot_that_may_not_wait_does_not_get_the_room_of_one_that_does(self):
        self.only("compute-1")
        self.cloud.boot("ondemand.large")
        (victim,) = self.old(1)
        self.watcher.create_pool("rack", RACK, notice_seconds=120)
        self.cloud.boot("ondemand.large", wait=False)
        self.wait_for_notice()

        # Two vCPUs are free, and the first boot needs them.
        self.assertIn("Too many requests are waiting", self.refused("ondemand.medium"))
        self.assertUntouched(victim)

    def test_a_boot_waits_for_a_notice_on_top_of_its_time_limit(self):
        victim, spared = self.fill("compute-1")
        self.watcher.create_pool("rack", RACK, notice_seconds=12)

        self.cloud.boot("ondemand.large")

        self.assertDeleted(victim)
        self.assertUntouched(spared)

    @base.needs_full
    def test_a_plan_that_a_stalled_applier_gets_too_late_takes_nobody(self):
        spot = self.fill("compute-1")
        self.sandbox.stall("watcher-applier")

        self.assertIn("within 10 seconds", self.refused("ondemand.large"))

        self.sandbox.resume("watcher-applier")
        self.wait_for_plans_to_end()
        (plan,) = self.all_plans()
        self.assertSkipped(plan["uuid"], spot[0], "no longer waits")
        self.assertUntouched(*spot)

    def test_the_command_warns_of_an_untested_nova_and_refuses_a_bad_option(self):
        directory = Path(self.useFixture(fixtures.TempDir()).path)
        (directory / "nova-99.0.0.dist-info").mkdir()
        (directory / "nova-99.0.0.dist-info/METADATA").write_text("Name: nova\nVersion: 99.0.0\n")
        (directory / "bad.conf").write_text("[preemptible]\nvictim_selection = all\n")

        result = subprocess.run(
            [
                services.SCRIPTS / "nova-scheduler-preemptible",
                *("--config-file", self.sandbox.settings.config_file("nova")),
                *("--config-file", directory / "bad.conf"),
            ],
            env={**self.cloud.environment(), "PYTHONPATH": str(directory)},
            capture_output=True,
            text=True,
            timeout=300,
        )

        self.assertEqual(1, result.returncode)
        self.assertIn("untested on Nova 99.0.0", result.stderr)
        self.assertIn("[preemptible] victim_selection: 'all' is not valid", result.stderr)
