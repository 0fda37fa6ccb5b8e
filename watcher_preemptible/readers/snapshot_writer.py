"""Writes a cloud as a snapshot."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from watcher_preemptible.engine.cloud import Cloud, Host, Instance, Provider
from watcher_preemptible.engine.demand import Request
from watcher_preemptible.engine.flavor import Flavor
from watcher_preemptible.engine.times import to_text
from watcher_preemptible.readers.snapshot import FORMAT

Json = dict[str, Any]


def snapshot_of(cloud: Cloud) -> Json:
    """Return the snapshot, ready for ``json.dump``."""
    flavors = {key: _flavor(flavor) for key, flavor in cloud.flavors.items()}
    keys = {
        flavor: _key(flavor, flavors) for flavor in dict.fromkeys(i.flavor for i in cloud.instances)
    }
    return {
        "format": FORMAT,
        "taken_at": to_text(cloud.taken_at),
        "delete_timeout": cloud.delete_timeout,
        "shelve_timeout": cloud.shelve_timeout,
        "preemptions_last_hour": cloud.preemptions_last_hour,
        "flavors": flavors,
        "hosts": [_host(host) for host in cloud.hosts],
        "providers": [{**_provider(each), "hosts": list(each.hosts)} for each in cloud.providers],
        "instances": [_instance(each, keys[each.flavor]) for each in cloud.instances],
        "other_allocations": _other_allocations(cloud),
        "waiting": [_request(request) for request in cloud.waiting],
    }


def _flavor(flavor: Flavor) -> Json:
    sizes = {name: getattr(flavor, name) for name in ("vcpus", "ram", "disk", "ephemeral", "swap")}
    return {"name": flavor.name, "id": flavor.id, **sizes, "extra_specs": dict(flavor.extra_specs)}


def _key(embedded: Flavor, flavors: Json) -> str:
    """Return the key of an equal flavor, adding one under a new key if need be."""
    key, fields, copies = embedded.name, _flavor(embedded), 1
    while {**flavors.setdefault(key, fields), "id": None} != {**fields, "id": None}:
        copies += 1
        key = f"{embedded.name}#{copies}"
    return key


def _provider(provider: Host | Provider) -> Json:
    fields = ("total", "reserved", "allocation_ratio", "max_unit")
    return {
        "name": provider.name,
        "traits": sorted(provider.traits),
        "inventories": {
            name: {field: getattr(inventory, field) for field in fields}
            for name, inventory in sorted(provider.inventories.items())
        },
    }


def _host(host: Host) -> Json:
    return {
        **_provider(host),
        "zone": host.zone,
        "aggregates": list(host.aggregates),
        "enabled": host.enabled,
        "up": host.up,
        "cpu_used_ratio": float(host.cpu_used_ratio),
    }


def _instance(instance: Instance, flavor_key: str) -> Json:
    plain = ("id", "name", "project_id", "host", "status", "task_state", "locked", "protected")
    times = {
        name: getattr(instance, name) for name in ("created", "updated", "resumed", "leaves_at")
    }
    return {
        **{name: getattr(instance, name) for name in plain},
        **{name: to_text(moment) for name, moment in times.items() if moment is not None},
        "flavor": flavor_key,
        "allocations": instance.allocations(),
    }


def _other_allocations(cloud: Cloud) -> Mapping[str, Mapping[str, int]]:
    everyone: list[Host | Provider] = [*cloud.hosts, *cloud.providers]
    rest = {p.name: Counter({name: i.used for name, i in p.inventories.items()}) for p in everyone}
    for instance in cloud.instances:
        for provider, resources in instance.allocations().items():
            rest[provider].subtract(resources)
    return {name: dict(+amounts) for name, amounts in rest.items() if +amounts}


def _request(request: Request) -> Json:
    return {
        "resources": {need.resource_class: need.amount for need in request.demand.needs},
        "traits": request.demand.traits.names(),
        "count": request.count,
        "hosts": sorted(request.hosts or ()),
        "max_per_host": request.max_per_host,
        "same_host": request.same_host,
        "planned_hosts": sorted(request.planned_hosts),
    }
