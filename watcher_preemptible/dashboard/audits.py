"""The audits that matter now, and what an operator should know about each."""

from dataclasses import dataclass
from itertools import islice, takewhile

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.policy.scope import Scope
from watcher_preemptible.records.audits import (
    BOOT_PREFIX,
    GOAL,
    PREEMPTION_STRATEGY,
    REQUEST_STRATEGY,
    RESERVATION_STRATEGY,
    RESUMPTION_STRATEGY,
    AuditRecord,
)

_NEWEST = 200


@dataclass(frozen=True)
class AuditView:
    row: Json
    record: AuditRecord

    @classmethod
    def of(cls, row: Json) -> "AuditView":
        return cls(row, AuditRecord.parse(row))

    @property
    def is_pool(self) -> bool:
        return self.record.continuous and self.row["strategy_name"] == PREEMPTION_STRATEGY

    @property
    def is_reservation(self) -> bool:
        return self.record.continuous and self.row["strategy_name"] == RESERVATION_STRATEGY

    @property
    def mode(self) -> str:
        """Whether a pool or a reservation acts. Even under a failed pool, boots preempt."""
        has_failed = self.is_reservation and self.record.state == "FAILED"
        return "failed" if has_failed else str(self.record.pool_state.value)

    @property
    def kind(self) -> str:
        if self.row["strategy_name"] == RESUMPTION_STRATEGY:
            return "resumption"
        if self.is_pool or self.is_reservation:
            return f"{'pool' if self.is_pool else 'reservation'}, {self.mode}"
        return "event" if self.row["audit_type"] == "EVENT" else "one-shot"

    @property
    def scope(self) -> str:
        try:
            return str(Scope.parse(self.record.scope))
        except PreemptibleError as error:
            return str(error)

    @property
    def targets(self) -> str:
        if self.row["strategy_name"] == RESUMPTION_STRATEGY:
            return "resume shelved servers"
        if self.row["strategy_name"] == RESERVATION_STRATEGY:
            return "room for a reservation"
        try:
            return ", ".join(_targets(self.record.preemption())) or "terms only"
        except PreemptibleError as error:
            return str(error)

    def matters(self, now: float) -> bool:
        """Return whether a standing audit can still run, or is a pool, whose terms still bind."""
        record = self.record
        if not record.continuous:
            return not record.called_off
        return record.in_force(now) and (self.is_pool or record.state != "CANCELLED")

    def remark(self, running: list[Json]) -> str:
        """Watcher keeps no record of holding an audit back, or of why it cancelled one."""
        row, unforced = self.row, not self.row["force"]
        if (
            unforced
            and self.record.continuous
            and running
            and row["state"] in ("PENDING", "ONGOING")
        ):
            return f"Watcher holds it while plan {running[0]['uuid']} runs, since it is not forced."
        # One that ran has the name of its decision engine.
        if (
            unforced
            and row["audit_type"] == "ONESHOT"
            and row["state"] == "CANCELLED"
            and not row["hostname"]
        ):
            return (
                "Cancelled before it ran. Watcher does that to an audit that is not forced "
                "while another plan runs."
            )
        failed = "It has failed, and will not run again." if row["state"] == "FAILED" else ""
        return " ".join(filter(None, (failed, row.get("status_message"))))


def current_audits(clients: Clients, now: float, since: float) -> list[AuditView]:
    """Return the standing audits, and then the one-shot ones since then, but for those of boots."""
    watcher = clients.watcher
    with reading("Watcher"):
        standing = watcher.standing_audits(goal=GOAL)
        newest = islice(
            watcher.each("audits", 50, goal=GOAL, sort_key="id", sort_dir="desc"), _NEWEST
        )
        lately = list(takewhile(lambda row: AuditRecord.parse(row).created >= since, newest))
    views = [AuditView.of(row) for row in standing if row["strategy_name"] != REQUEST_STRATEGY]
    return [
        *(view for view in views if view.matters(now)),
        *(
            AuditView.of(row)
            for row in lately
            if row["audit_type"] == "ONESHOT" and not row["name"].startswith(BOOT_PREFIX)
        ),
    ]


def _targets(parameters: Parameters) -> list[str]:
    targets = [f"{float(n):g}% of {name} free" for name, n in parameters.percentages.items() if n]
    if parameters.has_request:
        targets.append(f"room for {parameters.request_flavor or 'a request'}")
    if parameters.max_instance_age:
        targets.append(f"a lifetime of {parameters.max_instance_age} s")
    if parameters.drain_hosts:
        targets.append(f"drain {', '.join(parameters.drain_hosts)}")
    return targets
