"""Cuts a server's life into spans, from two sights of it and Nova's orders in between. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.clients.nova_types import Server
from watcher_preemptible.common.times import to_seconds

SHELVE, UNSHELVE, RESIZE, REVERT = "shelve", "unshelve", "resize", "revertResize"
_COLD_MOVES = (RESIZE, "migrate")
_ENDS_OF_COLD_MOVES = ("confirmResize", REVERT)
_CHANGES_HOST = (*_COLD_MOVES, "live-migration", "evacuate", UNSHELVE)
_RELAUNCHES = (*_COLD_MOVES, REVERT, UNSHELVE, "evacuate", "rebuild")


@dataclass(frozen=True)
class Order:
    """One of Nova's instance actions."""

    kind: str
    start: float
    end: float
    request_id: str
    project_id: str | None = None
    user_id: str | None = None
    had_error: bool = False

    @classmethod
    def parse(cls, body: Json) -> "Order":
        return cls(
            kind=body["action"],
            start=to_seconds(body["start_time"]),
            end=to_seconds(body["updated_at"] or body["start_time"]),
            request_id=body["request_id"],
            project_id=body["project_id"],
            user_id=body["user_id"],
            had_error=body["message"] == "Error",
        )

    @property
    def took_effect(self) -> float:
        """A shelve switches the guest off at once. A server moves only when the order ends."""
        return self.start if self.kind in (SHELVE, UNSHELVE) else self.end


HostBefore = Callable[[Order], str | None]
"""Asks Nova where a server was when it got an order."""
WasFinished = Callable[[Order], bool]
"""Asks Nova whether a host has carried an order out."""


class State(NamedTuple):
    """What a server has throughout a span. ``None`` is unknown."""

    flavor: str | None
    host: str | None
    """Of a shelved server, the one that it left."""
    is_shelved: bool | None


class Cut(NamedTuple):
    """The start of a span."""

    at: int
    state: State


def first_launch(server: Server, orders: Sequence[Order]) -> float:
    """Nova shows only the last launch, which each resize, unshelve and rebuild moves."""
    if not any(order.kind in _RELAUNCHES for order in orders):
        return server.launched
    build = next((order.end - order.start for order in orders if order.kind == "create"), 0)
    return min(server.launched, server.created + build)


def effective(orders: Sequence[Order], server: Server, was_finished: WasFinished) -> list[Order]:
    """Return the orders that have changed its flavor, host or state. Both lists are oldest first.

    An order can fail without a trace, or succeed after an error. So go by what followed it.
    """
    # Race: the orders are read after the server, and may go on beyond that sight of it.
    shown = [order for order in orders if order.start < server.updated + 1]
    return [
        order
        for place, order in enumerate(shown)
        if _has_succeeded(order, [later.kind for later in shown[place + 1 :]], server, was_finished)
    ]


def cuts_after(
    last: Cut,
    changes: Sequence[Order],
    seen: Cut,
    host_before: HostBefore,
) -> list[Cut]:
    """Return ``last`` with what it lacked, and then the spans that follow it.

    ``changes`` are the effective orders since, and ``seen`` is the server now, with the time of
    its last change.
    """
    flavor_periods = _periods(changes, (RESIZE,))
    host_periods = _periods(changes, _CHANGES_HOST)
    flavors = {flavor_periods[-1]: seen.state.flavor}
    hosts = {host_periods[-1]: seen.state.host}
    # What the ledger saw then outranks what it could infer now.
    flavors[0] = last.state.flavor or flavors.get(0)
    hosts[0] = last.state.host or hosts.get(0)
    for period, order in zip(host_periods, changes, strict=False):
        if not hosts.get(period) and order.kind != UNSHELVE:
            hosts[period] = host_before(order)

    cuts = [Cut(last.at, State(flavors[0], hosts[0], last.state.is_shelved))]
    for order, flavor, host in zip(changes, flavor_periods[1:], host_periods[1:], strict=True):
        state = State(flavors.get(flavor), hosts.get(host), order.kind == SHELVE)
        _add(cuts, order.took_effect, state)
    # What Nova no longer shows stays as the orders left it.
    now, by_orders = seen.state, cuts[-1].state
    shelved = by_orders.is_shelved if now.is_shelved is None else now.is_shelved
    # Whatever no order explains, as when Nova has lost its log, is taken as of the last change.
    _add(cuts, seen.at, State(now.flavor, now.host or by_orders.host, shelved))
    return cuts


def shown_as_shelved(server: Server) -> bool | None:
    """Return whether it is shelved, or was when it was deleted, if Nova's answer tells that."""
    if not server.host:  # Only an offload clears it.
        return True
    return None if server.status == "DELETED" else server.is_shelved


def shelved_seconds(orders: Sequence[Order], before: float) -> float:
    """Return how long a server had been shelved in all, by the time of a later run."""
    turns = [each for each in orders if each.kind in (SHELVE, UNSHELVE) and each.start < before]
    # Of several like orders in a row, all but the last have failed.
    done = [[*alike][-1] for _kind, alike in groupby(turns, key=lambda order: order.kind)]
    return sum(back.start - away.start for away, back in pairwise(done) if back.kind == UNSHELVE)


def _has_succeeded(
    order: Order, later: Sequence[str], server: Server, was_finished: WasFinished
) -> bool:
    if order.kind in (SHELVE, UNSHELVE):
        # Nova takes an unshelve only for a shelved server, and a shelve only for another.
        if following := next((kind for kind in later if kind in (SHELVE, UNSHELVE)), None):
            return following != order.kind
        shown = shown_as_shelved(server)
        return was_finished(order) if shown is None else shown == (order.kind == SHELVE)
    if order.kind in _COLD_MOVES:
        # It has an error even if a second host took the server, but only a success is confirmed.
        following = next((k for k in later if k in (*_COLD_MOVES, *_ENDS_OF_COLD_MOVES)), None)
        if following:
            return following in _ENDS_OF_COLD_MOVES
        return server.launched >= int(order.start) and (
            server.status == "VERIFY_RESIZE" or not order.had_error
        )
    return order.kind in (*_CHANGES_HOST, REVERT) and not order.had_error


def _periods(changes: Sequence[Order], beginning_with: Sequence[str]) -> list[int]:
    """Number the times before and after each change. Equal numbers share a flavor, or a host."""
    numbers, before_cold_move = [0], None
    for new, order in enumerate(changes, 1):
        if order.kind in _COLD_MOVES:
            before_cold_move = numbers[-1]
        if order.kind == REVERT:
            numbers.append(new if before_cold_move is None else before_cold_move)
        else:
            numbers.append(new if order.kind in beginning_with else numbers[-1])
    return numbers


def _add(cuts: list[Cut], moment: float, state: State) -> None:
    if state != cuts[-1].state:
        cuts.append(Cut(max(int(moment), cuts[-1].at), state))  # The times are of several clocks.
