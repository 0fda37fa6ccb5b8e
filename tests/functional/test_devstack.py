"""The DevStack plugin's steps, with a stand-in for stack.sh and the sandbox as their cloud."""

import os
import subprocess
import sys
from pathlib import Path

import fixtures
import yaml
from oslo_config import cfg

from tests.functional import base
from tests.functional.preempting import PreemptingTestCase
from watcher_preemptible_sandbox import configuration, services

CHECKOUT = Path(__file__).resolve().parents[2]
STACK = ("stack pre-install", "stack install", "stack post-config", "stack extra")


@base.only_with_all
class DevStackTest(PreemptingTestCase):
    def setUp(self):
        super().setUp()
        self.root = Path(self.useFixture(fixtures.TempDir()).path)
        self.enabled = self.root / "openstack_dashboard" / "local" / "enabled"
        self.enabled.mkdir(parents=True)
        (self.root / "tempest.conf").touch()
        (self.root / "nova.conf").write_text(
            "[filter_scheduler]\nenabled_filters = ComputeFilter\n"
        )
        admin = yaml.safe_load(self.sandbox.settings.clouds_yaml.read_bytes())["clouds"]["admin"]
        (self.root / "clouds.yaml").write_text(yaml.dump({"clouds": {"devstack-admin": admin}}))

    def stack(self, *steps, **localrc):
        account = configuration.service_account(self.sandbox.settings, "preemptible")
        variables = {
            "PATH": f"{services.SCRIPTS}{os.pathsep}{os.environ['PATH']}",
            "OS_CLIENT_CONFIG_FILE": self.root / "clouds.yaml",
            "WATCHER_PREEMPTIBLE_DIR": CHECKOUT,
            "ENABLED_SERVICES": "n-api,n-sch,horizon,tempest",
            "DEVSTACK_PLUGINS": "watcher,watcher-dashboard",
            "REGION_NAME": configuration.REGION,
            "DATA_DIR": self.root / "data",
            "HORIZON_DIR": self.root,
            "NOVA_BIN_DIR": services.SCRIPTS,
            "NOVA_CONF": self.root / "nova.conf",
            "SERVICE_ACCOUNT": "\n".join(f"{key} = {value}" for key, value in account.items()),
            "SERVICE_DOMAIN_NAME": "Default",
            "SERVICE_HOST": "127.0.0.1",
            "SERVICE_PROTOCOL": "http",
            "STACK_USER": str(os.getuid()),
            "WATCHER_PREEMPTIBLE_CONF": self.root / "api.conf",
            "TEMPEST_CONFIG": self.root / "tempest.conf",
        }
        result = subprocess.run(
            ["bash", Path(__file__).with_name("devstack_stand_in.sh"), *steps],
            env={**self.cloud.environment("devstack-admin"), **variables, **localrc},
            capture_output=True,
            text=True,
            timeout=600,
        )
        self.assertEqual(0, result.returncode, result.stderr)
        return result.stdout.splitlines()

    def written(self, name):
        sections = {}
        cfg.ConfigParser(str(self.root / name), sections).parse()
        return sections

    def flavors_by_the_api_as_written(self):
        uwsgi = self.written("api-uwsgi.ini")["uwsgi"]
        module, name = uwsgi["module"][0].split(":")
        asking = (
            f"import time, webob, {module}\n"
            "request = webob.Request.blank('/v1/flavors', headers={'X-Auth-Token': input()})\n"
            f"while (answer := request.copy().get_response({module}.{name})).status_int == 503:\n"
            "    time.sleep(0.2)\n"
            "print(answer.text)"
        )
        return subprocess.check_output(
            [sys.executable, "-Wignore", "-c", asking],
            input=self.cloud.users["alice"].session.get_token(),
            env=dict([*self.cloud.environment().items(), uwsgi["env"][0].split("=")]),
            text=True,
            timeout=120,
        )

    def test_the_flavors_the_filter_and_the_scheduler_work(self):
        printed = self.stack(
            *STACK,
            "stack test-config",
            WATCHER_PREEMPTIBLE_SCHEDULER="True",
            WATCHER_PREEMPTIBLE_FILTER="True",
            WATCHER_PREEMPTIBLE_CPU_FREE="95",
        )
        script = services.SCRIPTS / services.SCHEDULERS["preemptible"][0]
        self.assertIn(f"run_process n-sch {script} --config-file {self.root}/nova.conf", printed)
        self.assertTrue(os.access(script, os.X_OK))
        self.sandbox.restore({"nova": self.written("nova.conf")}, "preemptible")

        self.assertIn("devstack: create: workload_preemption, mode act, every 60 s", printed)
        (deleted,) = self.old(1, "spot.nano")
        (shelved,) = self.old(1, "spot.nano.shelve")
        refused = self.cloud.boot("spot.nano", wait=False)
        self.cloud.wait_for_status(refused, "ERROR")
        self.cloud.create_flavor("whole-host", vcpus=8)
        self.cloud.boot("whole-host", "compute-1")
        self.assertDeleted(deleted)
        self.assertShelved(shelved)

    def test_by_default_nova_is_left_alone_and_clean_removes_the_panels(self):
        before = self.written("nova.conf")
        printed = self.stack(*STACK, "stack test-config", WATCHER_PREEMPTIBLE_FLAVORS="False")
        installing, registering, running = printed
        self.assertEqual(f"setup_develop {CHECKOUT} api", installing)
        self.assertIn("preemptible RegionOne http://127.0.0.1/preemptible", registering)
        self.assertIn(f"--ini {self.root}/api-uwsgi.ini", running)
        self.assertIn("spot.small", self.flavors_by_the_api_as_written())
        ledger = self.root / "data" / "watcher-preemptible" / "ledger.sqlite"
        self.assertTrue(ledger.exists())
        self.assertEqual(before, self.written("nova.conf"))
        self.assertEqual(
            {"service_available": {"watcher_preemptible": ["True"]}}, self.written("tempest.conf")
        )
        self.assertEqual(1, len(list(self.enabled.glob("_*_preemption_panel.py"))))
        self.assertEqual(1, len(list(self.enabled.glob("_*_spot_panel.py"))))

        self.assertEqual(["stop_process preemptible-api"], self.stack("unstack", "clean"))
        self.assertEqual([], list(self.enabled.iterdir()))
        self.assertFalse(ledger.exists())
