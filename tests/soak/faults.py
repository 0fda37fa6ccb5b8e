"""Kills and stalls the services, one at a time."""

import time
from dataclasses import dataclass

from tests.soak import scenario

_LEFT_ALONE = ("network", "epmd", "pinned-1", "gpu-1", "libvirtd-qemu-1", "libvirtd-qemu-2")
_CALM_SECONDS = (8, 20)
_OUTAGE_SECONDS = (3, 20)
# Calls that were waiting, or are being retried, go through soon after a service is back.
_AFTERMATH_SECONDS = 5


@dataclass
class Fault:
    kind: str
    service: str
    began: float
    ended: float = float("inf")


class Faults:
    def __init__(self, sandbox, random, say, hosts_moved_from):
        self._hosts_moved_from = hosts_moved_from
        self.during_moves = 0
        self.sandbox = sandbox
        self.random = random
        self.say = say
        self.history = []
        self._dealt = self._deck()

    def run(self, stop):
        slowness = scenario.slowness(self.sandbox.settings).faults
        while not stop.wait(slowness * self.random.uniform(*_CALM_SECONDS)):
            self.strike(stop.wait)

    def strike(self, wait=time.sleep):
        """Break one service for a while, and mend it."""
        # Chance alone would seldom take the host of a move.
        moving = self._hosts_moved_from() if len(self.history) % 2 == 0 else []
        kind, service = ("kill", moving[0]) if moving else next(self._dealt)
        self.during_moves += bool(moving)
        fault = Fault(kind, service, time.time())
        self.history.append(fault)
        seconds = self.random.uniform(*_OUTAGE_SECONDS)
        self.say(f"{kind} {service} for {seconds:.0f} s")
        getattr(self.sandbox, kind)(service)
        wait(seconds)
        self.sandbox.start(service)
        if (kind, service) == ("kill", "mariadb"):
            # As the manual says: losing its database can end Watcher's scheduling thread.
            self.sandbox.restart("watcher-decision-engine")
        fault.ended = time.time()

    def earliest(self, moment):
        """Return when a call that arrived at this moment may have been sent."""
        holding_up = (f for f in self.history if f.began <= moment <= f.ended + _AFTERMATH_SECONDS)
        return min((fault.began for fault in holding_up), default=moment)

    def hindered(self, began, ended):
        """Whether a service was broken, or recovering, at some time between those."""
        return any(f.began <= ended and began <= f.ended + _AFTERMATH_SECONDS for f in self.history)

    def _deck(self):
        """Deal every fault once before any comes again. Those that matter most come twice."""
        services = [name for name in self.sandbox.status() if name not in _LEFT_ALONE]
        services += ["watcher-applier", "watcher-decision-engine"]
        if self.sandbox.settings.real:
            services += ["cinder", "neutron", "glance"]
        deck = [(kind, service) for kind in ("kill", "stall") for service in services]
        while True:
            yield from self.random.sample(deck, len(deck))
