"""The guest's hooks, with stand-ins that record what Slurm and Kubernetes would be told."""

import io
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import fixtures
import testtools

from watcher_preemptible.common.clock import wait_until
from watcher_preemptible.common.times import to_text

GUEST = Path(__file__).parents[2] / "guest"


class GuestTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.directory = Path(self.useFixture(fixtures.TempDir()).path)
        self.log = self.directory / "log"
        self.log.touch()

    def program(self, name, body=""):
        path = self.directory / name
        path.write_text(f'#!/bin/sh\necho "{name} $*" >> {self.log}\n{body}\n')
        path.chmod(0o755)
        return path


class ExampleHooksTest(GuestTestCase):
    def told(self, hook, event, answer="", **variables):
        self.log.write_text("")
        for name in ("sinfo", "kubectl", "scancel", "sleep"):
            self.program(name, f"echo '{answer}'")
        self.program("squeue", "echo 7; echo 8")
        self.program("scontrol", '[ "$2" != 7 ]')
        environment = {
            "PATH": f"{self.directory}{os.pathsep}{os.environ['PATH']}",
            **dict.fromkeys(("SLURM_NODE", "KUBERNETES_NODE"), "n1"),
            "PREEMPT_AT": "soon",
            "PREEMPT_SECONDS_LEFT": "0",
            **variables,
        }
        command = [GUEST / "hooks" / hook, event]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return self.log.read_text()

    def test_slurm_is_drained_and_resumed_unless_an_administrator_drained_it(self):
        told = self.told("slurm", "notice")
        self.assertIn("scontrol update NodeName=n1 State=DRAIN", told)
        self.assertIn("scontrol requeue 8", told)
        for reason in ("preemption notice", "preemption notice : Not responding"):
            self.assertIn("State=RESUME", self.told("slurm", "withdrawn", reason))
        for event in ("notice", "withdrawn"):
            self.assertNotIn("scontrol update", self.told("slurm", event, "bad disk"))

    def test_slurm_jobs_get_the_notice_to_checkpoint_before_they_are_requeued(self):
        told = self.told("slurm", "notice", PREEMPT_SECONDS_LEFT="300")
        self.assertRegex(told, r"State=DRAIN.*\nsleep 270\nsqueue.*\nscontrol requeue 7")
        told = self.told(
            "slurm", "notice", PREEMPT_SECONDS_LEFT="300", SLURM_CHECKPOINT_SIGNAL="USR1"
        )
        self.assertRegex(told, r"scancel --nodelist=n1 .*--signal=USR1\nsleep 270")

    def test_kubernetes_is_drained_and_uncordoned_unless_an_administrator_cordoned_it(self):
        self.assertRegex(self.told("kubernetes", "notice"), r"annotate.*\n.*drain n1.*timeout=1s")
        self.assertIn("uncordon n1", self.told("kubernetes", "withdrawn", "soon"))
        self.assertNotIn("annotate", self.told("kubernetes", "notice", "true"))
        self.assertNotIn("uncordon", self.told("kubernetes", "withdrawn"))


class WatchScriptTest(GuestTestCase):
    def follow(self, hook, notice, calls):
        def done():
            hook.follow(notice)
            return self.log.read_text().split()[1::2] == calls

        self.assertTrue(wait_until(done, 60), self.log.read_text())

    def hook(self, body):
        self.useFixture(fixtures.FakeLogger())
        script = runpy.run_path(str(GUEST / "preemption-watch"))
        hook = script["Hook"](self.program("hook", body), self.directory / "marker")
        self.addCleanup(hook.stop)
        return hook

    def test_a_hook_that_fails_runs_again_until_it_works(self):
        hook = self.hook(f'[ "$(wc -l < {self.log})" -gt 1 ]')
        self.follow(hook, ("delete", "no time"), ["notice", "notice"])
        self.assertTrue(wait_until(lambda: hook.follow(("delete", "no time")) or not hook.due, 60))
        self.assertEqual(2, len(self.log.read_text().splitlines()))

    def test_a_shelve_that_was_due_before_the_guest_booted_is_no_notice(self):
        is_served = runpy.run_path(str(GUEST / "preemption-watch"))["is_served"]
        overdue, long_ago = to_text(time.time() - 1), "2001-01-01T00:00:00Z"
        self.assertTrue(is_served("shelve", long_ago))
        self.assertTrue(is_served(None, long_ago))
        for notice in ("shelve", overdue), ("shelve", "no time"), ("delete", long_ago):
            self.assertFalse(is_served(*notice))

    def test_the_keys_that_go_as_a_shelve_begins_are_no_reprieve_for_a_while(self):
        hook = self.hook("")
        for seconds_ago, is_withdrawn in (1, False), (600, True), (-600, True):
            hook.follow(("shelve", to_text(time.time() - seconds_ago)))
            hook.follow(None)
            self.assertEqual(is_withdrawn, hook.notice is None)

    def test_a_withdrawal_stops_a_drain_that_is_still_running(self):
        hook = self.hook('[ "$1" = withdrawn ] || sleep 600')
        self.follow(hook, ("delete", "2026-01-01T00:00:00Z"), ["notice"])
        drain = hook.process
        self.follow(hook, None, ["notice", "withdrawn"])
        self.assertIsNotNone(drain.poll())


