"""Writes a cloud as a snapshot."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.cloud import Cloud, Host, Instance, Mobility, PoolHeadroom, Provider
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import Request
from watcher_preemptible.model.terms import TERM_NAMES, HostPolicy
from watcher_preemptible.readers.snapshot import FORMAT

Json = dict[str, Any]


def snapshot_of(cloud: Cloud) -> Json:
    """Return the snapshot, ready for ``json.dump``."""
    flavors = {key: _flavor(flavor) for key, flavor in cloud.flavors.items()}
    embedded = dict.fromkeys(instance.flavor for instance in cloud.instances)
    keys = {flavor: _key(flavor, flavors) for flavor in embedded}
    limits = {key: _mobility(each) for key, each in cloud.mobility.items()}
    groups = list(map(asdict, cloud.server_groups))
    return {
        "format": FORMAT,
        "taken_at": to_text(cloud.taken_at),
        **_fields(cloud, "delete_timeout", "shelve_timeout", "preemptions_last_hour"),
        "initiator": cloud.initiator.value,
        "flavors": flavors,
        "hosts": [_host(host, cloud) for host in cloud.hosts],
        "providers": [{**_provider(each), "hosts": list(each.hosts)} for each in cloud.providers],
        "instances": [_instance(each, keys[each.flavor]) for each in cloud.instances],
        "other_allocations": _other_allocations(cloud),
        "waiting": [_request(request) for request in cloud.waiting],
        **({} if cloud.accepted is None else {"accepted": [s.stored() for s in cloud.accepted]}),
        **({"mobility": limits} if limits else {}),
        **({"server_groups": groups} if groups else {}),
        **({"headroom": list(map(_headroom, cloud.headroom))} if cloud.headroom else {}),
        **({"reserved": dict(cloud.reserved)} if cloud.reserved else {}),
    }


def _fields(source: object, *names: str) -> Json:
    return {name: getattr(source, name) for name in names}


def _flavor(flavor: Flavor) -> Json:
    fields = _fields(flavor, "name", "id", "vcpus", "ram", "disk", "ephemeral", "swap")
    changed = {} if flavor.current_specs is None else {"current_specs": dict(flavor.current_specs)}
    return {**fields, "extra_specs": dict(flavor.extra_specs), **changed}


def _key(embedded: Flavor, flavors: Json) -> str:
    """Return the key of an equal flavor, adding one under a new key if need be."""
    key, fields, copies = embedded.name, _flavor(embedded), 1
    while {**flavors.setdefault(key, fields), "id": None} != {**fields, "id": None}:
        copies += 1
        key = f"{embedded.name}#{copies}"
    return key


def _provider(provider: Host | Provider) -> Json:
    return {
        "name": provider.name,
        "traits": sorted(provider.traits),
        "inventories": {
            name: _fields(inventory, "total", "reserved", "allocation_ratio", "max_unit")
            for name, inventory in sorted(provider.inventories.items())
        },
    }


def _host(host: Host, cloud: Cloud) -> Json:
    policy, owners = cloud.policies.get(host.name), cloud.owners.get(host.name)
    return {
        **_provider(host),
        **_fields(host, "zone", "enabled", "up"),
        "aggregates": list(host.aggregates),
        **({"lately_up": True} if host.lately_up else {}),
        **({"move_group": host.move_group} if host.move_group else {}),
        **({"shares_disk": True} if host.shares_disk else {}),
        **({} if host.in_scope else {"in_scope": False}),
        **({"pool": _pool(policy)} if policy else {}),
        **({} if owners is None else {"owners": sorted(owners)}),
        "cpu_used_ratio": float(host.cpu_used_ratio),
    }


def _pool(policy: HostPolicy) -> Json:
    values = {name: policy.terms.value_of(name) for name in TERM_NAMES}
    return {
        "name": policy.pool,
        "stance": policy.governance.value,
        "terms": {name: value for name, value in values.items() if value is not None},
        "hourly_limits": list(map(asdict, policy.hourly_limits)),
    }


def _instance(instance: Instance, flavor_key: str) -> Json:
    plain = ("id", "name", "project_id", "host", "status", "task_state", "locked", "protected")
    times = _fields(instance, "created", "updated", "resumed", "leaves_at", "resized", "launched")
    return {
        **_fields(instance, *plain),
        **{name: to_text(moment) for name, moment in times.items() if moment is not None},
        **({"group": instance.group_id} if instance.group_id else {}),
        **({"rank": instance.rank} if instance.rank else {}),
        "flavor": flavor_key,
        "allocations": instance.allocations(),
    }


def _mobility(mobility: Mobility) -> Json:
    return {
        **_fields(mobility, "zone", "immovable"),
        "moved_at": mobility.moved_at and to_text(mobility.moved_at),
        "refused_by": sorted(mobility.refused_by),
    }


def _headroom(headroom: PoolHeadroom) -> Json:
    return {
        **_fields(headroom, "pool", "victim_selection"),
        "hosts": sorted(headroom.hosts),
        "percentages": {name: float(share) for name, share in headroom.percentages.items()},
        **({"request": _request(headroom.request)} if headroom.request else {}),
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
        "resources": request.demand.resources,
        **request.demand.numbered(),
        "traits": request.demand.traits.names(),
        **_fields(request, "count", "max_per_host", "same_host"),
        "hosts": sorted(request.hosts or ()),
        "planned_hosts": sorted(request.planned_hosts),
    }
