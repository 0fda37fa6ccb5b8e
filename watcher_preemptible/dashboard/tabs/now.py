"""What is going on: who waits for room, and which plans wait, run or have failed."""

import time
from typing import Any

from django.template.loader import render_to_string

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.dashboard.plans import OpenPlans, PlanView
from watcher_preemptible.dashboard.reading import Reading
from watcher_preemptible.dashboard.shared.markup import alert, deadline, link, moment
from watcher_preemptible.dashboard.shared.page import Tab
from watcher_preemptible.dashboard.tables import WaitingTable
from watcher_preemptible.dashboard.victims import (
    ProposedVictims,
    StartedVictims,
    Victim,
    project_link,
)
from watcher_preemptible.dashboard.waiting import WaitingServer, waiting_servers
from watcher_preemptible.records.activity import HOUR

_FAILURES_SHOWN_HOURS = 24


class NowTab(Reading, Tab):
    name, slug = "Now", "now"
    refreshes = True

    def content(self) -> Any:
        now = time.time()
        plans = OpenPlans.read(self.clients, now, now - _FAILURES_SHOWN_HOURS * HOUR)
        context = {
            "waiting_boots": self._waiting_boots(now),
            "proposed": [self._plan(each, has_started=False) for each in plans.waiting],
            "running": [self._plan(each, has_started=True) for each in plans.running],
            "failed": [self._plan(each, has_started=True) for each in plans.failed],
            "hours": _FAILURES_SHOWN_HOURS,
        }
        return render_to_string("admin/preemption/_now.html", context)

    def _waiting_boots(self, now: float) -> Any:
        try:
            waiting = waiting_servers(self.clients, now)
        except PreemptibleError as error:  # Plans can be stopped without Nova.
            return alert(f"It is not known whether a boot is waiting: {error}")
        return WaitingTable(self.request, list(map(self._boot, waiting))).render()

    def _boot(self, waiting: WaitingServer) -> Json:
        server = waiting.server
        return {
            "server": link(server.name, "admin:instances:detail", server.id),
            "project": project_link(server.project_id, self.names),
            "flavor": server.flavor.name,
            "since": moment(waiting.since),
            "until": deadline(waiting.until) if waiting.until else "not known yet",
            "waits_for": waiting.waits_for,
        }

    def _plan(self, plan: PlanView, has_started: bool) -> Json:
        victims = Victim.among(plan.actions if has_started else plan.unfinished, self.names)
        table = StartedVictims if has_started else ProposedVictims
        return {
            "plan": plan,
            "requesters": victims[0].requesters() if victims else None,
            "victims": table(self.request, victims).render(),
        }
