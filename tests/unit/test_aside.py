import subprocess
import sys

import testtools

from watcher_preemptible.common.aside import computed_aside

# The work ends only once another green thread has had a turn.
UNDER_EVENTLET = """
import eventlet
eventlet.monkey_patch()
import threading
from watcher_preemptible.common.aside import computed_aside

began, answered = [], []

def other():
    while not began:
        eventlet.sleep(0.01)
    answered.append(True)

def work():
    began.append(True)
    return any(answered for _ in range(10**8))

threading.Thread(target=other).start()
print(computed_aside(work))
"""


class AsideTest(testtools.TestCase):
    def test_under_eventlet_other_threads_run_meanwhile(self):
        command = [sys.executable, "-W", "ignore", "-c", UNDER_EVENTLET]
        self.assertEqual("True\n", subprocess.check_output(command, text=True))

    def test_an_error_reaches_the_caller(self):
        self.assertRaises(ZeroDivisionError, computed_aside, lambda: 1 / 0)
