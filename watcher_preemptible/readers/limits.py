"""Reads the limits of our own service from Keystone."""

from collections import defaultdict

from watcher_preemptible.clients import Clients
from watcher_preemptible.clients.calls import Json
from watcher_preemptible.policy.quota import Limits

SERVICE_TYPE = "preemptible"


def read_limits(clients: Clients) -> Limits:
    """Return every project's limits in this region. Raises ``CloudUnreadable``.

    It takes two calls if no limit is registered, and otherwise four. The account then needs a
    role on the system: ``openstack role add --user NAME --system all reader``.
    """
    keystone = clients.keystone
    services = keystone.service_ids(SERVICE_TYPE)
    if not (registered := [row for each in services for row in keystone.registered_limits(each)]):
        return Limits()
    region = _region(clients)

    def here(rows: list[Json]) -> list[Json]:
        """One that names the region comes last, and so wins over one that names none."""
        return [row for named in (None, region) for row in rows if row["region_id"] == named]

    by_project: dict[str, dict[str, int]] = defaultdict(dict)
    for row in here([row for each in services for row in keystone.limits(each)]):
        if row["project_id"]:  # Otherwise it is a domain's.
            by_project[row["project_id"]][row["resource_name"]] = row["resource_limit"]
    defaults = {row["resource_name"]: row["default_limit"] for row in here(registered)}
    return Limits(defaults, dict(by_project))


def _region(clients: Clients) -> str | None:
    compute = clients.adapter("compute")
    return compute.region_name or clients.keystone.region_of(compute)
