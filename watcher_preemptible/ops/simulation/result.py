"""What a replay counts."""

from dataclasses import dataclass, field


@dataclass
class ReservationsResult:
    occurrences: int = 0
    not_ready: int = 0
    """The occurrences whose room was not all free at their start."""
    waited: int = 0
    """The servers that were promised room, found none, and started later."""
    refused: int = 0

    def columns(self) -> dict[str, float]:
        return {
            "Reservations": self.occurrences,
            "Not Ready": self.not_ready,
            "Reserved Waited": self.waited,
            "Reserved Refused": self.refused,
        }


@dataclass
class ReplayResult:
    on_demand_refused: int = 0
    spot_refused: int = 0
    preempted: int = 0
    resumed: int = 0
    lost_hours: float = 0.0
    """Running time that preempted instances asked for, and never got."""
    shelved_hours: float = 0.0
    """Time that resumed instances had to wait."""
    utilisation: dict[str, float] = field(default_factory=dict)
    """The mean percentage of each class that is allocated."""
    moved: int = 0
    on_demand_arrived: int = 0
    spot_arrived: int = 0
    lost_work: float = 0.0
    """The vCPU hours that deleted victims had run."""
    finished_work: float = 0.0
    """The vCPU hours of the spot servers that ran to their end."""
    waited_hours: float = 0.0
    """The time from arrival to start, of the servers that started."""
    reservations: ReservationsResult | None = None

    def columns(self) -> dict[str, float]:
        spot_started = self.spot_arrived - self.spot_refused
        return {
            "On-Demand Refused": self.on_demand_refused,
            "Spot Refused": self.spot_refused,
            "Preempted": self.preempted,
            "Resumed": self.resumed,
            "Lost Hours": round(self.lost_hours, 1),
            "Shelved Hours": round(self.shelved_hours, 1),
            **{f"{name} %": round(share, 1) for name, share in self.utilisation.items()},
            "Moved": self.moved,
            "On-Demand Refused %": _rate(self.on_demand_refused, self.on_demand_arrived),
            "Spot Refused %": _rate(self.spot_refused, self.spot_arrived),
            "Preempted %": _rate(self.preempted, spot_started),
            "Moved %": _rate(self.moved, spot_started),
            "Lost Work": round(self.lost_work, 1),
            "Finished Work": round(self.finished_work, 1),
            "Waited Hours": round(self.waited_hours, 1),
            **(self.reservations.columns() if self.reservations else {}),
        }


def _rate(count: int, among: int) -> float:
    return round(100 * count / among, 2) if among else 0.0
