"""What each route tells one project."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.fresh import Fresh
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.policy.quota import usage_of
from watcher_preemptible.tenants.pricing.cloudkitty import LiveRates
from watcher_preemptible.tenants.pricing.price import Tariff
from watcher_preemptible.tenants.pricing.risk import Risks
from watcher_preemptible.tenants.pricing.table import quotes, tidy
from watcher_preemptible.tenants.service.outlook import ZoneOffer
from watcher_preemptible.tenants.service.reading import Reads

_T = TypeVar("_T")


class NotReadYet(Exception):
    """Its cause is in the log. It may name a host, so tenants are not told."""


@dataclass(frozen=True)
class Rows:
    as_of: float
    by_key: Mapping[str, Json]
    """A list is in the order of its keys, and a key is the marker for the rest."""
    more: Json = field(default_factory=dict)


class Answers:
    """A method's name is that of its list. Each takes the route's filters."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def servers(self, project_id: str) -> Rows:
        outlook = _needed(self._reads.outlook)
        return Rows(outlook.as_of, {each["id"]: each for each in outlook.servers_of(project_id)})

    def events(
        self,
        project_id: str,
        since: float = 0,
        until: float | None = None,
        server_id: str | None = None,
    ) -> Rows:
        history = _needed(self._reads.history)
        # As text, which sorts as the times do.
        first, end = to_text(int(since)), "9" if until is None else to_text(int(until))
        found = {
            f"{each['time']}_{each['id']}": each
            for each in history.events.get(project_id, ())
            if first <= each["time"] < end and server_id in (None, each["server_id"])
        }
        return Rows(history.as_of, found, {"since": to_text(int(history.since))})

    def flavors(self, project_id: str, zone: str | None = None) -> Rows:
        reads = self._reads
        outlook, offered = _needed(reads.outlook), _needed(reads.offered)
        file, limits = reads.price_file, reads.limits.get()
        tariff = Tariff(file, reads.rates.get() or LiveRates(), offered.catalog)
        risks = Risks(file.interruption, *self._sample(), time.time())
        used = outlook.usage_of(project_id)

        def row(offer: ZoneOffer) -> Json:
            flavor, sample = offer.flavor, risks.sample(offer.flavor)
            risk, amount = risks.of(flavor, offer.zone), tariff.price(flavor, offer.zone).amount
            boots, refusal = offer.has_room, "no-capacity" if offer.has_room is False else None
            asked = usage_of([(True, flavor_resources(flavor))])
            allowed = limits.of(project_id) if limits else {}
            if any(
                used.get(name, 0) + asked[name] > allowed[name] for name in asked & allowed.keys()
            ):
                boots, refusal = False, "over-quota"
            return {
                "id": flavor.id,
                "name": flavor.name,
                "zone": offer.zone,
                "terms": offer.terms,
                "price": {"per_hour": tidy(amount), "currency": file.currency} if amount else None,
                "risk": {
                    "per_hour": tidy(risk.probability),
                    "source": risk.source,
                    "raised_until": risk.raised_until,
                    "sample": sample and sample._asdict(),
                },
                "boots_now": None if boots and not limits else boots,
                "refusal": refusal,
            }

        return Rows(
            outlook.as_of,
            {
                _key(offer.flavor.name, offer.zone): row(offer)
                for offer in outlook.offers
                if offered.is_open(offer.flavor.name, project_id) and zone in (None, offer.zone)
            },
        )

    def prices(self, project_id: str) -> Rows:
        reads = self._reads
        if not reads.has_prices:
            return Rows(time.time(), {})
        offered = _needed(reads.offered)
        own = [f for f in offered.catalog.private if offered.is_open(f.name, project_id)]
        catalog = replace(offered.catalog, private=own)
        table = quotes(reads.price_file, catalog, reads.rates.get(), *self._sample())
        return Rows(offered.as_of, {_key(each.flavor, each.zone): asdict(each) for each in table})

    def quotas(self, project_id: str) -> Rows:
        outlook, limits = _needed(self._reads.outlook), _needed(self._reads.limits).of(project_id)
        used = {"spot:servers": 0, **outlook.usage_of(project_id)}
        shown = {*limits, *(name for name in used if name.startswith("spot:"))}
        return Rows(
            outlook.as_of,
            {n: {"resource": n, "used": used.get(n, 0), "limit": limits.get(n)} for n in shown},
        )

    def _sample(self) -> tuple[Any, Mapping[str, float]]:
        """Hours without their history would look like a time without preemptions."""
        history = self._reads.history.get()
        return (history.victims, self._reads.hours.get() or {}) if history else ((), {})


def _needed(cached: Fresh[_T | None]) -> _T:
    if (value := cached.get()) is None:
        raise NotReadYet
    return value


def _key(flavor_name: str, zone: str) -> str:
    return f"{zone}:{flavor_name}"  # Nova allows no colon in a zone's name.
