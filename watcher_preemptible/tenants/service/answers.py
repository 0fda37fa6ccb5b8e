"""What each route tells one project."""

import time
from dataclasses import asdict

import sqlalchemy as sa

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger import queries, tables
from watcher_preemptible.ledger.present import ACTIONS, NotReadYet
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.policy.quota import usage_of
from watcher_preemptible.records.events import ORDER
from watcher_preemptible.tenants.pricing.price import Tariff
from watcher_preemptible.tenants.pricing.risk import Risks
from watcher_preemptible.tenants.pricing.table import quotes, tidy
from watcher_preemptible.tenants.service.events import for_its_owner
from watcher_preemptible.tenants.service.outlook import ZoneOffer
from watcher_preemptible.tenants.service.pages import Asked, Rows, key_of
from watcher_preemptible.tenants.service.reading import Reads


class Answers:
    """A method's name is that of its list. Each takes the route's filters."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads

    def servers(self, asked: Asked) -> Rows:
        outlook = self._reads.view().outlook
        listed = outlook.servers_of(asked.project_id, asked.marker, asked.limit and asked.limit + 1)
        return Rows(outlook.as_of, {each["id"]: each for each in listed})

    def events(
        self,
        asked: Asked,
        since: float = 0,
        until: float = tables.FOREVER,
        server_id: str | None = None,
        notices: bool = False,
    ) -> Rows:
        ledger, table = self._reads.ledger, tables.events
        as_of = ledger.as_of(ACTIONS)
        shown_since = int(as_of - self._reads.history_seconds)
        wanted = [table.c.project_id == asked.project_id]
        wanted += [table.c.at >= max(int(since), shown_since), table.c.at < int(until)]
        if server_id:
            wanted.append(table.c.server_id == server_id)
        if not notices:
            wanted.append(table.c.kind == ORDER)
        if last := asked.after(int, str, str):
            wanted.append(sa.tuple_(table.c.at, table.c.kind, table.c.action_id) > last)
        with ledger.reading() as connection:
            found = queries.events(connection, *wanted, limit=asked.limit + 1)
        by_key = {key_of(int(e.at), e.kind, e.record.id): for_its_owner(e) for e in found}
        return Rows(as_of, by_key, {"since": to_text(shown_since)})

    def flavors(self, asked: Asked, zone: str | None = None) -> Rows:
        view, file, project_id = self._reads.view(), self._reads.price_file, str(asked.project_id)
        tariff = Tariff(file, view.rates, view.listed)
        risks = Risks(file.interruption, self._reads.sample(), time.time())
        used = view.outlook.usage_of(project_id)
        allowed = view.limits.of(project_id) if view.limits else {}

        def row(offer: ZoneOffer) -> Json:
            flavor, sample = offer.flavor, risks.sample(offer.flavor)
            risk, amount = risks.of(flavor, offer.zone), tariff.price(flavor, offer.zone).amount
            boots, refusal = offer.has_room, "no-capacity" if offer.has_room is False else None
            resources = flavor_resources(flavor)
            more = usage_of([(True, resources)])
            if any(
                used.get(name, 0) + more[name] > allowed[name] for name in more & allowed.keys()
            ):
                boots, refusal = False, "over-quota"
            return {
                "id": flavor.id,
                "name": flavor.name,
                "zone": offer.zone,
                "resources": resources,
                "terms": offer.terms,
                "price": {"per_hour": tidy(amount), "currency": file.currency} if amount else None,
                "risk": {
                    "per_hour": tidy(risk.probability),
                    "source": risk.source,
                    "raised_until": risk.raised_until,
                    "sample": sample and sample._asdict(),
                },
                "boots_now": None if boots and not view.limits else boots,
                "refusal": refusal,
            }

        return Rows(
            view.outlook.as_of,
            {
                _key(offer.flavor.name, offer.zone): row(offer)
                for offer in view.outlook.offers
                if view.is_open(offer.flavor.name, project_id) and zone in (None, offer.zone)
            },
        )

    def prices(self, asked: Asked) -> Rows:
        if not (file := self._reads.prices):
            return Rows(time.time(), {})
        view = self._reads.view()
        table = quotes(file, view.catalog_for(asked.project_id), view.rates, self._reads.sample())
        return Rows(view.outlook.as_of, {_key(q.flavor, q.zone): asdict(q) for q in table})

    def offers(self, asked: Asked) -> Rows:
        view = self._reads.view()
        catalog = view.catalog_for(asked.project_id)
        found: dict[str, Json] = {
            each.name: {"id": each.id, "name": each.name, "zones": []} for each in catalog.flavors
        }
        for flavor, zone in catalog.offers():
            found[flavor.name]["zones"].append(zone)
        return Rows(view.outlook.as_of, found)

    def quotas(self, asked: Asked) -> Rows:
        view, project_id = self._reads.view(), str(asked.project_id)
        if not view.limits:
            raise NotReadYet("the ledger has not read the limits yet")
        limits = view.limits.of(project_id)
        used = {"spot:servers": 0, **view.outlook.usage_of(project_id)}
        shown = {*limits, *(name for name in used if name.startswith("spot:"))}
        return Rows(
            view.outlook.as_of,
            {n: {"resource": n, "used": used.get(n, 0), "limit": limits.get(n)} for n in shown},
        )


def _key(flavor_name: str, zone: str) -> str:
    return f"{zone}:{flavor_name}"  # Nova allows no colon in a zone's name.
