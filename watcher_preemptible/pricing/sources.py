"""Gets a price table once: from the cloud and a price file, or from an exporter."""

import logging
import time
from dataclasses import fields

import jsonschema
import requests

from watcher_preemptible.clients import Clients
from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.engine.text import plain
from watcher_preemptible.pricing.catalog import Catalog, read_catalog
from watcher_preemptible.pricing.cloudkitty import LiveRates, read_rates
from watcher_preemptible.pricing.price import Tariff, check_seed
from watcher_preemptible.pricing.price_file import PriceFile
from watcher_preemptible.pricing.risk import Risks, read_server_hours
from watcher_preemptible.pricing.table import Quote, quotes
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.history import preempted

LOG = logging.getLogger(__name__)

_TIMEOUT = 10
_KEYS = [field.name for field in fields(Quote)]
_QUOTE = {
    "type": "object",
    "required": _KEYS,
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
        rows = answer.json()["prices"]
        jsonschema.validate(rows, {"type": "array", "items": _QUOTE})
    except (requests.JSONDecodeError, KeyError, TypeError, jsonschema.ValidationError):
        raise CloudUnreadable(f"{plain(url)} is not an exporter's price table") from None
    except requests.RequestException as error:
        why = "no answer" if error.response is None else f"HTTP {error.response.status_code}"
        raise CloudUnreadable(f"cannot read {plain(url)}: {why}") from None
    return [Quote(**{key: row[key] for key in _KEYS}) for row in rows]


def seed_table(file: PriceFile, catalog: Catalog) -> list[Quote]:
    """Return the table that the file alone gives."""
    check_seed(file, catalog)
    risks = Risks(file.interruption, (), {}, time.time())
    return quotes(catalog.flavors, catalog.zones, Tariff(file, LiveRates(), catalog), risks)


def read_table(file: PriceFile, clients: Clients) -> list[Quote]:
    """Return the table, with as much of CloudKitty and of the history as can be read."""
    catalog = read_catalog(clients)
    check_seed(file, catalog)
    warn_of_unknown_flavors(file, catalog)
    try:
        live = read_rates(clients, file.cloudkitty)
    except CloudUnreadable as error:
        LOG.warning("Prices come from the file: %s", error)
        live = LiveRates()
    settings, now = file.interruption, time.time()
    start = now - settings.reach_seconds
    history, hours = [], {}
    try:
        history = preempted(ApiRecords(clients).actions_since(start), start)
        hours = read_server_hours(clients, now - settings.history_seconds, now)
    except CloudUnreadable as error:
        LOG.warning("No probability is measured: %s", error)
    risks = Risks(settings, history, hours, now)
    return quotes(catalog.flavors, catalog.zones, Tariff(file, live, catalog), risks)


def warn_of_unknown_flavors(file: PriceFile, catalog: Catalog) -> None:
    """It may be a typing mistake, or a flavor that these credentials cannot see."""
    known = {name for flavor in catalog.flavors for name in (flavor.name, flavor.id)}
    for name in sorted(file.flavors.keys() - known):
        LOG.warning("%s: flavors.%s: no such flavor is in sight", file.path, plain(name, 80))
