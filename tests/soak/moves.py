"""An operator who keeps draining hosts, and the count of what became of the moves."""

from collections import Counter

from tests.soak.checker import seconds
from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.records.runner import AuditRunner
from watcher_preemptible_sandbox.client import Client

_CALM_SECONDS = 10
_CALL_SECONDS = 15
_PLAN_SECONDS = 45


class Drainer:
    """Drains the host with the most servers that it has not yet tried to move."""

    def __init__(self, settings, tenants, say):
        self._clients = Clients(Client(settings).session)
        self._clients.limit_calls(_CALL_SECONDS)
        self._tenants, self._say, self._tried = tenants, say, set()
        self.done = Counter()

    def run(self, stop):
        while not stop.wait(_CALM_SECONDS):
            for host, _count in self._tenants.movable_by_host(self._tried).most_common(1):
                self._say(f"the operator drains {host}")
                try:
                    self._drain(host, stop)
                except (PreemptibleError, *API_ERRORS):
                    self.done["failed"] += 1

    def _drain(self, host, stop):
        """It brings no terms, so only the pools protect anybody."""
        audits = AuditRunner(self._clients, Initiator.DRAIN)
        audits.create("drain", {"drain_hosts": [host], "min_instance_age": 0})
        outcome = REAL_CLOCK.wait_until(audits.outcome, _CALL_SECONDS)
        self._tried.update(self._tenants.ids_on(host))
        if outcome and (plan := outcome.plan_id):
            audits.start(plan)
            self.done["drain"] += 1
            REAL_CLOCK.wait_until(lambda: stop.is_set() or audits.state_at_end(plan), _PLAN_SECONDS)


def count_moves(actions, group_of):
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
        "finished, of a group's member": sum(each["resource_id"] in group_of for each in finished),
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
