"""The panel's page and its bars."""

import contextlib
import time
from typing import Any

from django.views import generic
from horizon import tabs

from watcher_preemptible.clients.calls import API_ERRORS, Json, reading
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.dashboard import bars
from watcher_preemptible.dashboard.audits import current_audits
from watcher_preemptible.dashboard.plans import OpenPlans
from watcher_preemptible.dashboard.reading import Reading, clients_of
from watcher_preemptible.dashboard.shared.markup import moment
from watcher_preemptible.dashboard.shared.page import TabbedPage
from watcher_preemptible.dashboard.tabs.groups import GroupsTab
from watcher_preemptible.dashboard.tabs.now import NowTab
from watcher_preemptible.dashboard.tabs.past import HistoryTab, RefusedTab
from watcher_preemptible.dashboard.tabs.pools import PoolsTab
from watcher_preemptible.records.activity import HOUR
from watcher_preemptible.records.audits import PREEMPTION_STRATEGY
from watcher_preemptible.records.pause import last_ended_pause, read_pause
from watcher_preemptible.records.plans import changed_at
from watcher_preemptible.tenants.ledger_client import LedgerApi
from watcher_preemptible.workflow.pause import HOW_ELSE_TO_STOP

# A Watcher that hangs must not keep the operator from the other way to stop.
_PAUSE_SECONDS = 10


class PreemptionTabs(tabs.TabGroup):
    slug = "preemption"
    tabs = (NowTab, HistoryTab, RefusedTab, PoolsTab, GroupsTab)


class IndexView(TabbedPage):
    template_name = "admin/preemption/index.html"
    page_title = "Preemption"

    def get_context_data(self, **kwargs: Any) -> Json:
        context = super().get_context_data(**kwargs)
        try:
            return {**context, **self._pause(), "tab_group": PreemptionTabs(self.request)}
        except PreemptibleError as error:
            return {**context, "unknown": str(error).rstrip("."), "advice": HOW_ELSE_TO_STOP}

    def _pause(self) -> Json:
        clients = clients_of(self.request, retries=0)
        clients.limit_calls(_PAUSE_SECONDS)
        with reading("Watcher"):
            if pause := read_pause(clients.watcher):
                return {"pause": pause, "reasons": [(r, moment(r.since)) for r in pause.reasons]}
        with contextlib.suppress(*API_ERRORS):  # The way to pause matters more than the past.
            if last := last_ended_pause(clients.watcher):
                return {"last_pause": last[0], "ended_at": moment(last[1])}
        return {}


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
                for each in current_audits(self.clients, now, now - 24 * HOUR)
                if each.row["audit_type"] != "ONESHOT"
                or (each.row["state"] == "SUCCEEDED" and changed_at(each.row) > now - HOUR)
            ]
            unique = {
                a.record.id: a for a in audits if a.row["strategy_name"] == PREEMPTION_STRATEGY
            }
            ordered = sorted(unique.values(), key=lambda each: not each.is_pool)
            reader = LedgerApi(self.clients).reader()
            return {"charts": bars.charts(reader, ordered), "as_of": moment(reader.as_of)}
        except PreemptibleError as error:
            return {"error": str(error)}
