"""The cores of each host and the CPU time that is taken, kept up to date in few calls.

Only Placement knows where a server on its way will land, and a provider's generation tells of
every new claim. While no server is on its way, Nova's own records tell as much, and sooner.
"""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from watcher_preemptible.clients import Clients
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.scheduler.nova_compat import database

# Nova's records show neither a changed inventory nor a consumer that is no server.
PLACEMENT_SECONDS = 60

_Mark = tuple[frozenset[str], int]


@dataclass(frozen=True)
class Account:
    generation: int
    cores: int
    used: Fraction
    mark: _Mark
    """The servers that were counted, and the vCPUs that the host itself reported."""
    settled: bool
    """Whether each of its consumers was a server on the host."""


class CpuLedger:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._accounts: dict[str, Account] = {}
        self._asked_placement_at = -math.inf

    def read(self, states: Sequence[Any]) -> dict[str, Account]:
        """Return the accounts of Nova's host states by provider id. Raises ``CloudUnreadable``."""
        known = {s.uuid: account for s in states if (account := self._accounts.get(s.uuid))}
        known = {uuid: account for uuid, account in known.items() if account.settled}
        changed = [s for s in states if s.uuid not in known or known[s.uuid].mark != _mark(s)]
        fresh = None
        if len(known) == len(states) and (
            time.monotonic() < self._asked_placement_at + PLACEMENT_SECONDS
        ):
            fresh = _from_nova(changed, known)
        if fresh is None:
            asked_at = time.monotonic()
            fresh = self._from_placement(states, known)
            self._asked_placement_at = asked_at
        self._accounts.update(fresh)
        return {**known, **fresh}

    def _from_placement(
        self, states: Sequence[Any], known: Mapping[str, Account]
    ) -> dict[str, Account]:
        generations = {
            k: each["generation"] for k, each in self._clients.placement.providers().items()
        }

        def is_stale(state: Any) -> bool:
            # Deleting an allocation leaves the generation as it is, but changes the mark.
            account = known.get(state.uuid)
            now = generations[state.uuid], _mark(state)
            return not account or (account.generation, account.mark) != now

        stale = [state for state in states if state.uuid in generations and is_stale(state)]
        if not stale:
            return {}
        claims = self._clients.concurrently(self._claims, [state.uuid for state in stale])
        residents = database.flavors_on([state.host for state in stale])
        away = [
            vcpus.keys() - residents[state.host].keys()
            for state, (_cores, vcpus) in zip(stale, claims, strict=True)
        ]
        moving = _flavors_on_the_move(set().union(*away))
        return {
            state.uuid: Account(
                generations[state.uuid],
                cores,
                _used(vcpus, {**moving, **residents[state.host]}),
                (frozenset(residents[state.host]), state.vcpus_used),
                settled=not strangers,
            )
            for state, (cores, vcpus), strangers in zip(stale, claims, away, strict=True)
        }

    def _claims(self, uuid: str) -> tuple[int, dict[str, int]]:
        """Return a provider's cores, and the vCPUs of each of its consumers."""
        cpus = self._clients.placement.inventories(uuid).get("VCPU")
        held = self._clients.placement.allocations_on(uuid)
        vcpus = {consumer: amounts.get("VCPU", 0) for consumer, amounts in held.items()}
        return cpus.total - cpus.reserved if cpus else 0, vcpus


def _from_nova(changed: Sequence[Any], known: Mapping[str, Account]) -> dict[str, Account] | None:
    residents = database.flavors_if_at_rest([state.host for state in changed])
    if residents is None:
        return None
    accounts = {}
    for state in changed:
        flavors = residents[state.host]
        vcpus = {id_: flavor_resources(each).get("VCPU", 0) for id_, each in flavors.items()}
        mark = frozenset(flavors), state.vcpus_used
        accounts[state.uuid] = replace(known[state.uuid], used=_used(vcpus, flavors), mark=mark)
    return accounts


def _mark(state: Any) -> _Mark:
    return frozenset(state.instances), state.vcpus_used


def _flavors_on_the_move(consumers: Collection[str]) -> dict[str, Flavor]:
    if not consumers:
        return {}
    return {
        **database.flavors_requested(consumers),
        **database.new_flavors_of(consumers),
        **database.flavors_left_behind(consumers),
    }


def _used(vcpus: Mapping[str, int], flavors: Mapping[str, Flavor]) -> Fraction:
    """Return the consumers' CPU time. One that Nova does not know takes whole cores."""
    return Fraction(
        sum(
            count * (flavor.cpu_time / flavor.vcpus if (flavor := flavors.get(consumer)) else 1)
            for consumer, count in vcpus.items()
        )
    )
