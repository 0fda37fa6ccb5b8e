"""What the service follows: the ledger's own sources, and what only tenants are shown."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.ledger.follower.audits import continuous_audits
from watcher_preemptible.ledger.follower.rounds import Follower, Source
from watcher_preemptible.ledger.follower.sources import sources_of
from watcher_preemptible.ledger.present import FLAVORS
from watcher_preemptible.ledger.store import Ledger, Turn
from watcher_preemptible.readers.limits import read_limits
from watcher_preemptible.records.audits import RESUMPTION_STRATEGY
from watcher_preemptible.records.schedulers import running_schedulers
from watcher_preemptible.tenants.pricing.catalog import catalog_of, list_flavors
from watcher_preemptible.tenants.pricing.cloudkitty import LiveRates, read_rates
from watcher_preemptible.tenants.pricing.price_file import PriceFile

# Each is the name of a source, and of the document that it writes.
LIMITS = "limits"
RATES = "rates"
RESUMPTION = "resumption"
SCHEDULERS = "schedulers"

_RATES_SECONDS = 2700


def follower_of(
    clients: Clients, ledger: Ledger, options: Any, prices: PriceFile | None
) -> Follower:
    seconds = options.cache_seconds

    def document(name: str, read: Callable[[], object], interval: float) -> Source:
        def save(turn: Turn) -> None:
            turn.save_document(name, read())

        return Source(name, save, lambda: interval)

    def has_our_scheduler() -> bool:
        return bool(running_schedulers(clients.watcher, ledger.clock.now()))

    def rates() -> Json:
        return asdict(read_rates(clients, prices.cloudkitty) if prices else LiveRates())

    return Follower(
        ledger,
        [
            *sources_of(clients, ledger, seconds, options.ledger_months),
            document(LIMITS, lambda: asdict(read_limits(clients)), 6 * seconds),
            document(
                RESUMPTION, lambda: continuous_audits(clients, RESUMPTION_STRATEGY), 6 * seconds
            ),
            document(FLAVORS, lambda: _read_flavors(clients), 6 * seconds),
            document(SCHEDULERS, has_our_scheduler, 30 * seconds),
            document(RATES, rates, _RATES_SECONDS),
        ],
    )


def _read_flavors(clients: Clients) -> Json:
    """Return the flavors, and the projects that may use each private one."""
    listed = list_flavors(clients)
    private = catalog_of(listed, zones=()).private
    projects = clients.concurrently(clients.nova.projects_with_access, private)
    access = {flavor.name: sorted(ids) for flavor, ids in zip(private, projects, strict=True)}
    return {"flavors": listed, "access": access}
