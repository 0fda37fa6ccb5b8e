"""Times Nova's scheduling with and without CpuUsageFilter, in a process set up as its own is."""

import json
import statistics
import sys
import time

RUNS = 60


def main(config_file: str, model_server: str) -> None:
    # Imported late: Watcher's options and Nova's cannot share a process.
    from nova.cmd import scheduler

    from watcher_preemptible_sandbox.launch import light

    light.adapt()  # As in the sandbox's Nova, which writes to the same database.
    scheduler.config.parse_args(["nova-scheduler", "--config-file", config_file])
    scheduler.objects.register_all()
    import sqlalchemy
    from nova import context, objects
    from nova.scheduler import manager

    from watcher_preemptible.scheduler.filters import CpuUsageFilter

    admin = context.get_admin_context()
    model = objects.RequestSpec.get_by_instance_uuid(admin, model_server)
    model.requested_resources = []  # Not stored; the API sets it for each boot.
    nova = manager.SchedulerManager()
    hosts = nova.host_manager
    # Each request is a boot that ends on its host, so these servers start on none.
    alike = {"instance_type_id": model.flavor.id, "deleted": False}
    pool = list(objects.InstanceList.get_by_filters(admin, alike, limit=3 * (1 + RUNS) + 1))
    for server in pool:
        server.host = None
        server.save()
        nova.placement_client.delete_allocation_for_instance(admin, server.uuid, force=True)
    rival = pool.pop()
    # As in a running cloud, the hosts have told the scheduler of their servers.
    for state in hosts.get_host_states_by_uuids(admin, None, None):
        for _ in range(2):
            hosts.sync_instance_info(admin, state.host, list(state.instances))
    stock = hosts.enabled_filters
    filters = {name: [*stock, CpuUsageFilter()] for name in ("with", "busy")} | {"without": stock}
    statements: list[object] = []
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_execute", lambda *a: statements.append(a))

    def timed(name: str) -> tuple[float, int]:
        hosts.enabled_filters, server, spec = filters[name], pool.pop(), model.obj_clone()
        rival.vm_state = "building" if name == "busy" else "active"
        rival.save()
        statements.clear()
        start = time.perf_counter()
        ((chosen, *_),) = nova.select_destinations(
            admin, spec_obj=spec, instance_uuids=[server.uuid], return_objects=True
        )
        result = time.perf_counter() - start, len(statements)
        server.host = chosen.service_host
        server.save()
        hosts.update_instance_info(admin, server.host, objects.InstanceList(objects=[server]))
        return result

    runs = [{name: timed(name) for name in filters} for _ in range(1 + RUNS)][1:]
    medians = {
        name: {
            "seconds": statistics.median(run[name][0] for run in runs),
            "sql": statistics.median(run[name][1] for run in runs),
        }
        for name in filters
    }
    json.dump(medians, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
