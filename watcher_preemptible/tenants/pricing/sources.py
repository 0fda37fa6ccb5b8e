"""Gets a price table once: from the cloud and a price file, the tenants' API or an exporter."""

import contextlib
import logging
from dataclasses import MISSING, fields, replace

import jsonschema
import requests

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.text import plain
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.tenants.client import TenantApi
from watcher_preemptible.tenants.ledger_client import LedgerApi
from watcher_preemptible.tenants.pricing.catalog import Catalog, read_listed, with_zones
from watcher_preemptible.tenants.pricing.cloudkitty import read_rates
from watcher_preemptible.tenants.pricing.price import check_seed
from watcher_preemptible.tenants.pricing.price_file import PriceFile
from watcher_preemptible.tenants.pricing.table import Quote, quotes

LOG = logging.getLogger(__name__)

_TIMEOUT = 10
_KEYS = {field.name for field in fields(Quote)}
_QUOTE = {
    "type": "object",
    "required": [field.name for field in fields(Quote) if field.default is MISSING],
    "properties": {
        "flavor": {"type": "string"},
        "zone": {"type": "string"},
        "price_per_hour": {"type": "number", "exclusiveMinimum": 0},
        "interruption_probability": {"type": "number", "minimum": 0, "maximum": 1},
    },
}


def fetch_table(url: str) -> list[Quote]:
    """Return the table that an exporter serves."""
    try:
        answer = requests.get(url, timeout=_TIMEOUT)
        answer.raise_for_status()
        return _quotes(answer.json()["prices"])
    except (requests.JSONDecodeError, KeyError, TypeError, jsonschema.ValidationError):
        raise CloudUnreadable(f"{plain(url)} is not an exporter's price table") from None
    except requests.RequestException as error:
        why = "no answer" if error.response is None else f"HTTP {error.response.status_code}"
        raise CloudUnreadable(f"cannot read {plain(url)}: {why}") from None


def catalog_table(clients: Clients) -> list[Quote] | None:
    """Return the table of the tenants' API, unless the cloud has none or it has no prices."""
    api = TenantApi(clients)
    return (_quotes(api.listing("prices").items) or None) if api.exists else None


def read_table(file: PriceFile, clients: Clients) -> list[Quote]:
    """Return the table, with as much of CloudKitty and of the history as can be read."""
    catalog = checked_catalog(file, clients)
    live, sample = None, None
    try:
        live = read_rates(clients, file.cloudkitty)
    except CloudUnreadable as error:
        LOG.warning("Prices come from the file: %s", error)
    try:
        sample = LedgerApi(clients).risk_sample(file.interruption.history_seconds)
    except CloudUnreadable as error:
        LOG.warning("The probability of preemption cannot be measured: %s", error)
    return quotes(file, catalog, live, sample)


def read_catalog(clients: Clients) -> Catalog:
    """Return the flavors that these credentials can see, and where each can run."""
    catalog = read_listed(clients)
    with contextlib.suppress(CloudUnreadable):
        offers = TenantApi(clients).offers()
        return replace(catalog, zones_of={each["name"]: each["zones"] for each in offers})
    try:  # Without the service, only an admin can tell.
        return with_zones(catalog, LiveReader(clients, ApiRecords(clients)).summary()[0])
    except CloudUnreadable as error:
        LOG.warning("Without the spot API, every flavor is listed in every zone: %s", error)
        return catalog


def checked_catalog(file: PriceFile, clients: Clients) -> Catalog:
    """An unknown flavor in the file may be a typing mistake, or hidden from these credentials."""
    catalog = read_catalog(clients)
    check_seed(file, catalog)
    known = {name for flavor in catalog.flavors for name in (flavor.name, flavor.id)}
    for name in sorted(file.flavors.keys() - known):
        LOG.warning(
            "%s: flavors.%s: these credentials see no such flavor", file.path, plain(name, 80)
        )
    return catalog


def _quotes(rows: list[Json]) -> list[Quote]:
    jsonschema.validate(rows, {"type": "array", "items": _QUOTE})
    return [Quote(**{key: row[key] for key in _KEYS & row.keys()}) for row in rows]
