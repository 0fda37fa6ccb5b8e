"""The panel's page and its bars."""

import time
from typing import Any

from django.views import generic
from horizon import views

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.dashboard import bars
from watcher_preemptible.dashboard.audits import current_audits
from watcher_preemptible.dashboard.plans import OpenPlans, PlanView
from watcher_preemptible.dashboard.reading import SHARED_MARKUP, Reading, as_datetime
from watcher_preemptible.records import history
from watcher_preemptible.records.activity import HOUR
from watcher_preemptible.records.audits import PREEMPTION_STRATEGY
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.records.plans import changed_at
from watcher_preemptible.tenants.ledger_client import LedgerApi

_RECENT_HOURS = 24
_MOST_RECENT = 100


class IndexView(Reading, views.HorizonTemplateView):
    template_name = "admin/preemption/index.html"
    page_title = "Preemption"

    def get_context_data(self, **kwargs: Any) -> Json:
        context: Json = super().get_context_data(
            hours=_RECENT_HOURS, shared=SHARED_MARKUP, **kwargs
        )
        try:
            # First, so that the way to pause or unpause is there whatever else fails.
            if pause := self.reader.records.pause():
                context.update(pause=pause, paused_at=as_datetime(pause.since))
            return {**context, **self._overview()}
        except PreemptibleError as error:
            return {**context, "error": str(error)}

    def _overview(self) -> Json:
        now = time.time()
        since = now - _RECENT_HOURS * HOUR
        plans = OpenPlans.read(self.clients, now, since)
        ended = [each for each in self._actions_since(since) if not each.unfinished]
        recent = [r for r in history.preempted(ended, since) if r.outcome == history.PREEMPTED]

        def whole(plan: PlanView) -> Json:
            return {"plan": plan, "rows": self.rows(history.displaced(plan.actions))}

        return {
            "audits": [
                {"audit": each, "remark": each.remark(plans.of_any_strategy)}
                for each in current_audits(self.clients, now, since)
            ],
            "waiting": [
                {"plan": each, "rows": self.rows(history.displaced(each.unfinished))}
                for each in plans.waiting
            ],
            "running": list(map(whole, plans.running)),
            "failed": list(map(whole, plans.failed)),
            "recent": self.rows(reversed(recent[-_MOST_RECENT:])),
            "moves": self.rows(reversed(history.moves(ended, since)[-_MOST_RECENT:])),
            "total": len(recent),
        }

    def _actions_since(self, moment: float) -> list[ActionRecord]:
        """This page has the way to pause, so it must not depend on the ledger."""
        try:
            return LedgerApi(self.clients).actions_since(moment)
        except CloudUnreadable:
            return self.reader.records.actions_since(moment)


class HeadroomView(Reading, generic.TemplateView):
    """The page fetches this part afterwards, since it adds up every server in scope."""

    template_name = "admin/preemption/_headroom.html"

    def get_context_data(self, **kwargs: Any) -> Json:
        now = time.time()
        try:
            plans = OpenPlans.read(self.clients, now, now - HOUR)
            audits = [each.audit for each in plans.waiting + plans.running + plans.failed]
            # A one-shot audit's target stays for a while, so that its result can be seen.
            audits += [
                each
                for each in current_audits(self.clients, now, now - _RECENT_HOURS * HOUR)
                if each.row["audit_type"] != "ONESHOT"
                or (each.row["state"] == "SUCCEEDED" and changed_at(each.row) > now - HOUR)
            ]
            unique = {
                a.record.id: a for a in audits if a.row["strategy_name"] == PREEMPTION_STRATEGY
            }
            ordered = sorted(unique.values(), key=lambda each: not each.is_pool)
            reader = LedgerApi(self.clients).reader()
            return {"charts": bars.charts(reader, ordered), "as_of": as_datetime(reader.as_of)}
        except PreemptibleError as error:
            return {"error": str(error)}
