"""An operator who pauses, suspends, cancels and drains, while the services break."""

import math
import time
from collections import Counter
from dataclasses import dataclass

from tests.soak import scenario
from tests.soak.tenants import REFUSALS
from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS
from watcher_preemptible.common.clock import REAL_CLOCK
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.plans import open_plans
from watcher_preemptible.records.runner import AuditRunner, cancel_plan
from watcher_preemptible.workflow.pause import pause, unpause
from watcher_preemptible_sandbox.client import Client

_CALM_SECONDS = (4, 14)
_HOLD_SECONDS = (6, 14)
_CALL_SECONDS = 15


@dataclass(frozen=True)
class Truce:
    """A time in which nobody may be preempted, but for those who were past saving."""

    why: str
    began: float
    ended: float
    past_saving: frozenset = frozenset()


class Operator:
    def __init__(self, settings, watcher, random, say):
        self.clients = Clients(Client(settings).session)
        self.clients.limit_calls(_CALL_SECONDS)
        self.watcher, self.random, self.say = watcher, random, say
        self.pools = []
        self.truces = []
        self._hosts = scenario.hosts_in_scope(settings)
        self._slowness = scenario.slowness(settings).operator
        self._hindrances = []
        self.done = Counter()

    def run(self, stop):
        moves = [self._pause, self._drain, self._suspend, self._cancel]
        while True:
            for move in moves:
                if stop.wait(self._slowness * self.random.uniform(*_CALM_SECONDS)):
                    return
                self.say(f"the operator tries to {move.__name__[1:]}")
                try:
                    self.let_go()
                    if move != self._drain:
                        self._hindrances.append([time.time(), math.inf])
                    move(stop)
                    self.done[move.__name__[1:]] += 1
                    self.let_go()
                except (PreemptibleError, *API_ERRORS, *REFUSALS):
                    self.done["failed"] += 1
            self.random.shuffle(moves)

    def suspend_pools(self):
        for pool in self.pools:
            if self.watcher.audit(pool)["state"] != "SUSPENDED":
                self.watcher.update_audit(pool, state="SUSPENDED")

    def let_go(self):
        unpause(self.clients)
        for pool in self.pools:
            if self.watcher.audit(pool)["state"] == "SUSPENDED":
                self.watcher.update_audit(pool, state="ONGOING")
        for hindrance in self._hindrances:
            hindrance[1] = min(hindrance[1], time.time())
        return True

    def hindered(self, began, ended):
        """Whether it paused, suspended or cancelled at some time between those."""
        return any(first <= ended and began <= last for first, last in self._hindrances)

    def _pause(self, stop):
        reader = LiveReader(self.clients, ApiRecords(self.clients))
        lost = frozenset(r.server_id for r in pause(reader, REAL_CLOCK, "soak", "").past_saving)
        began = time.time()
        stop.wait(self.random.uniform(*_HOLD_SECONDS))
        self.truces.append(Truce("preemption was paused", began, time.time(), lost))

    def _suspend(self, stop):
        self.suspend_pools()
        began = time.time()
        stop.wait(self.random.uniform(*_HOLD_SECONDS))
        # A cycle that is just starting makes Watcher set a suspended audit going again.
        if all(self.watcher.audit(pool)["state"] == "SUSPENDED" for pool in self.pools):
            actions = ApiRecords(self.clients).actions_since(began - 3600)
            lost = frozenset(r.server_id for r in actions if (r.done_at or math.inf) < began)
            self.truces.append(Truce("every pool was suspended", began, time.time(), lost))

    def _cancel(self, stop):
        for plan in list(open_plans(self.clients.watcher, math.inf)):
            cancel_plan(self.clients.watcher, plan["uuid"], even_running=True)

    def _drain(self, stop):
        """It brings no terms, so only the pools protect anybody."""
        audits, host = AuditRunner(self.clients, Initiator.DRAIN), self.random.choice(self._hosts)
        audits.create("drain", {"drain_hosts": [host], "min_instance_age": 0})
        if (outcome := REAL_CLOCK.wait_until(audits.outcome, _CALL_SECONDS)) and outcome.plan_id:
            audits.start(outcome.plan_id)
