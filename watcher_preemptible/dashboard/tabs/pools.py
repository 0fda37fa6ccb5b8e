"""What binds preemption: the pools and other audits, the reservations, and hosts' owners."""

import time
from collections import defaultdict
from typing import Any

from django.template.loader import render_to_string

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import counted
from watcher_preemptible.dashboard.audits import AuditView, current_audits
from watcher_preemptible.dashboard.plans import running_plans
from watcher_preemptible.dashboard.reading import Reading
from watcher_preemptible.dashboard.shared.markup import in_red, lines, link, moment
from watcher_preemptible.dashboard.shared.page import Tab
from watcher_preemptible.dashboard.tables import AuditTable, OwnerTable, ReservationTable
from watcher_preemptible.dashboard.victims import project_link
from watcher_preemptible.policy.policy import Policy
from watcher_preemptible.policy.reservations import ReservationParameters

_ONE_SHOTS_SHOWN_SECONDS = 86400


class PoolsTab(Reading, Tab):
    name, slug = "Pools", "pools"

    def content(self) -> Any:
        now = time.time()
        audits = current_audits(self.clients, now, now - _ONE_SHOTS_SHOWN_SECONDS)
        policy, running = self.reader.policy(), running_plans(self.clients, now)
        others = [self._audit(a, policy, running) for a in audits if not a.is_reservation]
        reserving = [self._reservation(a, policy, running, now) for a in audits if a.is_reservation]
        context = {
            "audits": AuditTable(self.request, others),
            "reservations": ReservationTable(self.request, reserving),
            "owners": OwnerTable(self.request, self._owners(policy)),
        }
        return render_to_string("admin/preemption/_pools.html", context)

    def _audit(self, audit: AuditView, policy: Policy, running: list[Json]) -> Json:
        kind, targets, says = audit.kind, audit.targets, audit.remark(running)
        # Watcher takes it, and reports it as ONGOING. Its own message comes only with a cycle.
        if broken := next(
            (p for p in policy.pools if p.pool.id == audit.record.id and p.fault), None
        ):
            kind = in_red("pool, broken")
            says = f"It {broken.effect_of_fault}. To mend: {broken.fault}"
            targets = targets if broken.parameters else ""
        return {
            "audit": _audit_link(audit),
            "kind": kind,
            "state": audit.record.state,
            "hosts": audit.scope,
            "targets": targets or None,
            "says": in_red(says),
        }

    def _reservation(
        self, audit: AuditView, policy: Policy, running: list[Json], now: float
    ) -> Json:
        state, says, room, times = audit.mode, audit.remark(running), None, []
        try:
            resolved = policy.resolved(audit.record.as_reservation())
            room = self._room(resolved.parameters)
            times = [
                f"now, until {moment(each.end)}"
                if each.start <= now
                else f"next from {moment(each.start)} until {moment(each.end)}"
                for each in resolved.occurrences(now)
            ]
        except PreemptibleError as error:
            state, says = in_red("broken"), f"It keeps no room: {error}"
        return {
            "reservation": _audit_link(audit),
            "state": state,
            "hosts": audit.scope,
            "room": room,
            "when": lines(times),
            "says": in_red(says),
        }

    def _room(self, reserved: ReservationParameters) -> str:
        whose = f" for {self.names.project(reserved.project)}" if reserved.project else ""
        servers = f"{counted(reserved.count, 'server')} of {reserved.flavor}{whose}"
        return f"{servers}, at {reserved.schedule.cron} ({reserved.schedule.zone})"

    def _owners(self, policy: Policy) -> list[Json]:
        hosts_by_owners = defaultdict(list)
        for host, owners in sorted(policy.owners.items()):
            hosts_by_owners[owners].append(host)
        return [
            {
                "owners": lines(project_link(each, self.names) for each in sorted(owners))
                or "nobody, so only spot servers can run there",
                "hosts": ", ".join(hosts),
            }
            for owners, hosts in hosts_by_owners.items()
        ]


def _audit_link(audit: AuditView) -> Any:
    return link(audit.record.short_name, "admin:audits:detail", audit.record.id)
