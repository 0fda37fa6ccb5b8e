"""Reads hourly rates from CloudKitty's hashmap module."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from keystoneauth1.exceptions import EndpointNotFound

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json, reading
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.tenants.pricing.price_file import HashmapNames

_TIMEOUT = 10
_FLAVOR_FIELDS = ("flavor_id", "flavor_name", "flavor")
_FIELDS = (*_FLAVOR_FIELDS, "vcpus", "availability_zone")


@dataclass(frozen=True)
class HashmapRule:
    """One of CloudKitty's mappings. Without a field, it holds for the whole service."""

    field: str | None
    value: str | None
    group: str | None
    flat: bool
    """Whether ``cost`` is an hourly amount, or else a factor."""
    cost: float


@dataclass(frozen=True)
class LiveRates:
    """A rate of 0 is one that CloudKitty does not have."""

    core_rate: float = 0
    ram_rate: float = 0
    flavor_mappings: Sequence[HashmapRule] = ()

    @classmethod
    def parse(cls, stored: Json) -> "LiveRates":
        rules = [HashmapRule(**each) for each in stored["flavor_mappings"]]
        return cls(stored["core_rate"], stored["ram_rate"], rules)

    def own_rate(self, flavor: Flavor, zone: str) -> float:
        """Return the rate of a flavor that a mapping names."""
        matching = self._matching(flavor, zone)
        return _total(matching) if any(each.field in _FLAVOR_FIELDS for each in matching) else 0

    def general_rate(self, flavor: Flavor, zone: str) -> float:
        """Return what the mappings for the whole service, for vCPUs and for zones come to."""
        return _total(m for m in self._matching(flavor, zone) if m.field not in _FLAVOR_FIELDS)

    def _matching(self, flavor: Flavor, zone: str) -> list[HashmapRule]:
        values = (flavor.id, flavor.name, flavor.name, str(flavor.vcpus), zone)
        facts = {(None, None), *zip(_FIELDS, values, strict=True)}
        return [each for each in self.flavor_mappings if (each.field, each.value) in facts]


def read_rates(clients: Clients, names: HashmapNames) -> LiveRates:
    """Return today's rates for everybody; a project's own are left out."""
    with reading("CloudKitty"):
        try:
            hashmap = _Hashmap(clients, names.period)
            core_rate = _total(hashmap.mappings(names.core_service))
            ram_rate = _total(hashmap.mappings(names.ram_service))
            by_flavor = hashmap.mappings(names.flavor_service, _FIELDS)
        except EndpointNotFound:
            return LiveRates()
        except (ValueError, KeyError, TypeError) as error:
            raise CloudUnreadable(
                "cannot read CloudKitty: its answer is not a set of hashmap rules"
            ) from error
    return LiveRates(core_rate, ram_rate * (1024 if names.ram_unit == "MiB" else 1), by_flavor)


class _Hashmap:
    def __init__(self, clients: Clients, period: int) -> None:
        self._session = clients.session
        # With no version asked for, this is the catalog's address, and costs no call.
        root = clients.adapter("rating").get_endpoint(skip_discovery=True)
        if not root:
            raise EndpointNotFound()
        self._root = root.rstrip("/").removesuffix("/v1").removesuffix("/v2")
        self._periods_per_hour = 3600 / period
        self._services = {each["name"]: each["service_id"] for each in self._list("services")}

    def mappings(self, service: str, fields: Sequence[str] = ()) -> list[HashmapRule]:
        if (service_id := self._services.get(service)) is None:
            return []
        found = self._in_force(None, service_id=service_id)
        for field in self._list("fields", service_id=service_id) if fields else ():
            if field["name"] in fields:
                found += self._in_force(field["name"], field_id=field["field_id"])
        return found

    def _in_force(self, field: str | None, **query: str) -> list[HashmapRule]:
        now = time.time()
        return [
            HashmapRule(
                field=field,
                value=each["value"] if field else None,
                group=each.get("group_id"),
                flat=each["type"] == "flat",
                cost=float(each["cost"])
                * (self._periods_per_hour if each["type"] == "flat" else 1),
            )
            for each in self._list("mappings", **query)
            if not each.get("tenant_id")
            and (not each.get("start") or to_seconds(each["start"]) <= now)
            and (not each.get("end") or now < to_seconds(each["end"]))
        ]

    def _list(self, kind: str, **query: str) -> list[Json]:
        url = f"{self._root}/v1/rating/module_config/hashmap/{kind}"
        return list(self._session.get(url, params=query, timeout=_TIMEOUT).json()[kind])


def _total(mappings: Iterable[HashmapRule]) -> float:
    """Add up as the module does: in each group, the largest flat cost times every factor."""
    groups = defaultdict(list)
    for each in mappings:
        groups[each.group].append(each)
    total = sum(
        max([0, *(each.cost for each in group if each.flat)])
        * math.prod(each.cost for each in group if not each.flat)
        for group in groups.values()
    )
    return max(total, 0)
