"""What a replay counts."""

from dataclasses import dataclass, field


@dataclass
class Outcome:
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

    def columns(self) -> dict[str, float]:
        return {
            "On-Demand Refused": self.on_demand_refused,
            "Spot Refused": self.spot_refused,
            "Preempted": self.preempted,
            "Resumed": self.resumed,
            "Lost Hours": round(self.lost_hours, 1),
            "Shelved Hours": round(self.shelved_hours, 1),
            **{f"{name} %": round(share, 1) for name, share in self.utilisation.items()},
        }
