"""Whether the APIs answer, are new enough, and show us the whole cloud."""

from collections.abc import Iterator

from keystoneauth1 import discover
from keystoneauth1 import exceptions as ks_exceptions

from watcher_preemptible.clients.calls import reading
from watcher_preemptible.clients.placement import VERSION as PLACEMENT_VERSION
from watcher_preemptible.ops.doctor.installation import Fault, Installation

# Nova shows the zone that a server is pinned to from 2.96. Watcher can skip an action from 1.5.
_NEEDED = {
    "Nova": ("compute", "2.96"),
    "Placement": ("placement", PLACEMENT_VERSION),
    "Watcher": ("infra-optim", "1.5"),
}
_ADMIN_ONLY = (
    ("Nova", "compute", "/servers?all_tenants=1&limit=1", "the servers of all projects"),
    ("Nova", "compute", "/os-services?binary=nova-compute", "the compute services"),
    ("Placement", "placement", "/resource_providers", "the resource providers"),
)


def old_versions(installation: Installation) -> Iterator[Fault]:
    for service, (service_type, needed) in _NEEDED.items():
        with reading(service):
            adapter = installation.clients.adapter(service_type)
            data = adapter.get_endpoint_data()
        newest = data and data.max_microversion
        if not newest:
            yield Fault(
                f"{service} does not answer with its versions at {adapter.get_endpoint()}",
                f"Start its API, or correct the {service_type} endpoint in the catalog.",
            )
        elif newest < discover.normalize_version_number(needed):
            yield Fault(
                f"{service} speaks API {discover.version_to_string(newest)}; {needed} is needed",
                "Upgrade to OpenStack 2025.2 (Watcher 15) or later.",
            )


def narrow_credentials(installation: Installation) -> Iterator[Fault]:
    hidden = []
    for service, service_type, path, what in _ADMIN_ONLY:
        with reading(service):
            try:
                installation.clients.adapter(service_type).get(path, raise_exc=True)
            except ks_exceptions.Forbidden:
                hidden.append(what)
    if hidden:
        yield Fault(
            f"these credentials cannot see {', '.join(hidden)}",
            "Give the user the admin role. Watcher's own user needs it too.",
        )
