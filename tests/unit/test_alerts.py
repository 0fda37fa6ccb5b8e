"""The example alert rules, as Prometheus itself reads them."""

import re
import shutil
import subprocess
from pathlib import Path

import fixtures
import testtools
import yaml

from watcher_preemptible.ops import exporter

RULES = Path(exporter.__file__).with_name("alerts.yaml")
# Each metric's labels, its value when all is well, and its value when all is wrong.
SERIES = {
    'audit_running{strategy="workload_preemption"}': ("1+0x60", "0+0x60"),
    "audit_last_cycle_timestamp_seconds": ("0+60x60", "0+0x60"),
    'pause_timestamp_seconds{by="a",reason="b"}': ("_x60", "1+0x60"),
    "audit_fault": ("0+0x60", "1+0x60"),
    "overdue_notices": ("0+0x60", "1+0x60"),
    "applier_fault": ("0+0x60", "1+0x60"),
    'audit_shortfall{resource_class="DISK_GB"}': ("0+0x60", "4+0x60"),
    'audit_free_ratio{resource_class="VCPU"}': ("0.2+0x60", "0.1+0x60"),
    'audit_target_ratio{resource_class="VCPU"}': ("0.2+0x60", "0.2+0x60"),
    'refused_boots_last_hour{kind="on-demand"}': ("0+0x60", "1+0x60"),
    'refused_boots_last_hour{kind="spot"}': ("3+0x60", "30+0x60"),
    "longest_wait_seconds": ("40+0x60", "400+0x60"),
    'shelved_servers{cause="lifetime"}': ("99+0x60", "99+0x60"),
    'shelved_servers{cause="request"}': ("5+0x60", "60+0x60"),
    'shelved_oldest_seconds{cause="lifetime"}': ("99999+0x60", "99999+0x60"),
    'shelved_oldest_seconds{cause="request"}': ("600+0x60", "99999+0x60"),
    'reservation_missing_servers{audit="c",flavor="f"}': ("0+0x60", "4+0x60"),
    'reservation_start_timestamp_seconds{audit="c"}': ("7200+0x60", "7200+0x60"),
    'reservation_fault{audit="c"}': ("0+0x60", "1+0x60"),
    # It lacks room too, but has a week to go.
    'reservation_missing_servers{audit="later",flavor="f"}': ("4+0x60", "4+0x60"),
    'reservation_start_timestamp_seconds{audit="later"}': ("604800+0x60", "604800+0x60"),
    "failures_last_hour": ("0+0x60", "1+0x60"),
    "refresh_last_success_timestamp_seconds": ("0+60x60", "0+0x60"),
    "refresh_interval_seconds": ("60+0x60", "60+0x60"),
}


@testtools.skipUnless(shutil.which("promtool"), "needs promtool")
class AlertsTest(testtools.TestCase):
    def test_none_fires_when_all_is_well_and_all_do_when_all_is_wrong(self):
        alerts = len(re.findall("- alert:", RULES.read_text()))
        cases = [
            {
                "interval": "1m",
                "input_series": [
                    {"series": f"watcher_preemptible_{name}", "values": values[wrong]}
                    for name, values in SERIES.items()
                ],
                "promql_expr_test": [
                    {
                        "expr": 'count(ALERTS{alertstate="firing"}) or vector(0)',
                        "eval_time": "50m",
                        "exp_samples": [{"labels": "{}", "value": alerts * wrong}],
                    }
                ],
            }
            for wrong in (False, True)
        ]
        path = Path(self.useFixture(fixtures.TempDir()).path, "cases.yaml")
        path.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": cases}))
        for command in (["check", "rules", RULES], ["test", "rules", path]):
            result = subprocess.run(["promtool", *command], capture_output=True, text=True)
            self.assertEqual(0, result.returncode, result.stdout + result.stderr)
