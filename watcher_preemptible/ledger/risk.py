"""What a measured risk rests on: how long spot servers ran lately, and how many were preempted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from watcher_preemptible.clients.calls import Json


class Preemption(NamedTuple):
    flavor: str | None
    zone: str | None
    at: float
    has_hours: bool = True
    """False if the hours of that time are not known, so that it must not count against them."""


@dataclass(frozen=True)
class RiskSample:
    preemptions: Sequence[Preemption] = ()
    server_hours: Mapping[str, float] = field(default_factory=dict)
    """By the name of the flavor."""

    @classmethod
    def parse(cls, sent: Json) -> "RiskSample":
        return cls([Preemption(**each) for each in sent["preemptions"]], sent["server_hours"])

    def to_send(self) -> Json:
        preemptions = [each._asdict() for each in self.preemptions]
        return {"preemptions": preemptions, "server_hours": self.server_hours}
