"""Carries nominations between schedulers on Nova's own topic, as Nova does with aggregates."""

from typing import Any

import oslo_messaging as messaging
from nova import context as nova_context
from nova import rpc
from nova.scheduler import rpcapi
from oslo_log import log

from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.scheduler.preemption.nominations import Nominations

LOG = log.getLogger(__name__)


class Peers:
    """An RPC endpoint, whose public methods other schedulers can call."""

    target = messaging.Target(topic=rpcapi.RPC_TOPIC, namespace="preemptible", version="2.0")

    def __init__(self) -> None:
        self.nominations = Nominations(self._send, REAL_CLOCK)

    def announce(self, context: Any, nominations: list[dict[str, Any]]) -> None:
        self.nominations.hear(nominations)

    def _send(self, nominations: list[dict[str, Any]]) -> None:
        everyone = rpc.get_client(self.target).prepare(fanout=True, retry=0)
        try:
            everyone.cast(nova_context.get_admin_context(), "announce", nominations=nominations)
        except Exception as error:  # Brokers raise errors of their own, and none may end a wait.
            LOG.warning("Cannot tell the other schedulers of a waiting request: %s", error)
