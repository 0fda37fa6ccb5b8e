"""A decision, which explains itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from watcher_preemptible.common.text import counted, tally
from watcher_preemptible.engine.candidates import Reason
from watcher_preemptible.engine.targets.headroom import Share
from watcher_preemptible.model.cloud import Instance

# What a victim goes for.
HEADROOM = "headroom"
REQUEST = "request"
LIFETIME = "lifetime"
DRAIN = "drain"

TERMS_BROKEN = "its terms were broken by force"
"""Part of the reason of a victim whom a forced drain takes against its terms."""


# Not a frozen dataclass, which takes three times as long to build, and there can be many.
class Victim(NamedTuple):
    instance: Instance
    action: str
    cause: str
    reason: str
    goes_along: bool = False
    """It goes only because another member of its group does."""


class Move(NamedTuple):
    instance: Instance
    destination: str
    cause: str
    reason: str


@dataclass(frozen=True)
class RequestOutcome:
    count: int
    fits_before: int
    fits_after: int
    hosts: tuple[str, ...]
    """The hosts that gain room."""
    room: Mapping[str, int] = field(default_factory=dict)
    """How many of the servers each host could take in the end."""

    @property
    def met(self) -> bool:
        return self.fits_after >= self.count


@dataclass(frozen=True)
class Decision:
    victims: Sequence[Victim]
    passed_over: Mapping[Reason, Sequence[Instance]]
    """Every spot server that stays, by the reason that it is no victim."""
    headroom: Sequence[Share]
    request: RequestOutcome | None
    shortfalls: Sequence[str]
    warnings: Sequence[str]
    proven: bool
    """False when the search for the fewest victims ran out of work."""
    moves: Sequence[Move] = ()
    """Of a drain's, the first is that of the server which would have been preempted last."""
    kept_from: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By server id, the hosts to which a move would cost a pool more than it saves."""

    @property
    def satisfied(self) -> bool:
        return not self.shortfalls

    @property
    def displaced_ids(self) -> set[str]:
        return {each.instance.id for each in self.victims} | {m.instance.id for m in self.moves}

    def is_like(self, other: "Decision") -> bool:
        """Return whether both take the same victims, and move the same servers."""
        same_count = len(self.moves) == len(other.moves)
        return same_count and self.displaced_ids == other.displaced_ids

    @property
    def indicators(self) -> dict[str, int]:
        flavors = [victim.instance.flavor for victim in self.victims]
        return {
            "preempted_instances_count": len(flavors),
            "vcpu_freed": sum(flavor.vcpus for flavor in flavors),
            "mem_mb_freed": sum(flavor.ram for flavor in flavors),
            "disk_gb_freed": sum(flavor.disk for flavor in flavors),
        }

    def summary(self) -> str:
        """Sum the decision up in a few sentences, the most important first."""
        count = len(self.victims)
        parts = [f"Preempt {counted(count, 'server')}." if count else "Nothing to preempt."]
        if self.moves:
            parts.insert(0, f"Move {counted(len(self.moves), 'server')}.")
        parts += self.shortfalls
        for share in self.headroom:
            if share.capacity:
                before, after = map(share.percentage, (share.free_before, share.free_after))
                change = f"{before:.1f}%" + (f" to {after:.1f}%" if after != before else "")
                parts.append(
                    f"{share.resource_class} free: {change} (target {float(share.target):g}%)."
                )
        if self.request and self.request.hosts:
            first, others = self.request.hosts[:5], self.request.hosts[5:]
            more = f" and {counted(len(others), 'more host')}" if others else ""
            parts.append(f"Room is made on {', '.join(first)}{more}.")
        elif self.request and self.request.fits_before >= self.request.count:
            parts.append("The request fits already.")
        if self.shortfalls and self.passed_over:
            counts = {why.value: len(some) for why, some in self.passed_over.items()}
            parts.append(f"Passed over: {tally(counts)}.")
        return " ".join([*parts, *self.warnings])
