"""The chance that a server is preempted within an hour."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode, urlsplit

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import reading
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.records.history import PreemptionRow
from watcher_preemptible.tenants.pricing.price_file import Interruption

_JUST_PREEMPTED = 0.9


class Risk(NamedTuple):
    probability: float
    source: str
    raised_until: str | None = None


class Risks:
    """``server_hours`` says how long each flavor's servers ran in the time of the history."""

    def __init__(
        self,
        settings: Interruption,
        history: Sequence[PreemptionRow],
        server_hours: Mapping[str, float],
        now: float,
    ) -> None:
        self._settings = settings
        self._server_hours = server_hours
        self._now = now
        start = now - settings.history_seconds
        self._counts = Counter(each.flavor for each in history if (each.at or 0) >= start)
        self._latest = {(each.flavor, each.zone): each.at or 0 for each in history}

    def of(self, flavor: Flavor, zone: str) -> Risk:
        if not flavor.preemptible:
            return Risk(0.0, "on-demand")
        usual = self._usual(flavor.name)
        until = self._latest.get((flavor.name, zone), -math.inf) + self._settings.raised_seconds
        if self._now < until and usual.probability < _JUST_PREEMPTED:
            return Risk(_JUST_PREEMPTED, "just preempted", to_text(math.ceil(until)))
        return usual

    def _usual(self, name: str) -> Risk:
        settings = self._settings
        if (hours := self._server_hours.get(name, 0)) >= settings.min_server_hours:
            # A quiet history shows that the risk is small, never that there is none.
            return Risk(-math.expm1(-max(self._counts[name], 1) / hours), "measured")
        families = [
            family
            for family in settings.families
            if name.startswith(family) and not name[len(family) :][:1].isalnum()
        ]
        forecast = settings.families[max(families, key=len)] if families else settings.forecast
        return Risk(forecast, "forecast")


def read_server_hours(clients: Clients, seconds: float) -> dict[str, float]:
    """Return the hours that each flavor's servers ran lately, deleted ones too. Needs an admin."""
    times = {"start": time.time() - seconds, "end": time.time()}
    query = {key: to_text(int(moment)).removesuffix("Z") for key, moment in times.items()}
    hours: dict[str, float] = {}
    with reading("Nova's usage report"):
        while True:
            _response, page = clients.nova.at().client.get(
                f"/os-simple-tenant-usage?detailed=1&{urlencode(query)}"
            )
            for project in page["tenant_usages"]:
                for server in project["server_usages"]:
                    # Nova goes on counting for a shelved server, which would hide the risk.
                    if server["state"] != "shelved_offloaded":
                        hours[server["flavor"]] = hours.get(server["flavor"], 0) + server["hours"]
            if not (links := page.get("tenant_usages_links")):
                return hours
            (query["marker"],) = parse_qs(urlsplit(links[0]["href"]).query)["marker"]
