"""Replaces the names and ids in a snapshot, and keeps every decision the same."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from watcher_preemptible.common.text import bare_id
from watcher_preemptible.model.flavor import key_meant_by
from watcher_preemptible.model.flavor_demand import DEFINED_ELSEWHERE, PMEM_PREFIX, pmem_classes

Json = dict[str, Any]

# The extra specs that a decision reads. The rest can name customers and hardware.
_READ = re.compile(
    r"lifecycle:(preempt[ai]ble|preempt_(policy|notice|priority|migrate|group)|(min|max)_age)$"
    r"|quota:cpu_(quota|period)$|hw:(cpu_(policy|thread_policy|\w+_mask)|emulator_threads_policy)$"
    r"|hw:(mem_|pmem$|numa_|tpm_|ephemeral_encryption|maxphysaddr_mode$|virtio_packed_ring$)"
    r"|(hw:(pci_numa_affinity_policy|sound_model)|os:secure_boot|group_policy)$"
    r"|(resources|trait)[\w-]*:"
)
_LISTS = ("hosts", "providers", "waiting", "accepted", "server_groups", "headroom")
_AMOUNTS = ("other_allocations", "reserved")


class _Aliases(dict[str, str]):
    """Numbers names in sorted order, since ties are broken by name and id."""

    def __init__(self, prefix: str, names: Iterable[str | None]) -> None:
        ordered = sorted({name for name in names if name is not None})
        width = len(str(len(ordered)))
        super().__init__({name: f"{prefix}{n:0{width}}" for n, name in enumerate(ordered, 1)})

    def all(self, names: Iterable[str]) -> list[str]:
        return [alias for name in names if (alias := self.get(name))]


class _ClassAliases:
    """Numbers the custom resource classes: those of the inventories in order, then any other."""

    def __init__(self, providers: Iterable[Json]) -> None:
        self._numbers: dict[str, int] = {}
        for name in sorted({name for each in providers for name in each["inventories"]}):
            self.of(name)

    def of(self, name: str) -> str:
        if not name.startswith("CUSTOM_"):
            return name
        # A flavor asks for persistent memory by a label, from which Nova makes the class.
        prefix = PMEM_PREFIX if name.startswith(PMEM_PREFIX) else "CUSTOM_CLASS_"
        return f"{prefix}{self._numbers.setdefault(name, len(self._numbers) + 1):03}"

    def rekeyed(self, by_class: Json) -> Json:
        return {self.of(name): value for name, value in by_class.items()}

    def in_spec(self, key: str, value: str) -> tuple[str, str]:
        if key == "hw:pmem":
            labels = (self.of(name).removeprefix(PMEM_PREFIX) for name in pmem_classes(value))
            return key, ",".join(labels)
        group, _colon, name = key.partition(":")
        return f"{group}:{self.of(name)}" if group.startswith("resources") else key, value


def anonymized(snapshot: Json) -> Json:
    """Return a copy of what ``snapshot_of`` made. Standard resource classes and traits stay."""
    hosts, instances, flavors = snapshot["hosts"], snapshot["instances"], snapshot["flavors"]
    classes = _ClassAliases([*hosts, *snapshot["providers"]])
    places = _Aliases("host-", (host["name"] for host in hosts))
    places.update(_Aliases("provider-", (each["name"] for each in snapshot["providers"])))
    limits = snapshot.get("mobility", {})
    zones = _Aliases("zone-", (each["zone"] for each in (*hosts, *limits.values())))
    groups = _Aliases("group-", (host.get("move_group") for host in hosts))
    aggregates = _Aliases("aggregate-", (name for host in hosts for name in host["aggregates"]))
    members = (key for group in snapshot.get("server_groups", ()) for key in group["members"])
    ids = _Aliases("server-", [*(instance["id"] for instance in instances), *members])
    projects = _Aliases("project-", (instance["project_id"] for instance in instances))
    running = {bare_id(project): alias for project, alias in projects.items()}
    owners = (
        _Aliases("owner-", (each for host in hosts for each in host.get("owners", ()))) | running
    )
    server_groups = _Aliases("server-group-", (instance.get("group") for instance in instances))
    flavor_keys = _Aliases("flavor-", flavors)
    pooled = [host["pool"] for host in hosts if "pool" in host]
    limiting = [limit["pool"] for each in pooled for limit in each["hourly_limits"]]
    keeping = [each["pool"] for each in snapshot.get("headroom", ())]
    pools = _Aliases("pool-", [*(each["name"] for each in pooled), *limiting, *keeping])
    seen_traits: dict[str, str] = {}

    def without_custom(trait: str) -> str:
        def alias(match: re.Match[str]) -> str:
            return seen_traits.setdefault(match[0], f"CUSTOM_TRAIT_{len(seen_traits) + 1}")

        return re.sub(r"CUSTOM_\w+", alias, trait)

    def specs(written: Json) -> Json:
        kept = dict(
            (without_custom(name), value)
            if name.startswith("trait")
            else classes.in_spec(name, value)
            for name, value in written.items()
            if _READ.match(name) or key_meant_by(name)
        )
        return kept | dict.fromkeys(written.keys() & DEFINED_ELSEWHERE, "device")

    def flavor(key: str, fields: Json) -> Json:
        versions = {name: specs(fields[name]) for name in fields if name.endswith("_specs")}
        return {**fields, "name": flavor_keys[key], "id": None, **versions}

    def allocations(by_provider: Json) -> Json:
        return {places[name]: classes.rekeyed(held) for name, held in by_provider.items()}

    def placed(host_by_id: Json) -> Json:
        return {ids[key]: places.get(host, "") for key, host in host_by_id.items() if key in ids}

    def pool(fields: Json | str) -> Json | str:
        if isinstance(fields, str):
            return pools[fields]
        hourly = [{**each, "pool": pools[each["pool"]]} for each in fields["hourly_limits"]]
        return {**fields, "name": pools[fields["name"]], "hourly_limits": hourly}

    renamers: dict[str, Callable[[Any], Any]] = {
        "id": ids.get,
        "project_id": projects.get,
        "owners": lambda ids: sorted(owners[each] for each in ids),
        "flavor": flavor_keys.get,
        "zone": zones.get,
        "move_group": groups.get,
        "group": server_groups.get,
        "immovable": lambda why: why and "Nova cannot move it",
        "pool": pool,
        "protected": lambda why: why and re.sub(r"^pool .* excludes", "a pool excludes", why),
        "aggregates": aggregates.all,
        "traits": lambda traits: list(map(without_custom, traits)),
        "allocations": allocations,
        "request": lambda fields: renamed(fields),
        **dict.fromkeys(("victims", "members"), placed),
        **dict.fromkeys(("inventories", "resources", "percentages"), classes.rekeyed),
        "groups": lambda groups: {str(n): renamed(each) for n, each in enumerate(groups.values())},
        **dict.fromkeys(("name", "host"), places.get),
        **dict.fromkeys(("hosts", "planned_hosts", "refused_by"), places.all),
    }

    def renamed(fields: Json) -> Json:
        return {key: renamers[key](v) if key in renamers else v for key, v in fields.items()}

    return {
        **snapshot,
        "flavors": {flavor_keys[key]: flavor(key, fields) for key, fields in flavors.items()},
        **{key: list(map(renamed, snapshot[key])) for key in _LISTS if key in snapshot},
        "instances": [{**renamed(each), "name": ids[each["id"]]} for each in instances],
        **({"mobility": {ids[k]: renamed(each) for k, each in limits.items()}} if limits else {}),
        **{key: allocations(snapshot[key]) for key in _AMOUNTS if key in snapshot},
    }
