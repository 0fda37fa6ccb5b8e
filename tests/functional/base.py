"""One sandbox for all functional tests, and a test case that starts from an empty cloud.

``SANDBOX_DIR`` names a sandbox to use and leave running; without it, one is started and
removed at exit. ``SANDBOX_FULL=1`` makes that one a full sandbox.
"""

import atexit
import fcntl
import functools
import os
import shutil
import signal
import tempfile

import testtools
from testtools import content

from watcher_preemptible.sandbox import knobs, reset
from watcher_preemptible.sandbox.audits import Audits
from watcher_preemptible.sandbox.cloud import Cloud
from watcher_preemptible.sandbox.control import Sandbox
from watcher_preemptible.sandbox.errors import SandboxError
from watcher_preemptible.sandbox.waiting import wait_for

HOUR = 3600


def _is_full():
    directory = os.environ.get("SANDBOX_DIR")
    if directory and Sandbox(directory).exists:
        return Sandbox(directory).settings.full
    return os.environ.get("SANDBOX_FULL") == "1"


def needs_full(test):
    """Skip a test, or a class of tests, on the light sandbox."""
    test = testtools.skipUnless(_is_full(), "needs the full sandbox")(test)
    test.needs_full = True
    return test


@functools.cache
def shared_sandbox():
    """The sandbox, and the one view of its cloud, which keeps its tokens between tests."""
    if directory := os.environ.get("SANDBOX_DIR"):
        sandbox = Sandbox(directory)
        sandbox.up(full=_is_full())
    else:
        sandbox = Sandbox(tempfile.mkdtemp(prefix="sandbox-"))
        try:
            sandbox.up(full=_is_full())
        except SandboxError:  # Sandboxes that start side by side can pick the same free port.
            sandbox.up(full=_is_full())
        atexit.register(shutil.rmtree, sandbox.directory)
        atexit.register(sandbox.down)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that those run then too.
    return sandbox, Cloud(sandbox.settings)


class SandboxTestCase(testtools.TestCase):
    """Gives ``sandbox`` for the processes, ``cloud`` for Nova and Placement, and ``watcher``."""

    #: Options for this class's tests, as ``{project: {section: {option: value}}}``. Unlike
    #: ``sandbox.configure()`` in each test, they cost one restart for the whole class.
    options = {}
    scheduler = "stock"

    wait_for = staticmethod(wait_for)

    def setUp(self):
        super().setUp()
        self.sandbox, self.cloud = shared_sandbox()
        self.watcher = Audits(self.cloud.admin.watcher)
        # Test runners that share a sandbox take turns.
        lock = (self.sandbox.directory / "run" / "test.lock").open("w")
        self.addCleanup(lock.close)
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Before any restart: Nova does not come up while a delete is told to hang.
        knobs.clear(self.sandbox.settings)
        self.sandbox.restore(self.options, self.scheduler)
        reset.reset(self.cloud)
        logs = (self.sandbox.process(name).log for name in self.sandbox.status())
        self._log_sizes = {log: log.stat().st_size for log in logs}
        self.addOnException(self._attach_logged_errors)

    def logged(self, service):
        """What a service, or every service of a project, has logged during this test."""
        logs = self.sandbox.directory.glob(f"logs/{service}*.log")
        return "".join(self._logged_in(log) for log in sorted(logs))

    def _logged_in(self, log):
        with log.open("rb") as file:
            file.seek(self._log_sizes.get(log, 0))
            return file.read().decode(errors="replace")

    def _attach_logged_errors(self, _exception):
        for log in self._log_sizes:
            if errors := [line for line in self._logged_in(log).splitlines() if " ERROR " in line]:
                self.addDetail(log.name, content.text_content("\n".join(errors[-60:])))
