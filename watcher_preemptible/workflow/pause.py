"""Stopping all preemption, and learning whom that saved."""

import contextlib
from dataclasses import dataclass, replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS, SERVICE_ERRORS, describe, status_of
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.pause import PAUSED, Pause, remove_marker, set_marker
from watcher_preemptible.records.runner import cancel_plan
from watcher_preemptible.workflow.guest_notice import shows_notice, withdraw_notice

# A notice looks for the marker every three seconds, and then has its victims to tidy.
_PATIENCE_SECONDS = 20

HOW_ELSE_TO_STOP = (
    "To stop without the pause, stop watcher-applier on every host: only it gives Nova orders. "
    "Pause before you start it again."
)


@dataclass(frozen=True)
class Stoppage:
    pause: Pause
    is_new: bool
    spared: list[ActionRecord]
    past_saving: list[ActionRecord]
    unconfirmed: list[ActionRecord]
    """Those of the spared whose applier did not answer. Their plans are cancelled."""


def pause(reader: LiveReader, clock: Clock, by: str, reason: str) -> Stoppage:
    """Return once nobody but those past saving can go.

    An action notes its intent and then reads the marker; this writes the marker and then reads the
    intents. So one of the two always sees the other.
    """
    try:
        marker, is_new = set_marker(reader.clients.watcher, by, reason)
    except (*API_ERRORS, ValueError) as error:  # A proxy's own page is no JSON.
        raise _unconfirmed(error) from None
    if not marker:
        raise PreemptibleError("somebody has just ended the pause; pause again")
    try:
        victims = _settled_victims(reader, clock, marker)
        silent = [each for each in victims if not _has_settled(each)]
        for plan_id in {each.plan_id for each in silent}:  # Or an unpause would revive them.
            cancel_plan(reader.clients.watcher, plan_id, even_running=True)
    except SERVICE_ERRORS as error:
        raise PreemptibleError(
            f"{PAUSED}, but the plans that were running cannot be checked: {describe(error)}"
        ) from None
    gone = [r for r in victims if r.done_at or (r.unfinished and r.inputs.committed_at)]
    unconfirmed = [each for each in silent if each not in gone]
    for record in unconfirmed:
        _withdraw(reader.clients, record)
    spared = [each for each in victims if each.action and each not in gone]
    return Stoppage(marker, is_new, spared, gone, [each for each in unconfirmed if each.action])


def unpause(clients: Clients) -> Pause | None:
    """Return the pause that has ended, if there was one."""
    try:
        return remove_marker(clients.watcher)
    except API_ERRORS as error:
        raise PreemptibleError(f"Watcher did not end the pause: {describe(error)}") from None


def _unconfirmed(error: Exception) -> PreemptibleError:
    """Return the error for a marker that Watcher did not confirm."""
    # Only a refusal is certain. Watcher may have stored the marker, and its answer been lost.
    if 400 <= status_of(error) < 500:
        state = "Nothing was paused."
    else:
        state = "It is not known whether preemption is paused, so assume that it goes on."
    cause = describe(error).rstrip(".")
    return PreemptibleError(
        f"Watcher did not confirm the pause: {cause}. {state} {HOW_ELSE_TO_STOP}"
    )


def _settled_victims(reader: LiveReader, clock: Clock, marker: Pause) -> list[ActionRecord]:
    activity = reader.activity()
    # An applier may have met the marker before this read.
    met_it = [
        each
        for each in activity.records
        if each.displaces
        and each.updated >= int(marker.since)
        and (each.done_at or PAUSED in (each.inputs.spared, each.inputs.message))
    ]
    on_offer = activity.standing_notices().values()
    victims = {each.id: each for each in (*activity.claims(), *met_it, *on_offer)}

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
