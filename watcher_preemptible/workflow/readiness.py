"""Whether a victim's tenant has said that its notice can end."""

import math

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.nova_types import InstanceAction, Server
from watcher_preemptible.model.cloud import SOFT_DELETED
from watcher_preemptible.records.inputs import Delivery, EarlyEnd
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.workflow.guest_notice import says_ready


def ready_by(
    clients: Clients, victim: ActionRecord, server: Server, host_has_failed: bool
) -> str | None:
    """Return the ``EarlyEnd`` by which a server that is still on its host has ended its notice."""
    if server.status == SOFT_DELETED:
        return EarlyEnd.DELETE
    # A key from before was removed as the notice was written, unless Nova took neither.
    was_cleared = victim.inputs.warned_at and victim.inputs.delivered != Delivery.NOTHING
    if was_cleared and says_ready(server):
        return EarlyEnd.READY
    stop = stop_under_notice(clients, victim, server)
    if stop and stop.project_id == server.project_id:
        return EarlyEnd.POWER_OFF
    # Nova itself stops a guest that it finds off, as it does with all on a host that has restarted.
    return EarlyEnd.POWER_OFF if stop and not (stop.project_id or host_has_failed) else None


def stop_under_notice(
    clients: Clients, victim: ActionRecord, server: Server
) -> InstanceAction | None:
    """Return the order by which a server is off, if that was given after its notice began."""
    if server.status != "SHUTOFF" or server.task_state:
        return None
    orders = orders_since_notice(clients, victim)
    # Race: clocks differ, so a stop just before the notice can seem to follow it.
    if victim.inputs.status == "SHUTOFF" and not {"start", "reboot"} & {o.kind for o in orders}:
        return None
    return next((each for each in orders if each.kind == "stop"), None)


def orders_since_notice(clients: Clients, victim: ActionRecord) -> list[InstanceAction]:
    """Return what Nova has done to a server since its notice began, the newest first."""
    if not victim.inputs.warned_at:
        return []
    began = math.floor(victim.inputs.warned_at)  # Nova's database may keep only whole seconds.
    return [each for each in clients.nova.done_to(victim.server_id) if each.began >= began]
