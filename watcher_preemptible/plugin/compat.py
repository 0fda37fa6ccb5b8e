"""Where Watcher's releases differ."""

import functools
from importlib import metadata
from typing import Any

from oslo_config import cfg
from watcher.common import exception

from watcher_preemptible.common.errors import PreemptibleError

OLDEST_RELEASE = 15
_LEGACY_AUTH_GROUP = "watcher_clients_auth"

# Watcher 14 has no such exception. Nothing acts there, so any other will do.
ActionSkipped = getattr(exception, "ActionSkipped", exception.WatcherException)


@functools.cache
def check_release() -> None:
    """Raise if this Watcher is too old to preempt."""
    version = metadata.version("python-watcher")
    if int(version.split(".")[0]) < OLDEST_RELEASE:
        raise PreemptibleError(
            f"Watcher {version} cannot skip an action; release {OLDEST_RELEASE} or later is needed"
        )


def auth_group(conf: cfg.ConfigOpts) -> str:
    """Return the section with Watcher's credentials. Release 17 looks in ``[nova]`` first."""
    return (
        "nova"
        if _option(conf, "nova", "auth_type") or _option(conf, "nova", "auth_section")
        else _LEGACY_AUTH_GROUP
    )


def region_group(conf: cfg.ConfigOpts) -> str:
    """Return the section that names Nova's region. Before release 17 that is ``[nova_client]``."""
    return "nova" if hasattr(getattr(conf, "nova", None), "region_name") else "nova_client"


def endpoint(conf: cfg.ConfigOpts, service: str) -> dict[str, Any]:
    """Return where Watcher looks for a service: in ``[nova]``, or else in ``[nova_client]``."""
    legacy = f"{service}_client"
    options = {
        "interface": _option(conf, service, "valid_interfaces")
        or _option(conf, legacy, "endpoint_type")
        or _option(conf, legacy, "interface"),
        "region_name": _option(conf, service, "region_name")
        or _option(conf, legacy, "region_name"),
        "endpoint_override": _option(conf, service, "endpoint_override"),
    }
    return {name: value for name, value in options.items() if value}


def _option(conf: cfg.ConfigOpts, group: str, name: str) -> Any:
    return getattr(getattr(conf, group, None), name, None)
