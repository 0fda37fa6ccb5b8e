"""The panel's page, its bars, and the question before a plan starts."""

import time
from collections.abc import Iterable
from datetime import datetime, timezone
from functools import cached_property
from typing import Any

from django import shortcuts
from django.views import generic
from horizon import exceptions, forms, messages, views
from openstack_dashboard.api import keystone

from watcher_preemptible.clients import API_ERRORS, Clients, Json, describe, reading
from watcher_preemptible.dashboard import audits, bars
from watcher_preemptible.dashboard.connection import clients_of
from watcher_preemptible.engine.errors import PreemptibleError
from watcher_preemptible.records import history
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.model import PREEMPTION_STRATEGY

_INDEX = "horizon:admin:preemption:index"
_RECENT_HOURS = 24
_MOST_RECENT = 100


class _Reading:
    """What the views read, as the user who is logged in."""

    request: Any

    @cached_property
    def clients(self) -> Clients:
        return clients_of(self.request)

    @cached_property
    def project_names(self) -> dict[str | None, str]:
        try:
            return {each.id: each.name for each in keystone.tenant_list(self.request)[0]}
        except Exception:
            exceptions.handle(self.request, "Unable to retrieve the names of projects.")
            return {}

    def rows(self, victims: Iterable[history.Preemption]) -> list[Json]:
        return [
            {
                "victim": victim,
                "project": self.project_names.get(victim.project_id, victim.project_id),
                "at": victim.at and datetime.fromtimestamp(victim.at, timezone.utc),
            }
            for victim in victims
        ]

    def victims_of(self, plan: Json) -> list[Json]:
        """An operator may have skipped some of its actions."""
        actions = ApiRecords(self.clients).actions_of(plan["uuid"])
        return self.rows(history.victims(each for each in actions if each.unfinished))


class IndexView(_Reading, views.HorizonTemplateView):
    template_name = "admin/preemption/index.html"
    page_title = "Preemption"

    def get_context_data(self, **kwargs: Any) -> Json:
        context = super().get_context_data(hours=_RECENT_HOURS, **kwargs)
        since = time.time() - _RECENT_HOURS * 3600
        try:
            plans = [
                {"plan": plan, "audit": audit, "rows": self.victims_of(plan)}
                for plan, audit in audits.waiting_plans(self.clients)
            ]
            recent = history.preempted(ApiRecords(self.clients).actions_since(since), since)
        except PreemptibleError as error:
            return {**context, "error": str(error)}
        latest = self.rows(reversed(recent[-_MOST_RECENT:]))
        return {**context, "plans": plans, "recent": latest, "total": len(recent)}


class HeadroomView(_Reading, generic.TemplateView):
    """The page fetches this part afterwards, since it lists every server in scope."""

    template_name = "admin/preemption/_headroom.html"

    def get_context_data(self, **kwargs: Any) -> Json:
        try:
            waiting = [audit for _plan, audit in audits.waiting_plans(self.clients)]
            unique = {a["uuid"]: a for a in audits.standing_audits(self.clients) + waiting}
            return {"charts": bars.charts(self.clients, list(unique.values()))}
        except PreemptibleError as error:
            return {"error": str(error)}


class StartView(_Reading, forms.ModalFormMixin, views.HorizonTemplateView):
    template_name = "admin/preemption/start.html"
    page_title = "Start this plan?"

    def get_context_data(self, **kwargs: Any) -> Json:
        context = super().get_context_data(submit_url=self.request.path)
        try:
            plan = self._waiting_plan(kwargs["plan_id"])
            return {**context, "plan": plan, "rows": self.victims_of(plan)}
        except PreemptibleError as error:
            return {**context, "error": str(error)}

    def post(self, request: Any, plan_id: Any) -> Any:
        try:
            self._waiting_plan(plan_id)
            self.clients.watcher.call("POST", f"/action_plans/{plan_id}/start")
        except PreemptibleError as error:
            messages.error(request, f"The plan was not started: {error}")
        except API_ERRORS as error:
            messages.error(request, f"Watcher did not confirm the start: {describe(error)}")
        else:
            messages.success(request, "The plan has started.")
        return shortcuts.redirect(_INDEX)

    def _waiting_plan(self, plan_id: Any) -> Json:
        """A continuous audit may have replaced the plan since the page was shown."""
        with reading("Watcher"):
            plan = self.clients.watcher.call("GET", f"/action_plans/{plan_id}")
        if plan["strategy_name"] != PREEMPTION_STRATEGY:
            raise PreemptibleError("it is not a plan of preemptions")
        if plan["state"] != "RECOMMENDED":
            raise PreemptibleError(f"it is {plan['state']}, and no longer awaits approval")
        return plan
