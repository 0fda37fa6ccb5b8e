"""Stopping all preemption, and letting it go on."""

from dataclasses import dataclass

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import API_ERRORS, SERVICE_ERRORS, describe, status_of
from watcher_preemptible.common.clock import Clock
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.pause import (
    PAUSED,
    Pause,
    begin_or_join_pause,
    end_pause,
    read_pause,
)
from watcher_preemptible.workflow.stoppage import Stoppage, settle

HOW_ELSE_TO_STOP = (
    "To stop without the pause, stop watcher-applier on every host: only it gives Nova orders. "
    "Pause before you start it again."
)


@dataclass(frozen=True)
class PauseStoppage(Stoppage):
    pause: Pause
    is_new: bool


class PauseChanged(PreemptibleError):
    """Somebody else has paused since the caller looked."""

    def __init__(self, standing: Pause) -> None:
        super().__init__(f"the pause has changed meanwhile, and {PAUSED} {standing}")


def pause(reader: LiveReader, clock: Clock, by: str, reason: str) -> PauseStoppage:
    """Return once nobody but those past saving can go.

    An action notes its intent and then reads the marker; this writes the marker and then reads the
    intents. So one of the two always sees the other.
    """
    try:
        standing, is_new = begin_or_join_pause(reader.clients.watcher, by, reason)
    except (*API_ERRORS, ValueError) as error:  # A proxy's own page is no JSON.
        raise _unconfirmed(error) from None
    try:
        stoppage = settle(reader, clock, _victims_since(reader, standing))
    except SERVICE_ERRORS as error:
        raise PreemptibleError(
            f"{PAUSED}, but the plans that were running cannot be checked: {describe(error)}"
        ) from None
    return PauseStoppage(**vars(stoppage), pause=standing, is_new=is_new)


def unpause(clients: Clients, version: str | None = None) -> Pause | None:
    """Return the pause that has ended, if there was one. Given a version, end only that one."""
    try:
        if not (ending := read_pause(clients.watcher)):
            return None
        is_as_seen = version in (None, ending.version)
        standing = end_pause(clients.watcher, ending) if is_as_seen else ending
    except API_ERRORS as error:
        raise PreemptibleError(
            f"Watcher did not confirm the end of the pause: {describe(error)}"
        ) from None
    if standing:
        raise PauseChanged(standing)
    return ending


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


def _victims_since(reader: LiveReader, standing: Pause) -> list[ActionRecord]:
    """Return the victims that were in danger when the pause began."""
    activity = reader.activity()
    # An applier may have met the marker before this read.
    met_it = [
        each
        for each in activity.records
        if each.displaces
        and each.updated >= int(standing.since)
        and (each.done_at or PAUSED in (each.inputs.spared, each.inputs.message))
    ]
    return [*activity.claims(), *met_it, *activity.standing_notices().values()]
