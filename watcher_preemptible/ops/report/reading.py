"""Reads a period's spans from Nova and its incidents from Watcher, and says what is in doubt."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import NOT_FOUND, Json, reading, status_of
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.text import counted
from watcher_preemptible.model.flavor import SHELVE
from watcher_preemptible.ops.report.gpus import devices_of, is_gpu
from watcher_preemptible.ops.report.incidents import incident_of
from watcher_preemptible.ops.report.lives import Life, NovaOrder, Stretch
from watcher_preemptible.ops.report.period import Period
from watcher_preemptible.ops.report.sums import Incident, Span, Subject
from watcher_preemptible.ops.simulation.past_servers import listed_since
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.model import SAME_ORDER_SECONDS, ActionRecord

_IDS_SHOWN = 10


class MonthRecord:
    """What Nova and Watcher have of the spot servers of a period."""

    def __init__(self, clients: Clients, period: Period, gpus: Collection[str] = ()) -> None:
        self._clients, self._period = clients, period
        self._gpus = {name.strip().upper() for name in gpus}
        bodies = self._read_servers()
        self._servers = {key: Server.parse(body) for key, body in bodies.items()}
        self._lives = [
            life
            for life in map(Life.parse, bodies.values())
            if life
            and life.server.flavor.preemptible
            and period.seconds_of(life.server.created, life.deleted)
        ]
        self._records = self._read_records()
        shelved = {each.server_id for each in self._records if each.action == SHELVE}
        ids = [
            life.server.id
            for life in self._lives
            if life.needs_orders(period.start) or life.server.id in shelved
        ]
        self._orders = dict(zip(ids, clients.concurrently(self._read_orders, ids), strict=True))
        self._stretches = [
            (life.server, stretch)
            for life in self._lives
            for stretch in life.stretches(self._orders.get(life.server.id, ()))
            if period.seconds_of(stretch.start, stretch.end)
        ]

    def spans(self, with_hosts: bool) -> list[Span]:
        """``with_hosts`` asks Nova which host each shelve left, at a call each."""
        shelves = {(s.id, each.shelve) for s, each in self._stretches if each.shelve and with_hosts}
        hosts = dict(self._clients.concurrently(lambda key: (key, self._host_of(*key)), shelves))
        return [
            self._span(server, each, hosts.get((server.id, each.shelve)) if each.shelve else None)
            for server, each in self._stretches
        ]

    def incidents(self) -> list[Incident]:
        found = (incident_of(each, self._servers.get(each.server_id)) for each in self._records)
        return [each for each in found if each]

    def doubts(self) -> Iterator[str]:
        """Yield a line for each kind of gap that shows."""
        period = self._period
        done = [each for each in self._records if (each.done_at or 0) in period]
        yield from _about(
            (
                each.server_id
                for each in self._records
                if each.server_id not in self._servers
                and (each.done_at or 0) >= period.start
                and (each.inputs.instance_created_at or each.done_at or 0) < period.end
            ),
            "Nova has archived deleted servers, whose hours are missing; at least",
        )
        yield from _about(
            (server.id for server, each in self._stretches if self._is_unrecorded(server, each)),
            "Shelved by another project without a record in Watcher (an admin's order, or purged), "
            "so counted as no preemption:",
        )
        yield from _about(
            (key for key, orders in self._orders.items() if not orders),
            "Nova has no log of orders, so hours may be wrong, for",
        )
        yield from _about(self._resized(done), "Resized, so counted with the last flavor only:")
        yield from _about(
            (
                each.server_id
                for each in done
                if each.action and not incident_of(each, self._servers.get(each.server_id))
            ),
            "A preemption failed after Nova took the order, and is not counted, for",
        )
        devices = {name for server, _ in self._stretches for name in devices_of(server.flavor)}
        if others := sorted(name for name in devices if not is_gpu(name, self._gpus)):
            yield f"Not counted as GPUs, unless named with --gpu: {', '.join(others)}."
        if unused := sorted(self._gpus - devices):
            yield f"--gpu: no spot server of that month has {', '.join(unused)}."

    def _span(self, server: Server, stretch: Stretch, host: str | None) -> Span:
        flavor = server.flavor
        subject = Subject(server.id, server.project_id, flavor.name, flavor, host or server.host)
        gpus = sum(count for name, count in devices_of(flavor).items() if is_gpu(name, self._gpus))
        return Span(subject, stretch.start, stretch.end, stretch.shelved, flavor.vcpus, gpus)

    def _is_unrecorded(self, server: Server, stretch: Stretch) -> bool:
        order = stretch.shelve
        if not (order and order.start in self._period) or order.project_id == server.project_id:
            return False
        times = self._order_times.get(server.id, ())
        return all(abs(at - order.start) > SAME_ORDER_SECONDS for at in times)

    @cached_property
    def _order_times(self) -> dict[str, list[float]]:
        times = defaultdict(list)
        for each in self._records:
            if each.action == SHELVE and each.done_at:
                times[each.server_id].append(each.done_at)
        return times

    def _resized(self, done: Iterable[ActionRecord]) -> Iterator[str]:
        for server_id, orders in self._orders.items():
            if any(each.kind == "resize" and each.start >= self._period.start for each in orders):
                yield server_id
        for record in done:  # These include servers that are no longer spot.
            server = self._servers.get(record.server_id)
            if server and record.inputs.flavor not in (None, server.flavor.name):
                yield server.id

    def _read_servers(self) -> dict[str, Json]:
        try:
            # Once Nova has reclaimed one, it shows no soft delete. So it counts until then.
            soft_deleted = {"status": "SOFT_DELETED", "soft_deleted": "true"}
            return listed_since(self._clients.nova, self._period.start, soft_deleted)
        except CloudUnreadable as error:
            if status_of(error.__cause__) == 403:
                raise CloudUnreadable(
                    "the report covers the servers of all projects: the admin role is needed"
                ) from error
            raise

    def _read_records(self) -> list[ActionRecord]:
        with reading("Watcher"):  # The records pass over a missing Watcher in silence.
            self._clients.watcher.call("GET", "/goals", limit=1)
        found = ApiRecords(self._clients).actions_since(self._period.start - SAME_ORDER_SECONDS)
        # One that changes while the list is read can come twice.
        return list({each.id: each for each in found if each.server_id}.values())

    def _read_orders(self, server_id: str) -> Sequence[NovaOrder]:
        path = f"/servers/{server_id}/os-instance-actions"
        try:
            newest_first = self._clients.nova.listing(path, "instanceActions")
        except CloudUnreadable as error:
            if status_of(error.__cause__) == 404:  # Nova has archived it since the list.
                return ()
            raise
        return [NovaOrder.parse(each) for each in reversed(newest_first)]

    def _host_of(self, server_id: str, shelve: NovaOrder) -> str | None:
        path = f"/servers/{server_id}/os-instance-actions/{shelve.request_id}"
        with reading("Nova"), contextlib.suppress(*NOT_FOUND):
            events = self._clients.nova.at().client.get(path)[1]["instanceAction"]["events"]
            return next((each.get("host") for each in events), None)
        return None


def _about(server_ids: Iterable[str], words: str) -> Iterator[str]:
    if ids := sorted(set(server_ids)):
        more = ", ..." if ids[_IDS_SHOWN:] else ""
        yield f"{words} {counted(len(ids), 'server')} ({', '.join(ids[:_IDS_SHOWN])}{more})."
