"""Put a running sandbox back as it was when new, much faster than making a new one."""

import contextlib
import functools
import json
import logging
import signal
import time
from collections.abc import Iterable

from watcher_preemptible_sandbox import faults, fixtures, layout, ledger, libvirtd, seeding
from watcher_preemptible_sandbox.client import ApiError
from watcher_preemptible_sandbox.databases import timestamp
from watcher_preemptible_sandbox.driver import HOST, TASK_STATE, SandboxDriver
from watcher_preemptible_sandbox.errors import SandboxError
from watcher_preemptible_sandbox.launch import compat
from watcher_preemptible_sandbox.processes import Process
from watcher_preemptible_sandbox.service import RECOUNTED
from watcher_preemptible_sandbox.waiting import wait_for

LOG = logging.getLogger(__name__)


def reset(cloud: SandboxDriver) -> None:
    faults.clear(cloud.settings)
    _end_waits_for_room(cloud)
    _end_audits(cloud)
    was_seeded = seeding.is_seeded(cloud)
    seeding.remove(cloud)
    _restore_hosts(cloud)
    purged = _purge_idle_servers(cloud)
    _delete_servers(cloud)
    _clear_placement(cloud)
    if purged:
        _recount_hosts(cloud)
    if cloud.settings.real:
        _destroy_orphaned_guests(cloud)
        cloud.volumes.clear(cloud.databases)
        cloud.networks.clear(cloud.databases)
    fixtures.arrange(cloud.admin, cloud.settings)
    cloud.databases.run("nova_api", "DELETE FROM quotas", "DELETE FROM project_user_quotas")
    of_groups = "instance_group_member", "instance_group_policy", "instance_groups"
    cloud.databases.run("nova_api", *(f"DELETE FROM {table}" for table in of_groups))
    # Deleted servers would still show in usage reports and in lists of changes.
    cloud.databases.in_cells("DELETE FROM migrations", "DELETE FROM instances")
    cloud.databases.run("nova_api", "DELETE FROM instance_mappings", "DELETE FROM request_specs")
    # Again, for what a cycle that was under way has saved meanwhile.
    _end_audits(cloud)
    ledger.clear(cloud.databases)
    if was_seeded and Process(cloud.settings, "preemptible").state == "running":
        ledger.catch_up(cloud.admin)  # It reads a large cloud's hosts only now and then.
    for log in ("notifications", "calls"):
        cloud.settings.log_file(log).write_bytes(b"")


def _end_waits_for_room(cloud: SandboxDriver) -> None:
    """Delete the servers that wait for room, and wait until their scheduler has noticed.

    It looks only when it renews a lease, and until then keeps their hosts from spot servers.
    """
    moving = "deleted = 0 AND task_state IN ('unshelving', 'resize_prep', 'rebuilding')"
    without_host = [
        *_unscheduled_servers(cloud),
        *cloud.databases.in_cells(f"SELECT uuid FROM instances WHERE {moving}"),
    ]

    def has_a_lease(server_id: str) -> bool:
        its_audits = "SELECT parameters FROM audits WHERE deleted_at IS NULL AND name LIKE :name"
        stored = cloud.databases.run("watcher", its_audits, name=f"room-for-{server_id}-%")
        return any(json.loads(each)["request"]["lease_until"] > time.time() for each in stored)

    if waiting := list(filter(has_a_lease, without_host)):
        # All of them: one lease stands for every server of a multi-create.
        _force_delete(cloud, without_host)
        wait_for(lambda: not any(map(has_a_lease, waiting)), "the scheduler to stop waiting")


def _end_audits(cloud: SandboxDriver) -> None:
    """Archive them as Watcher would. Its API refuses to, in most states."""

    def archive(table: str, state: str = ", state = 'DELETED'") -> None:
        change = f"deleted = id, deleted_at = :now{state}"
        # A cycle that was under way can set an archived audit going again.
        which = "deleted_at IS NULL" + (" OR state != 'DELETED'" if state else "")
        statement = f"UPDATE {table} SET {change} WHERE {which}"
        cloud.databases.run("watcher", statement, now=timestamp())

    archive("audits")
    # An archived pool would still count in this month's report.
    cloud.databases.run("watcher", "UPDATE audits SET audit_type = 'ONESHOT'")
    running = "SELECT id FROM action_plans WHERE state = 'ONGOING' AND deleted_at IS NULL"
    # A plan whose applier was killed may never end.
    with contextlib.suppress(SandboxError):
        wait_for(lambda: not cloud.databases.run("watcher", running), timeout=30)
    archive("action_plans")
    # Purged, since archived ones stay in the history.
    cloud.databases.run("watcher", "DELETE FROM actions")
    archive("audit_templates", state="")


