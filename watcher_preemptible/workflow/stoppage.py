"""Stopping plans that run, and learning whom that saved."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import SERVICE_ERRORS
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.runner import cancel_plan
from watcher_preemptible.workflow.guest_notice import shows_notice, withdraw_notice

# A notice looks every three seconds whether it is called off, and then has its victims to tidy.
_PATIENCE_SECONDS = 20


@dataclass(frozen=True)
class Stoppage:
    spared: list[ActionRecord]
    past_saving: list[ActionRecord]
    unconfirmed: list[ActionRecord]
    """Those of the spared whose applier did not answer. Their plans are cancelled."""


def stop_plan(reader: LiveReader, clock: Clock, plan_id: str) -> Stoppage:
    """Cancel a plan, and return once none of its victims can go but those past saving.

    An action notes its intent and then reads its plan's state; this writes the state and then reads
    the intents. So one of the two always sees the other. Raises the services' errors.
    """
    unspared = {r.id for r in reader.records.actions_of(plan_id) if r.unfinished or r.done_at}
    cancel_plan(reader.clients.watcher, plan_id, even_running=True)
    records = reader.records.actions_of(plan_id)
    return settle(reader, clock, (r for r in records if r.displaces and r.id in unspared))


def settle(reader: LiveReader, clock: Clock, called_off: Iterable[ActionRecord]) -> Stoppage:
    """Wait until the applier has obeyed a stop, and withdraw the notices of one that is silent."""
    victims = _wait_for_applier(reader, clock, called_off)
    silent = [each for each in victims if not _has_settled(each)]
    for plan_id in {each.plan_id for each in silent}:  # Or an unpause would revive them.
        cancel_plan(reader.clients.watcher, plan_id, even_running=True)
    gone = [r for r in victims if r.done_at or (r.unfinished and r.inputs.committed_at)]
    unconfirmed = [each for each in silent if each not in gone]
    for record in unconfirmed:
        _withdraw(reader.clients, record)
    spared = [each for each in victims if each.action and each not in gone]
    return Stoppage(spared, gone, [each for each in unconfirmed if each.action])


def _wait_for_applier(
    reader: LiveReader, clock: Clock, records: Iterable[ActionRecord]
) -> list[ActionRecord]:
    """Return the records as they are once all have settled, or patience has run out."""
    victims = {each.id: each for each in records}

    def settled() -> bool:
        for plan_id in {r.plan_id for r in victims.values() if r.plan_id and not _has_settled(r)}:
            victims.update((r.id, r) for r in reader.records.actions_of(plan_id) if r.id in victims)
        return all(map(_has_settled, victims.values()))

    clock.wait_until(settled, _PATIENCE_SECONDS, lambda elapsed: min(0.2 + elapsed / 10, 1))
    # One written by hand keeps no notes, and is under way.
    return [
        r if r.plan_id else replace(r, inputs=replace(r.inputs, done_at=r.updated))
        for r in victims.values()
    ]


def _has_settled(record: ActionRecord) -> bool:
    inputs = record.inputs
    if record.done_at or not record.plan_id:
        return True
    # A guest that is shutting down loses its notice at once, and is tidied when it can start again.
    return not record.unfinished and bool(
        inputs.tidied or inputs.stopped_at or not inputs.preempt_at
    )


def _withdraw(clients: Clients, record: ActionRecord) -> None:
    if due := record.inputs.preempt_at:
        with contextlib.suppress(*SERVICE_ERRORS):  # An audit's next cycle tries again.
            server = clients.nova.server(record.server_id)
            if server and shows_notice(server, due):
                withdraw_notice(clients, server.id)
