"""The servers that wait for room. It needs no ledger, and finds them with a plan or without."""

from dataclasses import dataclass

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.text import counted
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.request import Operation
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.requests import LONGEST_WAIT

# Any boot is in Nova's scheduler for a moment.
_USUAL_SCHEDULING_SECONDS = 5


@dataclass(frozen=True)
class WaitingServer:
    server: Server
    audit: AuditRecord | None
    """The latest that its scheduler has made for it, if that still holds its lease."""

    @property
    def since(self) -> float:
        return self.audit.request["waiting_since"] if self.audit else self.server.created

    @property
    def until(self) -> float | None:
        """When its scheduler gives up."""
        if not self.audit:
            return None
        last_preemption = to_seconds(self.audit.parameters["request_expires_at"])
        return float(last_preemption + self.audit.request["seconds_kept"])

    @property
    def waits_for(self) -> str:
        if not (plan := self.audit and self.audit.boot_plan):
            return "the scheduler, which has no plan for it yet"
        hosts = ", ".join(sorted(plan.hosts))
        if plan.displaced:
            return f"{counted(len(plan.displaced), 'spot server')} to leave {hosts}"
        return f"room that is already on its way on {hosts}; it needs no victim of its own"


def waiting_servers(clients: Clients, now: float) -> list[WaitingServer]:
    """Return them, the longest waiting first."""
    audits = ApiRecords(clients).audits_since(now - LONGEST_WAIT)
    leases = {
        server_id: audit
        for audit in audits
        # The lease first: most have lapsed, and a plan has to be unpacked.
        if not audit.has_lapsed(now) and audit.boot_plan
        for server_id in audit.boot_plan.servers
    }
    # A boot has no audit while it waits for its turn or for its group, or is between two plans.
    building = {each.id: each for each in clients.nova.servers(status="BUILD")}
    found = [
        WaitingServer(server, None)
        for server in building.values()
        if server.id not in leases
        and Operation.of(server.task_state) is Operation.BOOT
        and server.created < now - _USUAL_SCHEDULING_SECONDS
    ]
    # An unshelve, a resize or an evacuation can wait too.
    others = clients.concurrently(clients.nova.server, leases.keys() - building.keys())
    for server in filter(None, (*building.values(), *others)):
        if server.id in leases and Operation.of(server.task_state):
            found.append(WaitingServer(server, leases[server.id]))
    return sorted(found, key=lambda each: each.since)