def _restore_hosts(cloud: SandboxDriver) -> None:
    # A host that was just restarted would count as down until its first heartbeat.
    cloud.databases.in_cells("UPDATE services SET last_seen_up = :now", now=timestamp())
    # An evacuation on record would keep its host from being marked up.
    cloud.databases.in_cells("DELETE FROM migrations WHERE migration_type = 'evacuation'")
    for service in cloud.admin.nova.get("/os-services", binary="nova-compute")["services"]:
        if service["forced_down"]:
            cloud.update_host(service["host"], forced_down=False)
        if service["status"] != "enabled":
            cloud.update_host(service["host"], status="enabled")


def _purge_idle_servers(cloud: SandboxDriver) -> bool:
    """Take those out of the database that hold nothing elsewhere. Return whether there were any.

    That spares most of the deletes, each of which costs Nova as much as a recount of a host.
    """
    # Under eventlet, a signal's handler cannot call Placement.
    if cloud.settings.full or not compat.nova_uses_threads():
        return False
    # A shelved server has a snapshot, and one that is being resized holds room on two hosts.
    idle = "FROM instances WHERE deleted = 0 AND vm_state = 'active' AND task_state IS NULL"
    found = cloud.databases.in_cells(f"SELECT uuid {idle}")
    cloud.databases.in_cells(f"DELETE {idle}")
    return bool(found)


def _recount_hosts(cloud: SandboxDriver) -> None:
    nova = Process(cloud.settings, "nova")
    recounted = nova.watch_log(RECOUNTED)
    nova.send(signal.SIGUSR1)
    wait_for(recounted, "the hosts to count their servers again")


def _delete_servers(cloud: SandboxDriver) -> None:
    """Delete them all. Nova repeats no delete that has failed or was lost, so this does, once."""
    failed = "SELECT uuid FROM instances WHERE vm_state = 'error' AND task_state IS NULL"
    _force_delete(cloud, _servers(cloud))
    with contextlib.suppress(SandboxError):
        wait_for(lambda: _servers(cloud) <= set(cloud.databases.in_cells(failed)), timeout=60)
    if left := _servers(cloud):
        for server_id in left:
            server = cloud.server(server_id) or {}
            state = [server.get(key) for key in (HOST, "status", TASK_STATE, "fault")]
            LOG.warning("Deleting server %s again: %s", server_id, state)
        _force_delete(cloud, left)
        wait_for(lambda: not _servers(cloud), "the servers to be deleted")


def _servers(cloud: SandboxDriver) -> set[str]:
    unscheduled = _unscheduled_servers(cloud)
    placed = cloud.databases.in_cells("SELECT uuid FROM instances WHERE deleted = 0")
    return {*unscheduled, *placed}


def _unscheduled_servers(cloud: SandboxDriver) -> list[str]:
    return cloud.databases.run("nova_api", "SELECT instance_uuid FROM build_requests")


def _force_delete(cloud: SandboxDriver, server_ids: Iterable[str]) -> None:
    # Nova ignores the deletion of a server that it believes to be under way.
    cloud.databases.in_cells("UPDATE instances SET task_state = NULL WHERE task_state = 'deleting'")
    for server_id in server_ids:
        try:
            cloud.act(server_id, "forceDelete")
        except ApiError as error:
            if error.status != 404:
                raise
            # Nova cannot find a server that it has mapped to no cell.
            cloud.databases.in_cells(
                "UPDATE instances SET deleted = id WHERE uuid = :id", id=server_id
            )


def _destroy_orphaned_guests(cloud: SandboxDriver) -> None:
    """Nova deletes a server on a host that is down only in its database."""
    for host in layout.QEMU_HOSTS:
        virsh = functools.partial(libvirtd.virsh, cloud.settings, host)
        for guest in virsh("list", "--uuid").split():
            virsh("destroy", guest)
        for guest in virsh("list", "--all", "--uuid").split():
            virsh("undefine", "--managed-save", guest)


def _clear_placement(cloud: SandboxDriver) -> None:
    placement = cloud.admin.placement
    cloud.databases.run("placement", "DELETE FROM allocations", "DELETE FROM consumers")
    ours = {name for host in cloud.settings.hosts.values() for name in host.providers}
    providers = placement.get("/resource_providers")["resource_providers"]
    for provider in sorted(providers, key=lambda each: each["parent_provider_uuid"] is None):
        if provider["name"] not in ours:
            placement.delete(f"/resource_providers/{provider['uuid']}")
