"""What one project's servers count towards our limits. Each query is by an index on the project."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from nova.compute import pci_placement_translator
from nova.db.api import models as top_models
from nova.db.main import models

from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.policy.quota import usage_of
from watcher_preemptible.scheduler.admission import Counted
from watcher_preemptible.scheduler.nova_compat import database
from watcher_preemptible.scheduler.nova_compat.database import DATA

HOOKS: Mapping[Any, str] = {
    models: "Instance.project_id InstanceExtra.pci_requests",
    top_models: "BuildRequest.project_id BuildRequest.instance InstanceMapping.cell_id",
    pci_placement_translator: "get_resource_class",
}


def of_one_server(spec: Any) -> Counter[str]:
    devices = spec.pci_requests and spec.pci_requests.obj_to_primitive()
    return _usage(database.from_primitive(spec.flavor.obj_to_primitive()), _requests_in(devices))


def servers_of(project_id: str) -> list[Counted]:
    """Return those that count, as ``usage_of`` describes them."""
    # In this order, since Nova puts a server in its cell before it maps it there.
    found = [*_in_no_cell(project_id), *_in_a_cell(project_id)]
    return list({server.id: server for server in found}.values())


def _in_no_cell(project_id: str) -> Iterable[Counted]:
    build, mapping = top_models.BuildRequest, top_models.InstanceMapping
    rows = database.at_top(
        lambda query: (
            query(build.id, build.instance_uuid, build.instance)
            .join(mapping, mapping.instance_uuid == build.instance_uuid)
            # A boot that was refused is mapped to cell0 a while before its build request goes.
            .filter(build.project_id == project_id, mapping.cell_id.is_(None))
        )
    )
    for arrival, server_id, text in rows:
        fields = json.loads(text)[DATA]
        flavor, devices = database.from_primitive(fields["flavor"]), fields.get("pci_requests")
        usage = _usage(flavor, _requests_in(devices))
        yield Counted(server_id, usage, fields["reservation_id"], arrival)


def _in_a_cell(project_id: str) -> Iterable[Counted]:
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
        yield Counted(server_id, old | new)


def _requests_in(primitive: Any) -> list[Any]:
    return [each[DATA] for each in primitive[DATA]["requests"]] if primitive else []


def _usage(flavor: Flavor, pci_requests: Iterable[Any]) -> Counter[str]:
    resources = Counter(flavor_resources(flavor))
    for request in pci_requests:
        if request.get("alias_name"):  # Otherwise it is a port's.
            names = map(request["spec"][0].get, ("resource_class", "vendor_id", "product_id"))
            resources[pci_placement_translator.get_resource_class(*names)] += request["count"]
    return Counter(usage_of([(flavor.preemptible, resources)]))
