"""Looks at the victims of a running notice, at a cost that does not grow with their number."""

import contextlib

from watcher_preemptible.clients.calls import API_ERRORS
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.model.cloud import SOFT_DELETED
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.workflow.context import Context
from watcher_preemptible.workflow.guest_notice import post_notice
from watcher_preemptible.workflow.owner_removal import follow_owner
from watcher_preemptible.workflow.readiness import ready_by

# How many victims each look reads for their owners' orders, besides the one that holds all up.
_FEW = 3
_HOST_IS_DOWN = ("DOWN", "UNKNOWN")


class Lookout:
    """Its methods replace a victim in the list that they are given when its record changes."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._holdout = self._turn = 0
        self._failed_hosts: set[str | None] = set()

    def ends_notice(self, victims: list[ActionRecord]) -> bool:
        """Return whether all the victims may go now, and note that on those that are early.

        One that is not ready holds up the rest, so only it is read until it is. All are then read
        in one pass, since any may have powered on again, or have taken its word back.
        """
        ways: dict[int, str | None] = {}
        for _ in victims:
            place = self._holdout % len(victims)
            may_go, ways[place] = self._may_go(victims, place)
            if not may_go:
                self._read_a_few(victims, without=set(ways))
                return False
            self._holdout += 1
        now = self._context.clock.now()
        for place, way in ways.items():
            if way:
                victims[place] = self._context.note(victims[place], ready_by=way, ready_at=now)
        return True

    def _may_go(self, victims: list[ActionRecord], place: int) -> tuple[bool, str | None]:
        """Return whether a victim may go, and the ``EarlyEnd`` if it has said so itself."""
        victim = victims[place]
        is_due = self._context.clock.now() >= end_of_notice(victim)
        if is_due or victim.inputs.status == SOFT_DELETED or victim.inputs.left_at:
            return True, None
        server = self._read(victims, place)
        if not (server and server.host):
            return True, None
        # An owner's order ends the notice only once it has worked. If it failed after that, the
        # server would go before its time.
        if victims[place].inputs.by_owner and server.is_shelved:
            return True, None
        has_failed = server.host in self._failed_hosts
        way = ready_by(self._context.clients, victims[place], server, has_failed)
        return bool(way), way

    def _read_a_few(self, victims: list[ActionRecord], without: set[int]) -> None:
        for _ in range(min(_FEW, len(victims))):
            self._turn += 1
            place = self._turn % len(victims)
            if place not in without and not victims[place].inputs.left_at:
                self._read(victims, place)

    def _read(self, victims: list[ActionRecord], place: int) -> Server | None:
        context, before = self._context, victims[place]
        server = context.clients.nova.server(before.server_id)
        if server and server.host_status in _HOST_IS_DOWN:
            self._failed_hosts.add(server.host)
        victims[place] = victim = follow_owner(context, before, server)
        if before.inputs.by_owner and not victim.inputs.by_owner:
            # Its owner's shelve has taken the notice off, and has then failed or been undone.
            due = victim.inputs.preempt_at or 0
            with contextlib.suppress(*API_ERRORS):  # It has been told once.
                post_notice(context.clients, victim.server_id, str(victim.action), due)
        return server


def end_of_notice(victim: ActionRecord) -> float:
    """One that got through late is not cut short. Its guest is then told too early a time."""
    inputs = victim.inputs
    late_end = inputs.retold_at + (inputs.notice_seconds or 0) if inputs.retold_at else 0
    return max(inputs.preempt_at or 0, late_end)
