"""Carries reservations between schedulers on Nova's own topic, as Nova does with aggregates."""

import threading
import time
from typing import Any

import oslo_messaging as messaging
from nova import context as nova_context
from nova import rpc
from nova.scheduler import rpcapi
from oslo_log import log

from watcher_preemptible.scheduler.waiting.reservations import RENEW_SECONDS, Reservations

LOG = log.getLogger(__name__)


class Peers:
    """An RPC endpoint, whose public methods other schedulers can call."""

    target = messaging.Target(topic=rpcapi.RPC_TOPIC, namespace="preemptible", version="1.0")

    def __init__(self) -> None:
        self.reservations = Reservations(self._send)

    def announce(self, context: Any, hold: dict[str, Any]) -> None:
        self.reservations.hear(hold)

    def _send(self, reservation: dict[str, Any]) -> None:
        everyone = rpc.get_client(self.target).prepare(fanout=True, retry=0)
        try:
            everyone.cast(nova_context.get_admin_context(), "announce", hold=reservation)
        except Exception as error:  # Brokers raise errors of their own, and none may end a wait.
            LOG.warning("Cannot tell the other schedulers of a waiting request: %s", error)


def keep_renewing(reservations: Reservations) -> None:
    def renew() -> None:
        while True:
            time.sleep(RENEW_SECONDS)
            reservations.renew()

    threading.Thread(target=renew, daemon=True).start()
