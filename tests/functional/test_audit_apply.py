"""``openstack preemptible audit apply``, and the recipes in the manual."""

import contextlib
import os
import pathlib
import subprocess

import fixtures
import yaml

from tests.functional.manual import ROOT
from tests.functional.shell import ShellTestCase, commands_in
from watcher_preemptible.ops.audit_file.entries import load_entries
from watcher_preemptible_sandbox import services

RACK = {
    "name": "rack",
    "mode": "act",
    "interval": 10,
    "scope": {"aggregates": ["rack-1"]},
    "parameters": {"cpu_free_percentage": 50},
}


class AuditApplyTest(ShellTestCase):
    def setUp(self):
        super().setUp()
        self.file = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "audits.yaml")

    def apply(self, *entries, options=(), code=0):
        self.file.write_text(yaml.safe_dump({"audits": list(entries)}))
        out, err = self.openstack("preemptible", "audit", "apply", self.file, *options, code=code)
        return (err if code else out).splitlines()

    def named(self, kind="audits"):
        return {each["name"]: each for each in self.watcher.api.pages(f"/{kind}/detail", kind)}

    def settings(self):
        """All that an operator can set on audits and templates."""
        keys = ("uuid", "scope", "parameters", "interval", "auto_trigger", "description")
        return [
            {name: [each.get(key) for key in keys] for name, each in self.named(kind).items()}
            for kind in ("audits", "audit_templates")
        ]

    def test_it_creates_once_and_a_new_threshold_takes_effect(self):
        oldest, second, third = self.old(3)
        created = "rack: create: workload_preemption, mode act, every 10 s"
        self.assertEqual(created, self.apply(RACK, options=["--dry-run"])[0])
        self.assertEqual([{}, {}], self.settings())

        self.assertEqual([created], self.apply(RACK))
        self.cloud.wait_for_status(oldest, "DELETED")
        audit = self.named()["preemptible:rack"]
        self.assertTrue(audit["force"])
        before = self.settings()
        self.assertEqual(["rack: unchanged"], self.apply(RACK))

        higher = {**RACK, "parameters": {"cpu_free_percentage": 75}}
        updated = "rack: update: cpu_free_percentage 50 -> 75"
        self.assertEqual(updated, self.apply(higher, options=["--dry-run"])[0])
        self.assertEqual(before, self.settings())
        self.assertUntouched(second, third)
        self.assertEqual([updated], self.apply(higher))
        self.cloud.wait_for_status(second, "DELETED")
        self.assertUntouched(third)
        self.assertEqual([audit["uuid"]], [each["uuid"] for each in self.named().values()])

    def test_a_pools_resumption_audit_follows_it(self):
        def resumption():
            audit = self.named()["preemptible:rack-return"]
            self.assertEqual(self.named()["preemptible:rack"]["scope"], audit["scope"])
            return audit["auto_trigger"], audit["parameters"]["cpu_free_percentage"]

        # The longest name, since a replacement's is longer still.
        longest = {**RACK, "name": 33 * "p", "resume": True}
        self.apply({**RACK, "resume": True, "mode": "watch"}, {**longest, "mode": "watch"})
        self.assertEqual((False, 50), resumption())
        replaced = self.apply({**RACK, "resume": True}, longest)
        self.assertIn("rack-return: replace: mode watch -> act", replaced)
        higher = {**RACK, "parameters": {"cpu_free_percentage": 75}}
        updated = self.apply({**higher, "resume": True})
        self.assertIn("rack-return: update: cpu_free_percentage 50 -> 75", updated)
        self.assertEqual((True, 75), resumption())
        self.assertEqual(
            ["rack: unchanged", "rack-return: retire: it is not in the file"], self.apply(higher)
        )

    def test_it_asks_before_a_pool_takes_most_of_its_servers(self):
        servers = self.old(4)
        greedy = {**RACK, "parameters": {"cpu_free_percentage": 90}}
        warning = "Warning: Pool rack would preempt 4 of its 4 spot servers now."
        self.assertEqual(warning, self.apply(greedy, code=1)[0])
        self.assertEqual(1, self.answer("no\n").returncode)
        self.assertEqual([{}, {}], self.settings())
        self.assertUntouched(*servers)

        self.assertIn(f"{warning}\nApply it anyway? [y/N]", self.answer("Y\n").stderr)
        self.cloud.wait_for_status(servers[-1], "DELETED")

    def answer(self, typed):
        """Apply the file at a terminal."""
        keyboard, terminal = os.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        os.write(keyboard, typed.encode())
        command = [services.SCRIPTS / "openstack", "preemptible", "audit", "apply", self.file]
        environment = self.cloud.environment()
        return subprocess.run(
            command, stdin=terminal, env=environment, capture_output=True, text=True
        )

    def test_a_replacement_takes_the_new_mode_and_scope_and_keeps_the_records(self):
        (excluded,) = self.old(user="bob", age=10**5)
        victim, spared = self.old(2)
        self.apply({**RACK, "mode": "watch", "interval": 600})
        old = self.named()["preemptible:rack"]["uuid"]
        (plan,) = self.wait_for(lambda: self.watcher.plans(old))
        self.assertEqual([excluded], self.wait_for(lambda: self.victims(plan["uuid"])))

        scope = {"aggregates": "rack-1", "exclude": {"projects": ["bob"], "hosts": "compute-2"}}
        (line,) = self.apply({**RACK, "scope": scope})
        self.assertIn("rack: replace: interval 600 -> 10, mode watch -> act, scope ", line)
        self.cloud.wait_for_status(victim, "DELETED")
        self.assertUntouched(excluded, spared)
        self.assertEqual("CANCELLED", self.watcher.plan(plan["uuid"])["state"])
        self.assertEqual(["rack: unchanged"], self.apply({**RACK, "scope": scope}))

        self.assertEqual(["rack: retire: it is not in the file"], self.apply())
        states = [(name[:13], audit["state"]) for name, audit in self.named().items()]
        self.assertEqual([("retired:rack:", "CANCELLED")] * 2, states)
        self.assertEqual({}, self.named("audit_templates"))
        actions = self.watcher.api.pages("/actions/detail", "actions")
        self.assertIn(victim, [action["input_parameters"]["resource_id"] for action in actions])
        self.assertEqual([], self.apply())

    def test_it_restores_preemption_after_an_upgrade_changed_the_schema(self):
        self.apply(RACK)
        # Watcher compares the installed schema with the one that it stored at its last start.
        self.cloud.databases.run(
            "watcher",
            "UPDATE strategies SET parameters_spec = REPLACE(parameters_spec, 'Share', 'Part') "
            "WHERE name = 'workload_preemption'",
        )
        self.sandbox.restart("watcher")
        self.assertEqual("CANCELLED", self.named()["preemptible:rack"]["state"])
        victim, spared = self.old(2, "spot.large")

        self.assertEqual(["rack: replace: it is CANCELLED"], self.apply(RACK))
        self.cloud.wait_for_status(victim, "DELETED")
        self.assertUntouched(spared)

    def test_it_restores_preemption_after_a_start_without_the_plugin(self):
        self.apply(RACK)
        # Watcher drops what it has stored under a name that no plugin has, and adds ours anew.
        # All of the goal's strategies, or one would stay with the goal that is dropped.
        goal = "name = 'workload_optimization'"
        of_the_goal = f"goal_id IN (SELECT id FROM goals WHERE {goal})"
        for table, ours in ("strategies", of_the_goal), ("goals", goal):
            self.cloud.databases.run(
                "watcher",
                f"UPDATE {table} SET name = REPLACE(name, 'workload', uuid) "
                f"WHERE deleted = 0 AND {ours}",
            )
        self.sandbox.restart("watcher")
        victim, spared = self.old(2, "spot.large")

        self.assertIn("rack: replace: it is CANCELLED", self.apply(RACK)[0])
        self.cloud.wait_for_status(victim, "DELETED")
        self.assertUntouched(spared)
        self.assertEqual(["rack: unchanged"], self.apply(RACK))

    def test_it_touches_nothing_but_its_own(self):
        template = self.watcher.create_template(name="rack")
        parameters = {"cpu_free_percentage": 1}
        theirs = self.watcher.create_audit(parameters, template=template, interval=600, name="rack")
        self.watcher.create_template(name="preemptible:taken")
        self.watcher.create_audit(parameters, template=template, name="preemptible:once")
        before = self.settings()

        self.apply(RACK)
        self.apply()
        for name in ("taken", "once"):
            (error,) = self.apply(RACK, {**RACK, "name": name}, code=1)
            self.assertIn(
                "audits[1].name: an audit or template that 'audit apply' did not create", error
            )
        audits, templates = self.settings()
        audits = {name: audit for name, audit in audits.items() if not name.startswith("retired:")}
        self.assertEqual(before, [audits, templates])
        self.assertIn(self.watcher.audit(theirs)["state"], ("PENDING", "ONGOING"))

    def test_a_misspelt_scope_changes_nothing(self):
        for scope, words in [
            ({"aggregates": ["rack1"]}, "scope.aggregates: Nova has no aggregate named rack1"),
            ({"zones": ["zone-c"]}, "scope.zones: Nova has no zone named zone-c"),
            ({"exclude": {"hosts": ["compute1"]}}, "scope.exclude.hosts: Nova has no host"),
            ({"exclude": {"projects": ["rob"]}}, "scope.exclude.projects: no project has"),
            ({"exclude": {"servers": [32 * "a"]}}, "scope.exclude.servers: Nova has no server"),
            ({"exclude": {"servers": ["db"]}}, "scope.exclude.servers: db is not the id"),
        ]:
            (error,) = self.apply(RACK, {**RACK, "name": "second", "scope": scope}, code=1)
            self.assertIn(f"audits.yaml: audits[1].{words}", error)
        self.assertEqual([{}, {}], self.settings())

    def test_the_old_audit_goes_on_when_watcher_refuses_the_new_one(self):
        self.apply(RACK)
        old = self.named()["preemptible:rack"]["uuid"]
        # As if Watcher ran another version of the plugin than the command does.
        swap = "UPDATE strategies SET parameters_spec = REPLACE(parameters_spec, :old, :new)"
        with contextlib.ExitStack() as undo:
            self.cloud.databases.run("watcher", swap, old=": 600,", new=": 599,")
            undo.callback(self.cloud.databases.run, "watcher", swap, old=": 599,", new=": 600,")
            parameters = {**RACK["parameters"], "shutdown_seconds": 600}
            changed = {**RACK, "interval": 20, "parameters": parameters}
            error = self.apply(changed, code=1)[-1]
        self.assertIn("rack: Watcher did not take the change: Invalid parameters", error)
        self.assertIn(self.watcher.audit(old)["state"], ("PENDING", "ONGOING"))

        # As if a later attempt had been cut short after creating the new audit.
        new = self.watcher.create_audit(
            parameters,
            template=self.named("audit_templates")["preemptible:rack"]["uuid"],
            interval=20,
            name="preemptible:rack:0123abcd",
            auto_trigger=True,
            force=True,
        )
        self.assertEqual(["rack: update: finish its replacement"], self.apply(changed))
        self.assertEqual(new, self.named()["preemptible:rack"]["uuid"])
        self.assertEqual("CANCELLED", self.watcher.audit(old)["state"])

    def test_a_suspended_audit_stays_suspended(self):
        self.apply(RACK)
        audit = self.named()["preemptible:rack"]["uuid"]
        self.wait_for(lambda: self.watcher.plans(audit))
        self.openstack("optimize", "audit", "update", audit, "replace", "state=SUSPENDED")
        self.assertEqual(["rack: unchanged (it stays suspended)"], self.apply(RACK))
        self.assertIn("is suspended", self.apply({**RACK, "interval": 20}, code=1)[0])
        self.assertEqual(["SUSPENDED"], [each["state"] for each in self.named().values()])

    def test_the_commands_and_recipes_of_the_manual(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(ROOT)
        in_its_runbook = {ROOT / command[-1] for command in commands_in("university")}
        unapplied = set(ROOT.glob("etc/audits/*.yaml")) - in_its_runbook
        for command in commands_in("pools"):
            if command[:3] == ["preemptible", "audit", "apply"]:
                self.openstack(*command)
                unapplied.discard(ROOT / command[-1])
                self.assertRunning(load_entries(ROOT / command[-1]))
        self.assertEqual(set(), unapplied)

    def assertRunning(self, entries):
        for entry in entries:
            audit = self.named()[f"preemptible:{entry.name}"]["uuid"]
            self.wait_for(lambda audit=audit: self.watcher.plans(audit))
            self.assertEqual(
                ("ONGOING", ""), (self.watcher.audit(audit)["state"], self.message(audit))
            )
