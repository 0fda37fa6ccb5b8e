"""Writes small snapshots in few words."""

from datetime import datetime, timedelta

from watcher_preemptible.engine.decide import decide
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import parse_snapshot

HOUR = 3600
NOW = datetime(2030, 6, 1)


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).isoformat() + "Z"


def flavor(vcpus, ram=0, disk=0, specs=None, **more):
    return {"vcpus": vcpus, "ram": ram, "disk": disk, "extra_specs": specs or {}, **more}


def spot(vcpus, ram=0, disk=0, specs=None, **lifecycle):
    terms = {f"lifecycle:{key}": str(value) for key, value in lifecycle.items()}
    return flavor(vcpus, ram, disk, {"lifecycle:preemptable": "true", **terms, **(specs or {})})


def _provider(name, keys):
    """Keys in capitals are inventories: a total, or all of their fields."""
    inventories = {
        key: value if isinstance(value, dict) else {"total": value}
        for key, value in keys.items()
        if key.isupper()
    }
    others = {key: value for key, value in keys.items() if key not in inventories}
    return {"name": name, "inventories": inventories, **others}


def host(name, *servers, **keys):
    return {**_provider(name, keys), "servers": servers}


def provider(name, *hosts, **keys):
    return {**_provider(name, keys), "hosts": list(hosts)}


def vm(id_, of, **keys):
    return {"id": id_, "flavor": of, **keys}


def snapshot(*parts, flavors=None, **top):
    """Unless they say otherwise, servers are over a day old, and the first is the oldest."""
    flavors, hosts, instances = dict(flavors or {}), [], []
    for part in parts:
        if "servers" in part:
            hosts.append({key: value for key, value in part.items() if key != "servers"})
        for server in part.get("servers", ()):
            key = f"of-{server['id']}"
            flavors[key] = server["flavor"]
            created = ago(100 * HOUR - len(instances))
            instances.append({"created": created, **server, "host": part["name"], "flavor": key})
    return {
        "format": 1,
        "taken_at": ago(0),
        "flavors": flavors,
        "hosts": hosts,
        "providers": [part for part in parts if "hosts" in part],
        "instances": instances,
        **top,
    }


def decided(document, only=None, **parameters):
    return decide(parse_snapshot(document), Parameters.parse(parameters), only=only)


def victims(decision):
    return [victim.instance.id for victim in decision.victims]
