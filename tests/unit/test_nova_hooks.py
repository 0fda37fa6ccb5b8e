"""Our code in Nova's processes. Nova's options cannot share a process with Watcher's."""

import subprocess
import sys

import testtools

SCRIPT = """
import sys
from watcher_preemptible.scheduler import filters
from watcher_preemptible.scheduler.nova_compat import hooks
print("highspy" in sys.modules)

def check():
    try:
        print(hooks.check_scheduler_hooks())
    except SystemExit as error:
        print(error)

check()
hooks.manager.SchedulerManager._schedule = lambda self: None
check()
del hooks.top_models.BuildRequest
check()
"""


class HooksTest(testtools.TestCase):
    def test_the_filters_need_no_solver_and_a_lost_hook_is_named(self):
        output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
        self.assertEqual(0, output.returncode, output.stderr)
        solver_loaded, intact, uncalled, missing = output.stdout.splitlines()
        self.assertEqual(("False", "None"), (solver_loaded, intact))
        self.assertIn("lacks a call of _get_all_host_states", uncalled)
        self.assertIn("lacks BuildRequest.id", missing)
