"""The OpenStackClient plugin. Every ``openstack`` command loads it, so it imports nothing."""

import argparse
from typing import Any

API_NAME = "preemptible"
API_VERSION_OPTION = "os_preemptible_api_version"
DEFAULT_API_VERSION = "1"
API_VERSIONS = {"1": "watcher_preemptible.clients.Clients"}


def make_client(manager: Any, **options: Any) -> Any:
    from watcher_preemptible.clients import Clients

    interface = manager.interface or "public"
    where = {"interface": interface, "region_name": manager.region_name}
    clients = Clients(manager.session, **where, **options)
    clients.check_region()  # Now, since a command that keeps running takes it for an outage.
    return clients


def build_option_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    return parser
