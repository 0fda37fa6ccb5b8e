"""Put a running sandbox back as it was when new, much faster than making a new one."""

import contextlib

from watcher_preemptible.sandbox import furniture, knobs, layout, seeding
from watcher_preemptible.sandbox.client import ApiError
from watcher_preemptible.sandbox.cloud import Cloud
from watcher_preemptible.sandbox.databases import timestamp
from watcher_preemptible.sandbox.errors import SandboxError
from watcher_preemptible.sandbox.waiting import wait_for


def reset(cloud: Cloud) -> None:
    knobs.clear(cloud.settings)
    _end_audits(cloud)
    seeding.remove(cloud)
    _restore_hosts(cloud)
    _delete_servers(cloud)
    _clear_placement(cloud)
    furniture.arrange(cloud.admin)
    cloud.databases.run("nova_api", "DELETE FROM quotas", "DELETE FROM project_user_quotas")
    # Deleted servers would still show in usage reports and in lists of changes.
    cloud.databases.in_cells("DELETE FROM migrations", "DELETE FROM instances")
    cloud.databases.run("nova_api", "DELETE FROM instance_mappings", "DELETE FROM request_specs")
    # Again, for what a cycle that was under way has saved meanwhile.
    _end_audits(cloud)
    cloud.settings.log_file("notifications").write_bytes(b"")


def _end_audits(cloud: Cloud) -> None:
    """Archive them as Watcher would. Its API refuses to, in most states."""

    def archive(table: str, state: str = ", state = 'DELETED'") -> None:
        change = f"deleted = id, deleted_at = :now{state}"
        # A cycle that was under way can set an archived audit going again.
        which = "deleted_at IS NULL" + (" OR state != 'DELETED'" if state else "")
        statement = f"UPDATE {table} SET {change} WHERE {which}"
        cloud.databases.run("watcher", statement, now=timestamp())

    archive("audits")
    running = "SELECT id FROM action_plans WHERE state = 'ONGOING' AND deleted_at IS NULL"
    # A plan whose applier was killed may never end.
    with contextlib.suppress(SandboxError):
        wait_for(lambda: not cloud.databases.run("watcher", running), timeout=30)
    archive("action_plans")
    archive("actions")
    archive("audit_templates", state="")


def _restore_hosts(cloud: Cloud) -> None:
    # A host that was just restarted would count as down until its first heartbeat.
    cloud.databases.in_cells("UPDATE services SET last_seen_up = :now", now=timestamp())
    # An evacuation on record would keep its host from being marked up.
    cloud.databases.in_cells("DELETE FROM migrations WHERE migration_type = 'evacuation'")
    for service in cloud.admin.nova.get("/os-services", binary="nova-compute")["services"]:
        if service["forced_down"]:
            cloud.update_host(service["host"], forced_down=False)
        if service["status"] != "enabled":
            cloud.update_host(service["host"], status="enabled")


def _delete_servers(cloud: Cloud) -> None:
    def remaining() -> set[str]:
        unscheduled = cloud.databases.run("nova_api", "SELECT instance_uuid FROM build_requests")
        placed = cloud.databases.in_cells("SELECT uuid FROM instances WHERE deleted = 0")
        return {*unscheduled, *placed}

    # Nova ignores the deletion of a server that it believes to be under way.
    cloud.databases.in_cells("UPDATE instances SET task_state = NULL WHERE task_state = 'deleting'")
    for server_id in remaining():
        try:
            cloud.act(server_id, "forceDelete")
        except ApiError as error:
            if error.status != 404:
                raise
            # Nova cannot find a server that it has mapped to no cell.
            cloud.databases.in_cells(
                "UPDATE instances SET deleted = id WHERE uuid = :id", id=server_id
            )
    wait_for(lambda: not remaining(), "the servers to be deleted")


def _clear_placement(cloud: Cloud) -> None:
    placement = cloud.admin.placement
    cloud.databases.run("placement", "DELETE FROM allocations", "DELETE FROM consumers")
    ours = {name for host in layout.HOSTS.values() for name in (host.node, *host.gpu_providers)}
    providers = placement.get("/resource_providers")["resource_providers"]
    for provider in sorted(providers, key=lambda each: each["parent_provider_uuid"] is None):
        if provider["name"] not in ours:
            placement.delete(f"/resource_providers/{provider['uuid']}")
