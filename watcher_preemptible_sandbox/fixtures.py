"""The cloud's fixtures: the flavors, aggregates and image of the layout, and no others."""

from collections.abc import Iterable
from typing import Any

from watcher_preemptible_sandbox import guest, layout
from watcher_preemptible_sandbox.client import Client, Record
from watcher_preemptible_sandbox.settings import Settings

#: Fixed, so that nobody has to look it up.
IMAGE_ID = "0a5d6e1c-7b1f-4c57-9a53-5e0f3f6a1b01"


def arrange(admin: Client, settings: Settings) -> None:
    _arrange_flavors(admin)
    _arrange_aggregates(admin, layout.REAL_AGGREGATES if settings.real else layout.AGGREGATES)
    _arrange_images(admin, settings)


def create_flavor(admin: Client, flavor: layout.FlavorSpec, **fields: Any) -> str:
    """Return the new flavor's id. ``fields`` are further ones of Nova's request."""
    body = {
        "name": flavor.name,
        "vcpus": flavor.vcpus,
        "ram": flavor.ram,
        "disk": flavor.disk,
        "os-flavor-access:is_public": flavor.private_to is None,
        **fields,
    }
    flavor_id: str = admin.nova.post("/flavors", {"flavor": body})["flavor"]["id"]
    if flavor.extra_specs:
        # The last version without validators, which is how the openstack command sets them.
        admin.nova.request(
            "POST",
            f"/flavors/{flavor_id}/os-extra_specs",
            json={"extra_specs": dict(flavor.extra_specs)},
            headers={"OpenStack-API-Version": "compute 2.85"},
        )
    if flavor.private_to:
        (project,) = admin.keystone.get("/projects", name=flavor.private_to)["projects"]
        access = {"addTenantAccess": {"tenant": project["id"]}}
        admin.nova.post(f"/flavors/{flavor_id}/action", access)
    return flavor_id


def create_aggregate(admin: Client, aggregate: layout.AggregateSpec) -> Record:
    body = {"name": aggregate.name, "availability_zone": aggregate.zone}
    created: Record = admin.nova.post("/os-aggregates", {"aggregate": body})["aggregate"]
    for host in aggregate.hosts:
        admin.nova.post(f"/os-aggregates/{created['id']}/action", {"add_host": {"host": host}})
    return created


def create_image(client: Client, name: str, data: bytes = bytes(1024), **properties: Any) -> str:
    body = {"name": name, "disk_format": "raw", "container_format": "bare", **properties}
    image_id: str = client.glance.post("/images", body)["id"]
    client.glance.request(
        "PUT",
        f"/images/{image_id}/file",
        data=data,
        headers={"Content-Type": "application/octet-stream"},
    )
    return image_id


def create_guest_image(
    client: Client, name: str, shutdown_seconds: float = 0, **properties: Any
) -> str:
    data = guest.build_image(shutdown_seconds)
    return create_image(client, name, data, disk_format="qcow2", **properties)


def _arrange_flavors(admin: Client) -> None:
    missing = {flavor.name: flavor for flavor in layout.FLAVORS}
    for found in list(admin.nova.pages("/flavors/detail", "flavors", is_public="none")):
        wanted = missing.get(found["name"])
        shape = found["vcpus"], found["ram"], found["disk"], found["extra_specs"]
        if wanted and shape == (wanted.vcpus, wanted.ram, wanted.disk, wanted.extra_specs):
            del missing[wanted.name]
        else:
            admin.nova.delete(f"/flavors/{found['id']}")
    for flavor in missing.values():
        create_flavor(admin, flavor)


def _arrange_aggregates(admin: Client, aggregates: Iterable[layout.AggregateSpec]) -> None:
    missing = {aggregate.name: aggregate for aggregate in aggregates}
    for found in admin.nova.get("/os-aggregates")["aggregates"]:
        wanted = missing.get(found["name"])
        metadata = {"availability_zone": wanted.zone} if wanted and wanted.zone else {}
        if wanted and set(found["hosts"]) == set(wanted.hosts) and found["metadata"] == metadata:
            del missing[wanted.name]
            continue
        for host in found["hosts"]:
            admin.nova.post(f"/os-aggregates/{found['id']}/action", {"remove_host": {"host": host}})
        admin.nova.delete(f"/os-aggregates/{found['id']}")
    for aggregate in missing.values():
        create_aggregate(admin, aggregate)


def _arrange_images(admin: Client, settings: Settings) -> None:
    found = {image["id"] for image in admin.glance.pages("/images", "images", visibility="all")}
    for image_id in found - {IMAGE_ID}:
        admin.glance.delete(f"/images/{image_id}")
    if IMAGE_ID not in found:
        create = create_guest_image if settings.real else create_image
        create(admin, layout.IMAGE, id=IMAGE_ID, visibility="public", protected=True)
