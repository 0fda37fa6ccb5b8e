"""``watcher-preemptible-exporter``."""

import argparse
import contextlib
import importlib.util
import logging
import signal
import sys
from typing import Any

import openstack.config
from keystoneauth1.exceptions import ClientException
from openstack.exceptions import SDKException

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import describe
from watcher_preemptible.common.errors import InvalidParameters, PreemptibleError

_NAME = "watcher-preemptible-exporter"
_LOOPBACK = "127.0.0.1"


def main() -> None:
    options = _parse_arguments()
    if not importlib.util.find_spec("prometheus_client"):
        sys.exit(f"{_NAME}: install watcher-preemptible[exporter] first")
    from watcher_preemptible.ops.exporter.service import Exporter

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("watcher_preemptible").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        try:
            Exporter(_clients(options.os_cloud), options).start()
        except PreemptibleError as error:
            sys.exit(f"{_NAME}: {error}")
        while True:
            signal.pause()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=_NAME,
        description="Serve Prometheus metrics about preemption, and a price table. "
        "An admin's credentials come from clouds.yaml or the OS_* variables.",
    )

    def add(name: str, metavar: str, default: object, purpose: str, kind: Any = str) -> None:
        shown = "" if default is None else f" (default: {default})"
        parser.add_argument(name, metavar=metavar, default=default, type=kind, help=purpose + shown)

    add("--os-cloud", "NAME", None, "the cloud in clouds.yaml (default: $OS_CLOUD)")
    add("--bind", "ADDRESS", _LOOPBACK, "where to listen")
    add("--port", "PORT", 9839, "the port of /metrics and /prices", int)
    add("--refresh", "SECONDS", 60, "how often to read audits, counts and the risk", seconds)
    add("--capacity-refresh", "SECONDS", 300, "how often to work out the capacity", seconds)
    age = "count a server as reclaimable only from this age, if its pools ask for less"
    add("--min-instance-age", "SECONDS", None, age, int)
    add("--prices", "FILE", None, "the price file; without it there is no /prices")
    add("--price-refresh", "SECONDS", 2700, "how often to read CloudKitty", seconds)
    add("--price-port", "PORT", None, "a second port, which serves only /prices", int)
    add("--price-bind", "ADDRESS", _LOOPBACK, "where the second port listens")
    options = parser.parse_args()
    if options.price_port is not None and not options.prices:
        parser.error("--price-port needs --prices")
    return options


def seconds(text: str) -> float:
    if not 0.1 <= float(text) <= 86400:
        raise argparse.ArgumentTypeError("must be from 0.1 to 86400")
    return float(text)


def _clients(cloud: str | None) -> Clients:
    try:
        region = openstack.config.OpenStackConfig().get_one(cloud)
        session = region.get_session()
    except (SDKException, ClientException) as error:
        raise InvalidParameters(
            f"no credentials; set OS_CLOUD or the OS_* variables: {describe(error)}"
        ) from None
    clients = Clients(
        session,
        interface=region.get_interface() or "public",
        region_name=region.get_region_name() or None,
    )
    with contextlib.suppress(ClientException):  # It starts in an outage too, and each read checks.
        clients.check_region()
    return clients
