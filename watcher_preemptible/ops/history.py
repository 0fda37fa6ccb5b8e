"""An admin's history: from the ledger, or else from Watcher and Nova."""

from collections.abc import Callable, Collection
from dataclasses import replace

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger.lives import Order, shelved_seconds
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.events import ORDER, events_of
from watcher_preemptible.records.history import PreemptionRow
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.tenants.client import NoService
from watcher_preemptible.tenants.ledger_client import LedgerApi

_Shelved = dict[str, float]
"""By the id of an action, how long its server had been shelved before it."""


def read_history(
    clients: Clients, since: float, with_notices: bool, say: Callable[[str], None]
) -> list[PreemptionRow]:
    """Return the orders that Nova took, and perhaps the notices too, earliest first."""
    try:
        records, shelved = _from_the_ledger(clients, since, say)
    except CloudUnreadable as error:
        if not isinstance(error, NoService):
            say(f"Showing only the records that Watcher still has, since {error}")
        records = _from_watcher(clients, since)
        shelved = _shelved_by_novas_log(clients, records, say)
    return [
        replace(event, shelved_seconds=shelved.get(event.record.id, 0)).row
        for event in events_of(records)
        if with_notices or event.kind == ORDER
    ]


def _from_the_ledger(
    clients: Clients, since: float, say: Callable[[str], None]
) -> tuple[list[ActionRecord], _Shelved]:
    answer = LedgerApi(clients).listing("actions", since=to_text(int(max(since, 0))))
    if not answer.document["is_whole"]:
        raise CloudUnreadable("the ledger is still reading Watcher's older actions")
    if answer.warning:
        say(answer.warning)
    latest = {each["uuid"]: each for each in answer.items}  # One can change between two pages.
    shelved = {key: each["shelved_seconds"] for key, each in latest.items()}
    return list(map(ActionRecord.parse, latest.values())), shelved


def _from_watcher(clients: Clients, since: float) -> list[ActionRecord]:
    records = ApiRecords(clients)
    records.check()
    return records.actions_since(since)


def _shelved_by_novas_log(
    clients: Clients, records: Collection[ActionRecord], say: Callable[[str], None]
) -> _Shelved:
    """It takes a call for each server. One that Nova has archived seems never to have been."""
    done = [record for record in records if record.displaces and record.done_at]
    ids = sorted({record.server_id for record in done})
    try:
        logs = dict(zip(ids, clients.concurrently(clients.nova.orders, ids), strict=True))
    except CloudUnreadable as error:
        say(f"The column Ran Seconds includes any time spent shelved: {error}")
        return {}
    return {
        record.id: shelved_seconds(
            list(map(Order.parse, logs[record.server_id])), record.done_at or 0
        )
        for record in done
    }
