"""An audit's answer, and its form in the audit's status message.

The words in ``_MARKERS`` are stored with audits, so they cannot change.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.decision import Decision
from watcher_preemptible.records.pause import PAUSED, Pause

NOTHING_PREEMPTED = "Nothing preempted:"
NOTHING_RESUMED = "Nothing resumed:"
_WHILE_PAUSED = f"No room can be made while {PAUSED}"
_ELSEWHERE = "Other plans have victims on hosts that were not named."


class Kind(enum.Enum):
    PLANNED = enum.auto()
    FITS = enum.auto()
    """The room exists, or is on its way."""
    OUT_OF_REACH = enum.auto()
    CAPPED = enum.auto()
    PAUSED = enum.auto()
    FAULT = enum.auto()
    UNKNOWN = enum.auto()
    """Words that say none of this, such as a warning."""


# A capped request is out of reach as well, so the order matters.
_MARKERS = {
    Kind.CAPPED: ("The limit holds back",),
    Kind.OUT_OF_REACH: ("No room can be made", "Short by", "No host in scope"),
    Kind.FITS: ("The request fits already",),
}


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    message: str = ""
    """Not for tenants: it can name other tenants' servers."""
    plan_id: str = ""
    victims: Mapping[str, str] = field(default_factory=dict)
    """The host of each, by id."""
    moves: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The source and the destination of each, by id."""

    @classmethod
    def of(cls, decision: Decision) -> "Verdict":
        if decision.victims or decision.moves:
            kind = Kind.PLANNED
        elif Reason.OVER_THE_CAP in decision.passed_over:
            kind = Kind.CAPPED
        else:
            kind = Kind.FITS if decision.satisfied else Kind.OUT_OF_REACH
        return cls(kind, decision.summary() if decision.shortfalls or decision.warnings else "")

    @classmethod
    def fault(cls, why: str, resuming: bool = False) -> "Verdict":
        return cls(Kind.FAULT, f"{NOTHING_RESUMED if resuming else NOTHING_PREEMPTED} {why}")

    @classmethod
    def paused(cls, pause: Pause) -> "Verdict":
        return cls(Kind.PAUSED, f"{_WHILE_PAUSED}, {pause}")

    @classmethod
    def decode(
        cls,
        message: str | None,
        plan_id: str = "",
        victims: Mapping[str, str] | None = None,
        moves: Mapping[str, tuple[str, str]] | None = None,
    ) -> "Verdict":
        """Read the status message of an audit that ran, and what its plan does."""
        if message and message.startswith((NOTHING_PREEMPTED, NOTHING_RESUMED)):
            return cls(Kind.FAULT, message)
        if message and message.startswith(_WHILE_PAUSED):
            return cls(Kind.PAUSED, message)
        if victims or moves:
            return cls(Kind.PLANNED, message or "", plan_id, victims or {}, moves or {})
        if not message:
            return cls(Kind.FITS)
        found = (kind for kind, words in _MARKERS.items() if any(map(message.__contains__, words)))
        return cls(next(found, Kind.UNKNOWN), message)

    def encode(self) -> str | None:
        """Return the status message. An audit that needs no attention has none."""
        refused = self.kind in (Kind.CAPPED, Kind.OUT_OF_REACH)
        if refused and self.decode(self.message[:200]).kind is not self.kind:
            return f"{_MARKERS[self.kind][0]}: {self.message}"  # Watcher keeps only the start.
        return self.message or None

    def with_victims_elsewhere(self) -> "Verdict":
        return replace(self, message=f"{_ELSEWHERE} {self.message}".strip())

    @property
    def has_victims_elsewhere(self) -> bool:
        """Whether room may be on its way outside of the shortlist."""
        return self.message.startswith(_ELSEWHERE)

    @property
    def hosts(self) -> list[str]:
        """Those on which room is made."""
        return sorted({*self.victims.values(), *(source for source, _ in self.moves.values())})

    @property
    def destinations(self) -> list[str]:
        return sorted({destination for _, destination in self.moves.values()})

    def __str__(self) -> str:
        if self.kind is Kind.PLANNED:
            return f"plan {self.plan_id} makes room on {', '.join(self.hosts)}"
        return self.message or "there is room, or it is on its way"
