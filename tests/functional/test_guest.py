"""The guest's script against Nova's metadata API, with drills and a real notice."""

import signal

from tests.functional import manual
from watcher_preemptible.workflow.guest_notice import TIME_KEY

HOOK = '#!/bin/sh\necho "hook $1 $PREEMPT_ACTION $PREEMPT_AT $PREEMPT_SECONDS_LEFT."\n'


class TestGuest(manual.ManualTestCase):
    def watch(self, server):
        hook = self.directory / "hook"
        hook.write_text(HOOK)
        hook.chmod(0o755)
        script, url = manual.ROOT / "guest" / "preemption-watch", self.cloud.metadata_url(server)
        options = "--interval 0.2 --state-dir . --power-off-with 'echo stand-in for poweroff'"
        return self.background(f"'{script}' --url {url} {options} hook")

    def metadata(self, server):
        return self.cloud.server(server)["metadata"]

    def test_a_drill_runs_the_hook_and_ends_without_harm(self):
        drill = manual.commands("tenants")[-1]
        server = self.cloud.boot("spot.shelve", name="worker-1", metadata={"mine": "kept"})
        self.cloud.boot(name="worker-10")
        guest = self.watch(server)

        rehearsal = self.background(drill, "alice")
        due, left = guest.find(r"hook notice shelve (\S+) (\d+)\.").groups()
        self.assertEqual(due, self.metadata(server)[TIME_KEY])
        self.assertIn(int(left), range(1, 61))
        guest.find(r"(?s)hook notice.*stand-in for poweroff")

        guest.stop()  # As when the server is shelved.
        self.assertEqual(0, rehearsal.stop(signal.SIGINT))
        self.assertEqual({"mine": "kept"}, self.metadata(server))
        self.watch(server).find(r"hook withdrawn")

        output = self.shell(f"openstack preemptible drill {server} --seconds 1", "alice").stdout
        self.assertIn("The notice is withdrawn.", output)
        self.assertEqual({"mine": "kept"}, self.metadata(server))
        refusal = self.shell(f"openstack preemptible drill {server}", "bob", fails=True).stderr
        self.assertIn(server, refusal)
        self.assertEqual({"mine": "kept"}, self.metadata(server))
        self.assertUntouched(server)

    def test_a_drill_leaves_a_real_notice_alone(self):
        (server,) = self.old()
        guest = self.watch(server)
        drill = f"openstack preemptible drill {server} --seconds 600 --action shelve"
        rehearsal = self.background(drill, "alice")
        guest.find("hook notice shelve")

        plan = self.plan_for(cpu_free_percentage=100, notice_seconds=600)
        self.watcher.start_plan(plan)
        due = guest.find(r"hook notice delete (\S+)")[1]
        self.assertEqual(0, rehearsal.stop(signal.SIGTERM))
        self.assertIn("under notice already", self.shell(drill, "alice", fails=True).stderr)
        self.assertEqual(due, self.metadata(server)[TIME_KEY])
        self.assertNotIn("withdrawn", guest.log.read_text())

        cancel = [{"op": "replace", "path": "/state", "value": "CANCELLING"}]
        self.watcher.api.patch(f"/action_plans/{plan}", cancel)
        guest.find("hook withdrawn")
        self.watcher.wait_for_plan(plan)
