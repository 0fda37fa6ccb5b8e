"""Rounds of host maintenance, and the count of what became of the moves.

The churn keeps the cloud too full for many of them, and its operator calls most drains off.
"""

import contextlib
from collections import Counter

from tests.soak import scenario
from tests.soak.checker import seconds
from watcher_preemptible.clients import Clients
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.records.clearing import Clearing
from watcher_preemptible.records.runner import AuditRunner
from watcher_preemptible_sandbox.client import Client

_CALL_SECONDS = 15
_MOVERS = 5
_LONGEST_WAIT = 120


class _Impatient(Clock):
    """A fault can leave an audit or a plan running for good."""

    def wait_until(self, look, seconds=_LONGEST_WAIT):
        return super().wait_until(look, min(seconds, _LONGEST_WAIT))


class Maintenance:
    """In each cell, one host gets movable servers and is drained, so that they go to the other."""

    def __init__(self, cloud, tenants, random):
        self._clients = Clients(Client(cloud.settings).session)
        self._clients.limit_calls(_CALL_SECONDS)
        self._tenants, self._random = tenants, random
        self._groups = {policy: cloud.create_group(policy) for policy in scenario.GROUP_POLICIES}
        hosts = scenario.hosts_in_scope(cloud.settings)
        self._sources, self._destinations = hosts[::2], hosts[1::2]

    def move_in(self):
        """Fill the sources of an empty cloud. Now and then, a group forbids a move."""
        strict, *soft = self._groups.values()
        for source, destination in zip(self._sources, self._destinations, strict=True):
            for group in [strict, *self._random.choices([None, None, *soft], k=_MOVERS - 1)]:
                self._tenants.boot_movable(source, group)
            if self._random.random() < 0.25:
                self._tenants.boot_movable(destination, strict)

    def drain(self):
        """Return how many were moved."""
        audits, moved = AuditRunner(self._clients, Initiator.DRAIN), 0
        clearing = Clearing(
            audits, "drain", {"drain_hosts": list(self._sources)}, clock=_Impatient()
        )
        with contextlib.suppress(PreemptibleError):  # A service is down.
            for row in clearing.run(_MOVERS * len(self._sources)):
                moved += row.outcome == "moved"
        return moved


def count_moves(actions, grouped):
    """Count them by outcome, and the finished ones by what they went through."""
    moves = [
        (a["state"], a["input_parameters"])
        for a in actions
        if a["action_type"] == "preempt_migrate"
    ]
    finished = [inputs for state, inputs in moves if state == "SUCCEEDED"]
    copied = finished + [inputs for _state, inputs in moves if _timed_out(inputs)]

    def was_queued(own):
        """Nova had its order during another copy off its host, which then ended first."""
        ordered, ended = seconds(own["done_at"]), seconds(own["ended_at"])
        return any(
            seconds(other["done_at"]) < ordered < seconds(other["ended_at"]) - 2 < ended - 2
            for other in copied
            if other["host"] == own["host"] and "ended_at" in other
        )

    return {
        **Counter(_outcome(*each) for each in moves),
        "finished, of a group's member": sum(each["resource_id"] in grouped for each in finished),
        "finished, after Nova's queue": sum(
            was_queued(each) for each in finished if "ended_at" in each
        ),
    }


def _timed_out(inputs):
    return "took more" in inputs.get("immovable", "")


def _outcome(state, inputs):
    if state != "FAILED":
        return "finished" if state == "SUCCEEDED" else state.lower()
    if _timed_out(inputs):
        return "timed out"
    return "refused" if "refused_by" in inputs and "copy_failed" not in inputs else "lost"
