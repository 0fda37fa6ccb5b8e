"""The cores of each host and the CPU time that is taken, kept up to date in few calls.

Placement knows who holds vCPUs, servers on their way included, and Nova's database knows their
quotas. A provider's generation tells of every change but a deleted allocation, and that shows
as a consumer that is no longer a server on the host.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction

from watcher_preemptible.clients import Clients, concurrently
from watcher_preemptible.engine.flavor import Flavor
from watcher_preemptible.scheduler import database

_Places = Mapping[str, tuple[str, int]]


@dataclass(frozen=True)
class Account:
    generation: int
    cores: int
    used: Fraction
    settled: _Places | None
    """Its consumers' hosts and flavors, or ``None`` while one of them comes or goes."""


@dataclass(frozen=True)
class _Claims:
    cores: int
    vcpus: Mapping[str, int]


class CpuLedger:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._accounts: dict[str, Account] = {}

    def read(self, hosts: Mapping[str, str]) -> dict[str, Account]:
        """Return the accounts of those hosts, all by provider id. Raises ``CloudUnreadable``."""
        providers = self._clients.placement_get("/resource_providers")["resource_providers"]
        generations = {p["uuid"]: p["generation"] for p in providers if p["uuid"] in hosts}
        places = database.placed_servers()
        accounts = {
            uuid: account
            for uuid, generation in generations.items()
            if (account := self._accounts.get(uuid))
            and account.generation == generation
            and account.settled is not None
            and account.settled.items() <= places.items()
        }
        changed = [uuid for uuid in generations if uuid not in accounts]
        claims = dict(zip(changed, concurrently(self._claims, changed), strict=True))
        at_home = {
            uuid: {c: places[c] for c in each.vcpus if c in places and places[c][0] == hosts[uuid]}
            for uuid, each in claims.items()
        }
        away = {uuid: each.vcpus.keys() - at_home[uuid].keys() for uuid, each in claims.items()}
        residents = [server for servers in at_home.values() for server in servers]
        flavors = database.flavors_of(residents, "cur") if residents else {}
        moving = _flavors_on_the_move({consumer for some in away.values() for consumer in some})
        for uuid, each in claims.items():
            used = sum(
                vcpus * _share((moving if consumer in away[uuid] else flavors).get(consumer))
                for consumer, vcpus in each.vcpus.items()
            )
            settled = None if away[uuid] else at_home[uuid]
            accounts[uuid] = Account(generations[uuid], each.cores, Fraction(used), settled)
        self._accounts.update(accounts)
        return accounts

    def _claims(self, uuid: str) -> _Claims:
        path = f"/resource_providers/{uuid}"
        cpus = self._clients.placement_get(f"{path}/inventories")["inventories"].get("VCPU")
        held = self._clients.placement_get(f"{path}/allocations")["allocations"]
        return _Claims(
            cpus["total"] - cpus["reserved"] if cpus else 0,
            {consumer: each["resources"].get("VCPU", 0) for consumer, each in held.items()},
        )


def _flavors_on_the_move(consumers: Collection[str]) -> dict[str, Flavor]:
    if not consumers:
        return {}
    return {
        **database.flavors_requested(consumers),
        **database.flavors_of(consumers, "new"),
        **database.flavors_left_behind(consumers),
    }


def _share(flavor: Flavor | None) -> Fraction:
    """Return the CPU time of one vCPU. A consumer that Nova does not know takes whole cores."""
    return flavor.cpu_time / flavor.vcpus if flavor else Fraction(1)
