"""What must be installed for each kind of sandbox."""

import importlib.util

from watcher_preemptible_sandbox import backends, libvirtd
from watcher_preemptible_sandbox.errors import SandboxError

_EXTRA_MODULES = {
    "sandbox": ("glance", "keystone", "nova", "placement", "waitress", "watcher"),
    "real": ("cinder", "libvirt", "neutron"),
    "dashboard": ("horizon", "watcher_dashboard"),
}


def check(kind: str) -> None:
    """Raise an error that says what to install, if anything that this kind adds is missing."""
    if kind != "light":
        backends.check_installed()
    if kind == "real":
        libvirtd.check_installed()  # First, since the extra cannot be built without them.
        check_extra("real")


def check_extra(extra: str = "sandbox") -> None:
    if missing := [name for name in _EXTRA_MODULES[extra] if not importlib.util.find_spec(name)]:
        raise SandboxError(
            f"The sandbox needs {', '.join(missing)}; "
            f"install watcher-preemptible with its extra: 'watcher-preemptible[{extra}]'"
        )
