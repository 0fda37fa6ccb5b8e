"""What the ledger follows, and how often."""

from watcher_preemptible.clients import Clients
from watcher_preemptible.ledger import present
from watcher_preemptible.ledger.follower import (
    actions,
    audits,
    boots,
    hosts,
    owners,
    retention,
    servers,
)
from watcher_preemptible.ledger.follower.rounds import Source
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.ledger.store import Ledger
from watcher_preemptible.readers.cache import CloudCache

_POOLS_SECONDS = 300
_RETENTION_SECONDS = 3600


def sources_of(clients: Clients, ledger: Ledger, seconds: float, months: int) -> list[Source]:
    """Changes are read every ``seconds``, and kept for that many ``months`` before this one."""
    cache = CloudCache()

    def kept_since() -> float:
        return Period.start_of_month(ledger.clock.now(), months_back=months)

    return [
        Source(
            present.HOSTS,
            lambda turn: hosts.follow_hosts(clients, turn),
            lambda: seconds * hosts.rounds_apart(ledger.present()),
        ),
        Source(
            present.SERVERS,
            lambda turn: servers.follow_servers(clients, kept_since(), turn),
            lambda: seconds,
        ),
        Source(
            present.ACTIONS,
            lambda turn: actions.follow_actions(clients, kept_since(), turn),
            lambda: seconds,
        ),
        Source(
            present.AUDITS,
            lambda turn: audits.follow_audits(clients, cache, turn),
            lambda: 2 * seconds,
        ),
        Source(present.BOOTS, lambda turn: boots.follow_boots(clients, turn), lambda: 2 * seconds),
        Source(
            present.OWNERS,
            lambda turn: owners.follow_owners(clients, 2 * seconds, turn),
            lambda: 2 * seconds,
        ),
        Source(
            present.POOLS,
            lambda turn: audits.follow_pools(clients, kept_since(), turn),
            lambda: _POOLS_SECONDS,
        ),
        Source(
            present.RETENTION,
            lambda turn: retention.forget_the_old(kept_since(), turn),
            lambda: _RETENTION_SECONDS,
        ),
    ]
