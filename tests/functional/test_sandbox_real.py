"""The real sandbox keeps to itself, and leaves nothing behind."""

import subprocess

import fixtures
import psutil
import testtools

from tests.functional import base
from watcher_preemptible_sandbox import guest, reset, services, volumes
from watcher_preemptible_sandbox.errors import SandboxError
from watcher_preemptible_sandbox.guest import DiskRecord


class TestWithoutASandbox(testtools.TestCase):
    def test_missing_packages_are_named(self):
        folder = self.useFixture(fixtures.TempDir())
        for program in ("mariadbd", "mariadb-install-db", "rabbitmq-server", "epmd"):
            subprocess.run(["install", "/dev/null", folder.join(program)], check=True)
        command = [services.SCRIPTS / "watcher-preemptible-sandbox", "up", "--real"]
        with fixtures.EnvironmentVariable("PATH", folder.path):
            result = subprocess.run(command, cwd=folder.path, capture_output=True, text=True)
        self.assertEqual(1, result.returncode)
        self.assertThat(
            result.stderr,
            testtools.matchers.MatchesRegex(
                r"The real sandbox needs .*qemu-img.*apt-get install .* qemu-utils\n$"
            ),
        )

    def test_only_a_guests_latest_whole_boot_is_read(self):
        first = "\ndisk: boots=0009 clean=0000\nguest: up\n"
        second = "\ndisk: boots=000a clean=0001\ndisk: boots=0001 clean=0000"
        self.assertEqual([], guest.records_in_console(second))
        self.assertEqual(
            [DiskRecord(10, True), DiskRecord(1, False)],
            guest.records_in_console(f"{first}{second}\nguest: up\n"),
        )

    def test_a_shutdown_time_that_the_guest_cannot_count_is_refused(self):
        for seconds in (-1, 3601, float("nan")):
            error = self.assertRaises(SandboxError, guest.build_image, seconds)
            self.assertIn("shutdown_seconds must be 0 to 3600", str(error))


@base.needs_real
@base.stops_sandbox
class TestRealSandbox(base.SandboxTestCase):
    scheduler = "preemptible"  # As the tests before it, which spares a restart.

    def test_it_listens_on_loopback_resets_and_leaves_no_process(self):
        cloud = self.cloud
        port = cloud.networks.add_port(cloud.networks.create())
        cloud.networks.add_floating_ips(port)
        cloud.boot(host="compute-1", volumes=[volumes.new_root()], networks=[{"port": port["id"]}])
        cloud.volumes.set_quota(volumes=1)
        cloud.networks.set_quota(network=1)

        reset.reset(cloud)

        self.assertEqual(([], []), (cloud.volumes.all(), cloud.networks.all("network")))
        cloud.networks.create()
        networks = [{"uuid": cloud.networks.create()}]
        roots = [volumes.new_root(), volumes.mapping(cloud.volumes.create())]
        server = cloud.boot(host="qemu-2", volumes=roots, networks=networks)
        cloud.wait_for_guest(server)
        leaders = [psutil.Process(self.sandbox.process(name).pid) for name in self.sandbox.status()]
        family = [each for leader in leaders for each in (leader, *leader.children(recursive=True))]
        (qemu,) = [each for each in family if server in self.arguments_of(each)]
        self.assertNotIn("-netdev", qemu.cmdline())
        ids = {each.pid for each in family}
        listening = {
            each.laddr.ip
            for each in psutil.net_connections("inet")
            if each.pid in ids and not each.raddr
        }
        self.assertEqual({"127.0.0.1"}, listening - {"::1"})

        self.sandbox.down()

        # An orphan that has ended stays listed until the machine's init has collected it.
        self.assertEqual([], [each for each in family if self.arguments_of(each)])

    def arguments_of(self, process):
        """Nothing, once it has ended."""
        try:
            return process.cmdline() if process.is_running() else []
        except psutil.NoSuchProcess:
            return []
