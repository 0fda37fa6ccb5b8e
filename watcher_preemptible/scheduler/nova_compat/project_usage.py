"""What one project's servers count towards our limits. Each query is by an index on the project."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nova.compute import pci_placement_translator
from nova.db.api import models as top_models
from nova.db.main import models

from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.policy.quota import usage_of
from watcher_preemptible.scheduler.admission.excess import Boot, ProjectUsage
from watcher_preemptible.scheduler.nova_compat import database
from watcher_preemptible.scheduler.nova_compat.database import DATA

HOOKS: Mapping[Any, str] = {
    models: "Instance.project_id InstanceExtra.pci_requests",
    top_models: "BuildRequest.project_id BuildRequest.instance InstanceMapping.cell_id",
    pci_placement_translator: "get_resource_class",
}


def of_one_server(spec: Any) -> Counter[str]:
    devices = spec.pci_requests and spec.pci_requests.obj_to_primitive()
    return _usage_by_spec(spec.flavor.obj_to_primitive(), devices)


def of_project(project_id: str) -> ProjectUsage:
    """Return the servers that count, as ``usage_of`` describes them."""
    # In this order, since Nova puts a server in its cell before it maps it there.
    boots, servers = list(_boots(project_id)), dict(_in_cells(project_id))
    # One that is seen in both is being placed. Its servers count once, and for everyone.
    placed = [boot for boot in boots if not servers.keys().isdisjoint(boot.recorded.values())]
    for boot in placed:
        servers.update(dict.fromkeys(boot.recorded.values(), boot.each))
    return ProjectUsage(servers, [boot for boot in boots if boot not in placed])


def _boots(project_id: str) -> Iterator[Boot]:
    build, mapping = top_models.BuildRequest, top_models.InstanceMapping
    spec = top_models.RequestSpec
    rows = database.at_top(
        lambda query: (
            query(build.id, build.instance_uuid, build.instance, mapping.cell_id, spec.spec)
            .join(mapping, mapping.instance_uuid == build.instance_uuid)
            .join(spec, spec.instance_uuid == build.instance_uuid)
            .filter(build.project_id == project_id)
        )
    )
    by_reservation: dict[str, dict[int, Any]] = defaultdict(dict)
    for row in rows:
        server = json.loads(row.instance)[DATA]
        by_reservation[server["reservation_id"]][server["launch_index"]] = row
    for members in by_reservation.values():
        # Once one is mapped, either all are in their cells or all are refused.
        if any(row.cell_id for row in members.values()):
            continue
        asked = json.loads(next(iter(members.values())).spec)[DATA]
        yield Boot(
            _usage_by_spec(asked["flavor"], asked.get("pci_requests")),
            asked["num_instances"],
            {index: row.instance_uuid for index, row in members.items()},
            members[0].id if 0 in members else None,
        )


def _in_cells(project_id: str) -> Iterator[tuple[str, Counter[str]]]:
    """A cell that is down is left out. By default, Nova's API refuses its projects' boots."""
    server, extra = models.Instance, models.InstanceExtra
    rows = database.in_cells(
        lambda query: (
            query(server.uuid, extra.flavor, extra.pci_requests)
            .join(extra, extra.instance_uuid == server.uuid)
            .filter(server.project_id == project_id, server.deleted == 0)
            .filter(server.vm_state.notin_(["deleted", "soft-delete"]))
            .filter((server.vm_state != "error") | server.host.isnot(None))
        )
    )
    for server_id, flavors, devices in rows:
        requests = json.loads(devices or "[]")
        # A resize can be reverted, and no scheduler is asked about that.
        old, new = (_usage(database.flavor_in(flavors, age), requests) for age in ("old", "new"))
        yield server_id, old | new


def _usage_by_spec(flavor: Any, devices: Any) -> Counter[str]:
    """Both are primitives of Nova's objects."""
    requests = [each[DATA] for each in devices[DATA]["requests"]] if devices else []
    return _usage(database.from_primitive(flavor), requests)


def _usage(flavor: Flavor, pci_requests: Iterable[Any]) -> Counter[str]:
    resources = Counter(flavor_resources(flavor))
    for request in pci_requests:
        if request.get("alias_name"):  # Otherwise it is a port's.
            names = map(request["spec"][0].get, ("resource_class", "vendor_id", "product_id"))
            resources[pci_placement_translator.get_resource_class(*names)] += request["count"]
    return Counter(usage_of([(flavor.preemptible, resources)]))
