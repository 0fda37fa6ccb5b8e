"""One sandbox for all functional tests, and a test case that starts from an empty cloud.

``SANDBOX_DIR`` names a sandbox to use and leave running; without it, one is started and
removed at exit. ``SANDBOX_FULL=1`` makes that one full, and ``SANDBOX_REAL=1`` real.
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

from watcher_preemptible_sandbox import faults, reset
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.driver import SandboxDriver
from watcher_preemptible_sandbox.waiting import wait_for

HOUR = 3600


def sandbox_kind():
    directory = os.environ.get("SANDBOX_DIR")
    if directory and Sandbox(directory).exists:
        return Sandbox(directory).settings.kind
    if os.environ.get("SANDBOX_REAL") == "1":
        return "real"
    return "full" if os.environ.get("SANDBOX_FULL") == "1" else "light"


def needs_full(test):
    """Skip a test, or a class of tests, on any sandbox but the full one."""
    test = testtools.skipUnless(sandbox_kind() == "full", "needs the full sandbox")(test)
    test.needs_full = True
    return test


def needs_real(test):
    """Skip a test, or a class of tests, on a sandbox without Cinder, Neutron and libvirt."""
    test = testtools.skipUnless(sandbox_kind() == "real", "needs the real sandbox")(test)
    test.needs_real = True
    return test


def needs_sandbox(test):
    """Keep a test, or a class of tests, that starts a sandbox of its own out of the quick run."""
    test.needs_sandbox = True
    return test


def stops_sandbox(test):
    """Run a test, or a class of tests, last, so that no other has to start the sandbox again."""
    test.stops_sandbox = True
    return test


def takes_long(test):
    """Run a test, or a class of tests, early, so that no worker is left alone with it."""
    test.takes_long = True
    return test


def only_with_all(test):
    """Leave a test, or a class of tests, to ``tools/test --all``."""
    test.only_with_all = True
    return test


@functools.cache
def shared_sandbox():
    """The sandbox, and the one driver of its cloud, which keeps its tokens between tests."""
    kind = {"full": sandbox_kind() != "light", "real": sandbox_kind() == "real"}
    if directory := os.environ.get("SANDBOX_DIR"):
        sandbox = Sandbox(directory)
        sandbox.up(**kind)
    else:
        sandbox = Sandbox(tempfile.mkdtemp(prefix="sandbox-"))
        sandbox.up(**kind)
        atexit.register(shutil.rmtree, sandbox.directory)
        atexit.register(sandbox.down)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that those run then too.
    return sandbox, SandboxDriver(sandbox.settings)


@needs_sandbox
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
        faults.clear(self.sandbox.settings)
        self.sandbox.restore(self.options, self.scheduler)
        self._mark_logs()
        self.addOnException(self._attach_logged_errors)  # Already, for a reset that fails.
        reset.reset(self.cloud)
        self._mark_logs()

    def _mark_logs(self):
        """Leave out what the services have logged so far."""
        logs = (self.sandbox.process(name).log for name in self.sandbox.status())
        self._log_sizes = {log: log.stat().st_size for log in logs}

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
