"""The scheduler's options, and its clients."""

import functools
from typing import Any

import nova.conf
from keystoneauth1 import loading

from watcher_preemptible.clients import Clients
from watcher_preemptible.records.boot_plan import LEASE_SECONDS
from watcher_preemptible.scheduler import options

CONF = nova.conf.CONF
SECTION = options.register(CONF)


def new_clients() -> Clients:
    """Return clients with a session of their own, and so their own time-out, on a shared token."""
    group, auth = _credentials()
    return Clients(
        loading.load_session_from_conf_options(CONF, group, auth=auth),
        retries=0,
        endpoints={"placement": {"endpoint_override": CONF.placement.endpoint_override}},
        interface=CONF.placement.valid_interfaces,
        region_name=CONF.placement.region_name,
        region_option="[placement] region_name in nova.conf",
    )


def shared_clients() -> Clients:
    """Return clients for all the requests that wait in one process."""
    clients = new_clients()
    clients.keep_connections()
    # A Watcher that hangs must leave a waiter the time to renew its nomination.
    clients.watcher.timeout = LEASE_SECONDS / 2
    return clients


@functools.cache
def _credentials() -> tuple[str, Any]:
    group = options.GROUP if SECTION.auth_type or SECTION.auth_section else "placement"
    return group, loading.load_auth_from_conf_options(CONF, group)
