"""A private libvirt daemon for each QEMU host of the real sandbox."""

import functools
import os
import platform
import shutil
import subprocess
from pathlib import Path

from watcher_preemptible_sandbox import layout
from watcher_preemptible_sandbox.errors import SandboxError
from watcher_preemptible_sandbox.service import Service
from watcher_preemptible_sandbox.settings import Settings

PACKAGES = (
    "binutils gcc libvirt-clients libvirt-daemon libvirt-daemon-driver-qemu libvirt-dev pkgconf "
    "python3-dev qemu-system-x86 qemu-utils"
)
_PROGRAMS = ("as", "ld", "libvirtd", "qemu-img", "qemu-system-x86_64", "unshare", "virsh")
#: Debian keeps libvirtd, mkfs and mkswap off the path of users other than root.
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
# Without the drivers for networks and firewalls, it has no code that could change those.
_DRIVERS = ("qemu", "nodedev", "secret", "storage")
# Guests leave their daemon's process group, but not its PID namespace: they end when it does.
# Its network namespace is empty, and its host name is the hypervisor's.
_UNSHARE = ("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--net", "--uts")
_READY = "libvirtd listens"
# A socket's path has a short limit, so the daemon sees its folder as /run.
# As any user but root, it keeps all its files there, and manages nothing of the machine's.
_SCRIPT = f"""
set -e
hostname "$1"
mount --no-mtab --bind "$2" /run
unshare --map-user=1 --map-group=1 libvirtd &
until [ -S /run/libvirt/libvirt-sock ]; do kill -0 $!; sleep 0.1; done
echo {_READY}
wait
"""


def check_installed() -> None:
    missing = [program for program in _PROGRAMS if not shutil.which(program, path=SEARCH_PATH)]
    if missing or not _installed_drivers():
        raise SandboxError(
            f"The real sandbox needs {', '.join(missing) or 'the QEMU driver of libvirt'}; "
            f"on Debian, run: apt-get install --no-install-recommends {PACKAGES}"
        )
    if platform.machine() != "x86_64":
        raise SandboxError(f"The real sandbox needs an x86_64 machine, not {platform.machine()}")
    trial = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    if trial.returncode:
        raise SandboxError(f"The real sandbox needs user namespaces: {trial.stderr.strip()}")


def service_name(host: str) -> str:
    return f"libvirtd-{host}"


def uri(host: str) -> str:
    """Relative to the sandbox's directory, where its processes run, to keep the path short."""
    return f"qemu+unix:///session?socket=data/{service_name(host)}/libvirt/libvirt-sock"


def service(settings: Settings, host: layout.HostSpec) -> Service:
    name = service_name(host.name)
    folders = ("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME")
    return Service(
        name,
        [*_UNSHARE, "sh", "-c", _SCRIPT, "sh", host.node, str(settings.data(name))],
        environment={
            **dict.fromkeys(folders, "/run"),
            "LIBVIRT_DRIVER_DIR": "/run/drivers",
            "PATH": SEARCH_PATH,
        },
        ready_text=_READY,
        before_start=functools.partial(_prepare, host=host),
    )


def virsh(settings: Settings, host: str, *arguments: str) -> str:
    command = ["virsh", "--quiet", "--connect", uri(host), *arguments]
    result = subprocess.run(command, cwd=settings.directory, capture_output=True, text=True)
    if result.returncode:
        raise SandboxError(f"virsh {' '.join(arguments)} failed on {host}: {result.stderr.strip()}")
    return result.stdout


def _installed_drivers() -> Path | None:
    patterns = ("lib*/libvirt/*/libvirt_driver_qemu.so", "lib/*/libvirt/*/libvirt_driver_qemu.so")
    return next((file.parent for each in patterns for file in Path("/usr").glob(each)), None)


def _prepare(settings: Settings, host: layout.HostSpec) -> None:
    home = settings.data(service_name(host.name))
    # What a killed daemon knew of running guests is wrong, and their process ids are reused.
    for stale in ("drivers", "libvirt/qemu/run"):
        shutil.rmtree(home / stale, ignore_errors=True)
    (home / "libvirt" / "libvirt-sock").unlink(missing_ok=True)
    for folder in ("drivers", "libvirt/qemu/log"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    for driver in _DRIVERS:
        file = f"libvirt_driver_{driver}.so"
        (home / "drivers" / file).symlink_to(f"{_installed_drivers()}/{file}")
    (home / "libvirt" / "libvirtd.conf").write_text(
        f'host_uuid = "{host.uuid}"\nauth_unix_rw = "none"\nlog_outputs = "3:stderr"\n'
        # A compute service that a test has stalled keeps its connection.
        "keepalive_interval = -1\n"
    )
    (home / "libvirt" / "qemu.conf").write_text(
        'stdio_handler = "file"\nsecurity_driver = "none"\ncgroup_controllers = []\nmax_core = 0\n'
    )
