"""The panel's page."""

import math
import time
from typing import Any

from horizon import views
from openstack_dashboard.api import base

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.dashboard.reading import SHARED_MARKUP, as_datetime, session_of
from watcher_preemptible.readers.limits import SERVICE_TYPE
from watcher_preemptible.tenants.client import TenantApi
from watcher_preemptible.tenants.wording import advice, group_name, outlook, remarks

_DAYS = 7
_MOST_ROWS = 200


class SpotView(views.HorizonTemplateView):
    template_name = "project/spot/index.html"
    page_title = "Spot Instances"

    def get_context_data(self, **kwargs: Any) -> Json:
        where = {SERVICE_TYPE: {"endpoint_override": base.url_for(self.request, SERVICE_TYPE)}}
        api, now = TenantApi(Clients(session_of(self.request), endpoints=where)), time.time()
        warnings: set[str] = set()

        def listed(kind: str, **query: str) -> list[Json] | None:
            try:
                listing = api.listing(kind, **query)
            except PreemptibleError as error:
                warnings.add(str(error))
                return None
            warnings.update(filter(None, [listing.warning]))
            return listing.items

        servers, flavors, quotas = listed("servers"), listed("flavors"), listed("quotas")
        events = listed("events", since=to_text(int(now) - _DAYS * 86400))
        # First those that need their owner's attention.
        ordered = sorted(
            servers or (), key=lambda s: (not s["notice"], not s["shelved"], s["name"])
        )
        context: Json = super().get_context_data(days=_DAYS, most=_MOST_ROWS, **kwargs)
        return {
            **context,
            "shared": SHARED_MARKUP,
            "warnings": sorted(warnings),
            "servers": servers and [_server(each, now) for each in ordered[:_MOST_ROWS]],
            "more_servers": len(ordered) > _MOST_ROWS,
            "flavors": flavors and sorted(map(_flavor, flavors), key=lambda each: each["name"]),
            "quotas": quotas,
            "events": events and [_event(each) for each in events[::-1][:_MOST_ROWS]],
            "more_events": len(events or ()) > _MOST_ROWS,
        }


def _server(server: Json, now: float) -> Json:
    safe_until = server["safe_until"] and to_seconds(server["safe_until"])
    due = to_seconds(server["notice"]["at"]) if server["notice"] else now
    return {
        **server,
        "terms": _terms(server["terms"]),
        "is_known": bool(safe_until),
        "safe_until": as_datetime(safe_until) if safe_until and safe_until > now else None,
        "seconds_left": max(0, math.floor(due - now)),
        "advice": advice(server),
        "group": group_name(server),
        "remarks": remarks(server),
    }


def _flavor(flavor: Json) -> Json:
    percent = f"{100 * flavor['risk']['per_hour']:.2g}".replace("1e+02", "100")
    return {
        **flavor,
        "terms": _terms(flavor["terms"]),
        "percent": percent,
        "boots": outlook(flavor),
    }


def _event(event: Json) -> Json:
    return {**event, "time": as_datetime(to_seconds(event["time"]))}


def _terms(terms: Json) -> str:
    parts = [
        f"{terms['action']}d" if terms["action"] else "deleted or shelved",
        _span("minimum age", terms["min_age_seconds"]),
        _span("notice", terms["notice_seconds"]),
        terms["max_age_seconds"] and _span("maximum age", terms["max_age_seconds"]),
        terms["priority"] and f"priority {terms['priority']}",
        terms["moves"] and "moved instead if it can be",
        terms.get("group") and f"members of a group go {terms['group']}",
    ]
    return ", ".join(filter(None, parts))


def _span(term: str, seconds: int | None) -> str:
    if not seconds:
        return f"{term} unknown" if seconds is None else f"no {term}"
    size, unit = next(
        each for each in ((3600, "h"), (60, "min"), (1, "s")) if not seconds % each[0]
    )
    return f"{term} {seconds // size} {unit}"
