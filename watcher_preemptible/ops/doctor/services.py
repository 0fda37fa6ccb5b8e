"""Whether the services that preemption needs are up."""

from collections.abc import Iterator

from watcher_preemptible.clients.calls import reading
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.ops.doctor.installation import Fault, Installation, listing


def down_in_watcher(installation: Installation) -> Iterator[Fault]:
    with reading("Watcher"):
        services = installation.clients.watcher.call("GET", "/services")["services"]
    # Watcher never forgets a host that was retired, so one live service of a kind is enough.
    up = {service["name"] for service in services if service["status"] == "ACTIVE"}
    for name in ("watcher-decision-engine", "watcher-applier"):
        if name not in up:
            yield Fault(f"no {name} is up", "Start it, and read its log if it stops again.")


def down_in_nova(installation: Installation) -> Iterator[Fault]:
    services = installation.nova_services
    if silent := [each["host"] for each in services if each["status"] == "UNKNOWN"]:
        yield Fault(
            f"the cell of {listing('host', silent)} is down",
            "Bring the cell's database back. Until then nothing is preempted anywhere.",
        )
    down = [each for each in services if each["status"] == "enabled" and each["state"] != "up"]
    for binary in sorted({service["binary"] for service in down}):
        hosts = [service["host"] for service in down if service["binary"] == binary]
        yield Fault(
            f"{binary} is down on {listing('host', hosts)}",
            "Start it, or disable or delete the service if it is meant to be down.",
        )


def down_behind_nova(installation: Installation) -> Iterator[Fault]:
    clients = installation.clients
    try:
        clients.neutron.check()
    except CloudUnreadable as error:
        yield Fault(str(error), "Restore that service. Until then nothing is preempted.")
    try:
        if stranded := clients.cinder.stranded_volumes():
            yield Fault(
                f"cinder-volume is down for {listing('attached volume', [*stranded])}",
                "Start it. Until then their servers are not preempted.",
            )
    except CloudUnreadable as error:
        yield Fault(
            str(error), "Restore that service. Until then no server with a volume is preempted."
        )
    try:
        if not clients.glance.takes_a_snapshot():
            yield Fault(
                "this project's image quota is used up",
                "If Watcher's user works in this project, raise the quota. Until then only "
                "servers on volumes are shelved.",
                is_warning=True,
            )
    except CloudUnreadable as error:
        yield Fault(
            str(error), "Restore that service. Until then only servers on volumes are shelved."
        )
