"""The panel's page, and its tabs."""

import logging
import time
from functools import cached_property
from typing import Any

from horizon import tabs
from openstack_dashboard.api import base

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, status_of
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.times import to_text
from watcher_preemptible.dashboard.project import tables
from watcher_preemptible.dashboard.shared.page import Tab, TabbedPage
from watcher_preemptible.dashboard.shared.session import session_of
from watcher_preemptible.readers.limits import SERVICE_TYPE
from watcher_preemptible.records.events import NOTICE_WITHDRAWN
from watcher_preemptible.tenants.client import TenantApi

LOG = logging.getLogger(__name__)

# For all of a tab's calls together. Horizon's own part of the page needs some time too.
_PATIENCE_SECONDS = 8
_WITHDRAWALS_SHOWN_SECONDS = 3600


class _SpotTab(Tab):
    def failure(self, error: PreemptibleError) -> str:
        LOG.warning("Cannot show the tab %s: %s", self.slug, error)
        if status_of(error.__cause__) == 403:
            return "Your roles in this project do not allow you to see this."
        return "The spot service does not answer, but your servers can still be preempted."

    def listed(self, kind: str, **query: Any) -> list[Json]:
        seconds_left = max(self._deadline - time.monotonic(), 1)
        listing = self._api.listing(kind, seconds=seconds_left, **query)
        self.as_of = min(listing.as_of, self.as_of or listing.as_of)
        if listing.warning:
            self.warning = "The spot service is behind, so a newer notice may be missing here."
        return listing.items

    def events_of_the_last(self, seconds: float) -> list[Json]:
        return self.listed("events", since=to_text(int(time.time() - seconds)), notices=True)

    @cached_property
    def _deadline(self) -> float:
        return time.monotonic() + _PATIENCE_SECONDS

    @cached_property
    def _api(self) -> TenantApi:
        where = {SERVICE_TYPE: {"endpoint_override": base.url_for(self.request, SERVICE_TYPE)}}
        return TenantApi(Clients(session_of(self.request), retries=0, endpoints=where))


class ServersTab(_SpotTab):
    name, slug = "Servers", "servers"
    filter_hint = "Name, ID, status, flavor, zone or group"
    refreshes = True

    def content(self) -> Any:
        servers = self.listed("servers")
        events = self.events_of_the_last(_WITHDRAWALS_SHOWN_SECONDS)
        latest = {each["server_id"]: each for each in events}
        withdrawn = {
            key: e["time"] for key, e in latest.items() if e["outcome"] == NOTICE_WITHDRAWN
        }
        rows = [{**each, "withdrawn_at": withdrawn.get(each["id"])} for each in servers]
        # First those that need their owner's attention.
        rows.sort(
            key=lambda s: (not s["notice"], not s["withdrawn_at"], not s["shelved"], s["name"])
        )
        return tables.ServerTable(self.request, rows).render()


class HistoryTab(_SpotTab):
    name, slug = "History", "history"
    filter_hint = "Server, flavor or event"
    periods = {7: "The last 7 days", 30: "The last 30 days"}
    refreshes = True

    def content(self) -> Any:
        events = self.events_of_the_last(self.days * 86400)
        return tables.EventTable(self.request, events[::-1]).render()


class FlavorsTab(_SpotTab):
    name, slug = "Flavors", "flavors"
    filter_hint = "Flavor or zone"

    def content(self) -> Any:
        flavors = sorted(self.listed("flavors"), key=lambda each: (each["name"], each["zone"]))
        return tables.FlavorTable(self.request, flavors).render()


class QuotaTab(_SpotTab):
    name, slug = "Quota", "quota"

    def content(self) -> Any:
        return tables.QuotaTable(self.request, self.listed("quotas")).render()


class SpotTabs(tabs.TabGroup):
    slug = "spot"
    tabs = (ServersTab, HistoryTab, FlavorsTab, QuotaTab)


class SpotView(TabbedPage):
    template_name = "project/spot/index.html"
    page_title = "Spot Instances"

    def get_context_data(self, **kwargs: Any) -> Json:
        return super().get_context_data(tab_group=SpotTabs(self.request), **kwargs)
