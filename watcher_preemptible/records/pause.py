"""The pause: one audit template with a fixed name, whose description says who paused and why.

Whoever pauses while it stands adds a template with their own reason. Watcher cannot update a record
atomically, so two people who wrote into one description could lose each other's words.
"""

import contextlib
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

from keystoneauth1 import exceptions

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import narrow, plain
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.records.audits import GOAL, PREEMPTION_STRATEGY

MARKER = "preemptible-pause"
PAUSED = "preemption is paused"
_LONGEST_REASON = 200
_LONGEST_NAME = 50
_LONGEST_DESCRIPTION = 255
# The first line of a description, for whoever sees it in Watcher. These words are stored.
_MARKER_NOTE = "Archiving this ends the pause.\n"
_ADDITION_NOTE = "Another reason for the pause.\n"
_TEMPLATES = "/audit_templates"
_TRIES = 3
_ARCHIVED_TO_SEARCH = 100


@dataclass(frozen=True)
class PauseReason:
    """Who has paused, when, and why."""

    template_id: str
    by: str
    since: float
    text: str

    @classmethod
    def parse(cls, row: Mapping[str, Any]) -> "PauseReason":
        """A marker that was made by hand pauses too, whatever it says."""
        said = (row["description"] or "").removeprefix(_MARKER_NOTE).removeprefix(_ADDITION_NOTE)
        by, _, text = said.rpartition("\n")
        return cls(row["uuid"], by or "someone", to_seconds(row["created_at"]), text)

    def __str__(self) -> str:
        text = f": {self.text}" if self.text else ""
        return plain(f"by {self.by} since {to_text(int(self.since))}{text}")


@dataclass(frozen=True)
class Pause:
    reasons: tuple[PauseReason, ...]
    """The marker's own comes first."""

    @classmethod
    def parse(cls, marker: Mapping[str, Any], templates: Iterable[Json] = ()) -> "Pause":
        """Read the marker, and the reasons among the templates that were added to it."""
        added = (row for row in templates if _marker_of(row) == marker["uuid"])
        return cls(tuple(map(PauseReason.parse, (marker, *added))))

    @property
    def since(self) -> float:
        return self.reasons[0].since

    @property
    def version(self) -> str:
        """It changes when a reason is added, and when the pause is ended and begun again."""
        return ",".join(each.template_id for each in self.reasons)

    def __str__(self) -> str:
        return "; and ".join(map(str, self.reasons))


def read_pause(watcher: WatcherApi) -> Pause | None:
    """This call and those below raise keystoneauth's errors."""
    try:
        marker = watcher.call("GET", f"{_TEMPLATES}/{MARKER}")
    except exceptions.NotFound:
        return None
    return Pause.parse(marker, _templates(watcher))


def begin_or_join_pause(watcher: WatcherApi, by: str, reason: str) -> tuple[Pause, bool]:
    """Return the pause, which now has that reason among its own, and whether it is new."""
    by = narrow(plain(by or "someone", _LONGEST_NAME))
    reason = narrow(plain(reason, longest_reason(by)))
    for _ in range(_TRIES):
        with contextlib.suppress(exceptions.Conflict):
            return Pause.parse(_create(watcher, MARKER, f"{_MARKER_NOTE}{by}\n{reason}")), True
        # Race: somebody may end the pause before either of these reads. Then begin a new one.
        if (pause := read_pause(watcher)) and not _has_reason(pause, by, reason):
            name = f"{MARKER}:{pause.reasons[0].template_id}:{uuid.uuid4().hex[:8]}"
            _create(watcher, name, f"{_ADDITION_NOTE}{by}\n{reason}")
            pause = read_pause(watcher)
        if pause and _has_reason(pause, by, reason):
            return pause, False
    raise PreemptibleError("somebody has just ended the pause; pause again")


def end_pause(watcher: WatcherApi, pause: Pause) -> Pause | None:
    """End that pause, with the reasons that it was read with. Return any that stands after it."""
    marker_id, known = pause.reasons[0].template_id, {each.template_id for each in pause.reasons}
    _archive(watcher, marker_id)  # By its id, since the name may be a newer pause's by now.
    templates = _templates(watcher)
    living = {row["uuid"] for row in templates}
    for row in templates:
        # Race: one that was added since the pause was read has been told that it stands.
        if _marker_of(row) == marker_id and row["uuid"] not in known:
            late = PauseReason.parse(row)
            begin_or_join_pause(watcher, late.by, late.text)
        # These include the reasons of an earlier pause whose marker was archived by hand.
        if _marker_of(row) and _marker_of(row) not in living:
            _archive(watcher, row["uuid"])
    return read_pause(watcher)


def last_ended_pause(watcher: WatcherApi) -> tuple[PauseReason, float] | None:
    """Return the first reason of the pause that ended last, and when, if it is still found."""
    latest = watcher.each("audit_templates", 4, True, sort_key="deleted_at", sort_dir="desc")
    for row in islice(takewhile(lambda row: row["deleted_at"], latest), _ARCHIVED_TO_SEARCH):
        if row["name"] == MARKER:
            return PauseReason.parse(row), to_seconds(row["deleted_at"])
    return None


def longest_reason(by: str) -> int:
    """Return how many characters of a reason are kept. A long name leaves fewer."""
    room = _LONGEST_DESCRIPTION - len(f"{_MARKER_NOTE}{plain(by, _LONGEST_NAME)}\n")
    return min(room, _LONGEST_REASON)


def _has_reason(pause: Pause, by: str, reason: str) -> bool:
    return any((each.by, each.text) == (by, reason) for each in pause.reasons)


def _marker_of(template: Json) -> str | None:
    """Return the id of the marker to which a template adds a reason, if it does."""
    name = template["name"] or ""
    return name.split(":")[1] if name.startswith(f"{MARKER}:") else None


def _templates(watcher: WatcherApi) -> list[Json]:
    return list(watcher.each("audit_templates", 1000))


def _create(watcher: WatcherApi, name: str, description: str) -> Json:
    body = {"name": name, "description": description, "goal": GOAL, "strategy": PREEMPTION_STRATEGY}
    return watcher.call("POST", _TEMPLATES, body)


def _archive(watcher: WatcherApi, template_id: str) -> None:
    with contextlib.suppress(exceptions.NotFound):
        watcher.call("DELETE", f"{_TEMPLATES}/{template_id}")
