"""Runs the checks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from watcher_preemptible.clients import Clients
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.ops.doctor import (
    access,
    audits,
    flavors,
    ledger,
    limits,
    owners,
    plans,
    plugins,
    pools,
    reservations,
    schedulers,
    servers,
    services,
)
from watcher_preemptible.ops.doctor.installation import Fault, Installation, NotApplicable

Check = Callable[[Installation], Iterable[Fault]]

# With a fault in one of these, the others would each wait for a time-out, or mislead.
_PREREQUISITES: Mapping[str, Check] = {
    "API versions": access.old_versions,
    "credentials": access.narrow_credentials,
}
_CHECKS: Mapping[str, Check] = {
    "Watcher's services": services.down_in_watcher,
    "Nova's services": services.down_in_nova,
    "Neutron, Cinder and Glance": services.down_behind_nova,
    "ledger": ledger.not_following,
    "goal and strategies": plugins.not_synced,
    "actions": plugins.unknown_actions,
    "plugin names": plugins.name_clashes,
    "flavor properties": flavors.bad_properties,
    "limits": limits.misspelt,
    "servers from before spot": servers.booted_before_spot,
    "protected servers": servers.protected_for_long,
    "unshelvable servers": servers.unshelvable,
    "audits": audits.not_working,
    "pause": pools.paused,
    "pools": pools.surprising,
    "owners": owners.mistaken,
    "reservations": reservations.not_kept,
    "schedulers": schedulers.at_odds,
    "targets": audits.unreachable_targets,
    "plans": plans.stuck,
    "applier": plans.skipped,
}


@dataclass(frozen=True)
class Result:
    check: str
    faults: Sequence[Fault] = ()
    skipped: str | None = None
    """Why the check was not made."""


def examine(clients: Clients) -> Iterator[Result]:
    installation = Installation(clients)
    blocker = None
    for name, check in {**_PREREQUISITES, **_CHECKS}.items():
        if blocker:
            yield Result(name, skipped=f"fix the {blocker} first")
            continue
        result = _run(name, check, installation)
        if result.faults and name in _PREREQUISITES:
            blocker = name
        yield result


def _run(name: str, check: Check, installation: Installation) -> Result:
    faults = []
    try:
        for fault in check(installation):
            faults.append(fault)
    except NotApplicable as reason:
        return Result(name, faults, skipped=str(reason))
    except CloudUnreadable as error:
        faults.append(Fault(str(error), "Restore that service, and run doctor again."))
    return Result(name, faults)