class PowerOffTest(GuestTestCase):
    """Only a stand-in is ever run. The real ``poweroff`` is not on the path."""

    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.useFixture(fixtures.EnvironmentVariable("PATH", str(self.directory)))
        self.script = runpy.run_path(str(GUEST / "preemption-watch"))
        self.notice = "delete", to_text(time.time() + 3000)

    def begin(self, hook="", stand_in=""):
        self.log.write_text("")
        command = [self.program("off", stand_in), "now"]
        self.hook = self.script["Hook"](self.program("hook", hook), self.directory / "m", command)
        self.addCleanup(self.hook.stop)

    def look(self, *notices):
        """Show it each in turn, and let any hook end in between. Return all that has run."""
        for notice in notices:
            self.hook.follow(notice)
            if self.hook.process:
                self.hook.process.wait()
        return self.log.read_text().splitlines()

    def test_it_powers_off_once_after_a_hook_that_succeeded(self):
        self.begin()
        self.assertEqual([], self.look(None, None))
        self.assertEqual(["hook notice"], self.look(self.notice))
        self.assertEqual(["hook notice", "off now"], self.look(*3 * [self.notice]))

    def test_never_after_a_hook_that_failed(self):
        self.begin(hook="exit 1")
        self.assertEqual(3 * ["hook notice"], self.look(*3 * [self.notice]))

    def test_never_while_the_hook_runs(self):
        os.mkfifo(self.directory / "silence")
        self.begin(hook=f"read -r line < {self.directory / 'silence'}")
        for _ in range(3):
            self.hook.follow(self.notice)
        self.assertNotIn("off", self.log.read_text())

    def test_never_for_a_notice_that_was_withdrawn_while_the_hook_ran(self):
        self.begin()
        self.assertEqual(["hook notice", "hook withdrawn"], self.look(self.notice, *3 * [None]))

    def test_never_for_a_notice_that_has_run_out(self):
        overdue = to_text(time.time() - 1)
        for first, then in (
            (("delete", overdue), ("delete", overdue)),
            (("delete", "no time"), ("delete", "no time")),
            (("shelve", overdue), None),
        ):
            self.begin()
            self.assertEqual(["hook notice"], self.look(first, then, then))

    def test_a_new_notice_needs_its_own_hook_first(self):
        self.begin()
        later = "shelve", self.notice[1]
        self.assertEqual(2 * ["hook notice"] + ["off now"], self.look(self.notice, later, later))

    def test_a_command_that_fails_is_tried_again_while_the_notice_stands(self):
        self.begin(stand_in="exit 1")
        ran = self.look(*3 * [self.notice], None, None)
        self.assertEqual(["hook notice", "off now", "off now", "hook withdrawn"], ran)

    def command_of(self, *options):
        arguments = [*options, "--state-dir", str(self.directory), str(self.program("hook"))]
        self.patch(sys, "argv", ["preemption-watch", *arguments])
        return self.script["parse_arguments"]().power_off

    def test_it_is_off_unless_asked_for_and_needs_a_command_that_exists(self):
        self.patch(sys, "stderr", errors := io.StringIO())
        for options, words in (
            (["--power-off"], "poweroff is no command here"),
            (["--power-off-with", " "], "give a command"),
            (["--power-off-with", "off 'now"], "--power-off-with: invalid command"),
        ):
            self.assertRaises(SystemExit, self.command_of, *options)
            self.assertIn(words, errors.getvalue())
        self.program("poweroff")
        self.assertIsNone(self.command_of())
        self.assertEqual(["poweroff"], self.command_of("--power-off"))
        self.assertEqual(["hook", "-h now"], self.command_of("--power-off-with", "hook '-h now'"))
