"""Reads a snapshot file."""

import enum
import gc
import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from fractions import Fraction
from functools import cache, lru_cache
from itertools import chain
from typing import Any, TypeVar

from watcher_preemptible.common import files
from watcher_preemptible.common.errors import InvalidFile, InvalidParameters
from watcher_preemptible.common.text import bare_id, plain
from watcher_preemptible.model.cloud import (
    DEFAULT_DELETE_TIMEOUT,
    DEFAULT_SHELVE_TIMEOUT,
    OWN_HOST,
    Allocation,
    Cloud,
    Host,
    Instance,
    Inventory,
    Mobility,
    PoolHeadroom,
    Provider,
    allocation_of,
)
from watcher_preemptible.model.flavor import Flavor
from watcher_preemptible.model.request import AcceptedSet, Demand, Request, flavor_resources
from watcher_preemptible.model.server_group import POLICIES, ServerGroup
from watcher_preemptible.model.terms import (
    TERM_NAMES,
    Governance,
    HostPolicy,
    HourlyLimit,
    Initiator,
    Terms,
)
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.fields import Fields, Table, by_key

FORMAT = 1
MAX_BYTES = 256 * files.MIB
# The densest part of a snapshot, such as `"VCPU":{"total":8},`, spends more on each.
_LEAST_BYTES_PER_OBJECT = 12


def _keys(names: str) -> frozenset[str]:
    return frozenset(names.split())


_TOP = _keys(
    "format taken_at flavors hosts providers instances other_allocations waiting "
    "preemptions_last_hour delete_timeout shelve_timeout accepted mobility initiator "
    "server_groups headroom reserved"
)
_FLAVOR = _keys("vcpus ram disk ephemeral swap extra_specs current_specs id name")
_HOST = _keys(
    "name zone aggregates enabled up lately_up traits inventories cpu_used_ratio pool move_group "
    "shares_disk in_scope owners"
)
_POOL = _keys("name stance terms hourly_limits")
_HOURLY_LIMIT = _keys("pool most used")
_PROVIDER = _keys("name hosts traits inventories")
_INVENTORY = _keys("total reserved allocation_ratio max_unit")
_INSTANCE = _keys(
    "id name project_id host flavor created updated status task_state locked protected "
    "allocations resumed leaves_at resized group rank launched"
)
_WAITING = _keys("resources traits count hosts max_per_host same_host planned_hosts groups isolate")
_GROUP = _keys("resources traits")
_MOBILITY = _keys("zone moved_at refused_by immovable")
_SERVER_GROUP = _keys("policy members max_per_host")
_HEADROOM = _keys("pool hosts percentages request victim_selection")
_ACCEPTED = _keys("victims count")

_Choice = TypeVar("_Choice", bound=enum.Enum)
_Use = dict[str | None, dict[str, int]]


def load_snapshot(path: str | os.PathLike[str]) -> Cloud:
    """Read a snapshot file. Raises :class:`InvalidFile`, naming the place of the fault."""
    # None of the many new objects is garbage, so the collector would only slow the loading down.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with files.naming(path):
            return parse_snapshot(_read_json(path))
    finally:
        if collecting:
            gc.enable()


def parse_snapshot(document: object) -> Cloud:
    """Build a cloud from a snapshot that is already parsed as JSON."""
    # The format comes first: a newer one may have keys that this release does not know.
    if (version := Fields(document, "").count("format")) != FORMAT:
        raise InvalidFile(f"format: this release reads format {FORMAT}, not {version}")
    top = Fields(document, "", _TOP)
    listed = top.child("flavors")
    flavors = {key: _flavor(key, listed.child(key, _FLAVOR)) for key in listed.names()}
    hosts = by_key(top.children("hosts", _HOST), "name")
    providers = top.children("providers", _PROVIDER, optional=True)
    provider_names = by_key([*hosts.values(), *providers], "name")

    instances = _instances(top.table("instances", _INSTANCE, "id"), flavors, hosts, provider_names)
    used = _use(instances)
    others = _amounts(top.child("other_allocations", optional=True), provider_names)
    for provider, resources in others.items():
        for resource_class, amount in resources.items():
            used[provider][resource_class] += amount

    limits = top.child("mobility", optional=True)
    last_hour = top.count("preemptions_last_hour", 0)
    policies = _policies(hosts, last_hour)
    return Cloud(
        taken_at=top.time("taken_at"),
        hosts=[_host(name, fields, used) for name, fields in hosts.items()],
        providers=[_provider(fields, hosts, used) for fields in providers],
        instances=instances,
        flavors=flavors,
        waiting=tuple(map(_request, top.children("waiting", _WAITING, optional=True))),
        preemptions_last_hour=last_hour,
        delete_timeout=top.count("delete_timeout", DEFAULT_DELETE_TIMEOUT),
        shelve_timeout=top.count("shelve_timeout", DEFAULT_SHELVE_TIMEOUT),
        policies=policies,
        # Without the key, hosts have a pool only in the snapshot of a boot's or a drain's audit.
        initiator=_choice(top, "initiator", Initiator.DRAIN if policies else Initiator.ONE_SHOT),
        accepted=_accepted(top),
        mobility={key: _mobility(limits.child(key, _MOBILITY)) for key in limits.names()},
        server_groups=[*map(_group, top.children("server_groups", _SERVER_GROUP, optional=True))],
        headroom=[*map(_headroom, top.children("headroom", _HEADROOM, optional=True))],
        owners={
            name: frozenset(map(bare_id, fields.strings("owners")))
            for name, fields in hosts.items()
            if fields.get("owners", list, None) is not None
        },
        reserved=_amounts(top.child("reserved", optional=True), hosts),
    )


def _read_json(path: str | os.PathLike[str]) -> Any:
    data = files.read_bytes(path, MAX_BYTES)
    # An object takes twenty times its text in memory, so millions of tiny ones are not parsed.
    objects = data.count(b"{") + data.count(b"[")
    if objects > max(1_000_000, len(data) // _LEAST_BYTES_PER_OBJECT):
        raise InvalidFile(f"is not a snapshot: its {objects} objects and lists are nearly empty")
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InvalidFile(
            f"line {error.lineno}, column {error.colno}: not JSON: {error.msg}"
        ) from None
    except UnicodeDecodeError as error:
        raise InvalidFile(f"byte {error.start}: not UTF-8 or UTF-16 text") from None
    except ValueError:
        raise InvalidFile("holds a number with too many digits") from None
    except RecursionError:
        raise InvalidFile("nested deeper than the 5 levels that a snapshot has") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        repeated = Counter(key for key, _value in pairs).most_common(1)[0][0]
        raise InvalidFile(f"the key {plain(repeated, 60)} is repeated in one object")
    return values


def _choice(fields: Fields, key: str, default: _Choice) -> _Choice:
    by_value = {each.value: each for each in type(default)}
    return by_value[_one_of(fields, key, by_value, default.value)]


def _one_of(fields: Fields, key: str, values: Collection[str], *default: str) -> str:
    if (value := str(fields.get(key, str, *default))) not in values:
        raise fields.error(key, f"must be one of {', '.join(values)}")
    return value


def _specs(fields: Fields, key: str) -> dict[str, str] | None:
    if (specs := fields.get(key, dict, None)) is None:
        return None
    for name, value in specs.items():
        if value is None or isinstance(value, dict | list):
            raise fields.child(key).error(name, "must be a string")
    return {name: str(value) for name, value in specs.items()}


def _flavor(key: str, fields: Fields) -> Flavor:
    return Flavor(
        name=fields.get("name", str, key),
        vcpus=fields.count("vcpus"),
        ram=fields.count("ram"),
        disk=fields.count("disk"),
        ephemeral=fields.count("ephemeral", 0),
        swap=fields.count("swap", 0),
        extra_specs=_specs(fields, "extra_specs") or {},
        current_specs=_specs(fields, "current_specs"),
        id=fields.get("id", str, None),
    )


def _inventories(name: str, owner: Fields, used: _Use) -> dict[str, Inventory]:
    inventories = {}
    listed = owner.child("inventories")
    for resource_class in listed.names():
        fields = listed.child(resource_class, _INVENTORY)
        total, reserved = fields.count("total"), fields.count("reserved", 0)
        if reserved > total:
            raise fields.error("reserved", "is more than the total")
        inventories[resource_class] = Inventory(
            total=total,
            max_unit=fields.count("max_unit", total),
            reserved=reserved,
            allocation_ratio=fields.number("allocation_ratio", 1.0),
            used=used[name][resource_class],
        )
    return inventories


@lru_cache
def _ratio(number: float) -> Fraction:
    return Fraction(str(number))


def _host(name: str, fields: Fields, used: _Use) -> Host:
    return Host(
        name=name,
        inventories=_inventories(name, fields, used),
        traits=frozenset(fields.strings("traits")),
        zone=fields.get("zone", str, None),
        aggregates=fields.strings("aggregates"),
        enabled=fields.get("enabled", bool, True),
        up=fields.get("up", bool, True),
        lately_up=fields.get("lately_up", bool, False),
        cpu_used_ratio=_ratio(fields.number("cpu_used_ratio", 1)),
        move_group=fields.get("move_group", str, None),
        shares_disk=fields.get("shares_disk", bool, False),
        in_scope=fields.get("in_scope", bool, True),
    )


def _policies(hosts: Mapping[str, Fields], last_hour: int) -> dict[str | None, HostPolicy]:
    """Return each host's policy. Equal ones are one value, which a decision works out once."""
    shared: dict[str, HostPolicy] = {}
    policies: dict[str | None, HostPolicy] = {}
    for name, fields in hosts.items():
        if (written := fields.get("pool", dict, None)) is not None:
            if (key := repr(written)) not in shared:
                shared[key] = _host_policy(fields.child("pool", _POOL), last_hour)
            policies[name] = shared[key]
    return policies


def _host_policy(pool: Fields, last_hour: int) -> HostPolicy:
    name, governance = pool.get("name", str) or "unnamed", _choice(pool, "stance", Governance.ACTS)
    pool.child("terms", TERM_NAMES, optional=True)
    try:
        parsed = Parameters.parse_terms(pool.get("terms", dict, {}))
    except InvalidParameters as error:
        raise pool.error("terms", str(error)) from None
    terms = Terms(**{each: getattr(parsed, each) for each in Terms.__dataclass_fields__})
    limits = tuple(
        HourlyLimit(each.get("pool", str), each.count("most"), each.count("used", 0))
        for each in pool.children("hourly_limits", _HOURLY_LIMIT, optional=True)
    )
    if not limits and terms.max_preemptions_per_hour is not None:
        limits = (HourlyLimit(name, terms.max_preemptions_per_hour, last_hour),)
    return HostPolicy(governance, name, terms, limits)


def _provider(fields: Fields, hosts: Mapping[str, object], used: _Use) -> Provider:
    name = fields.get("name", str)
    members = sorted(set(fields.strings("hosts", optional=False)))
    for member in members:
        if member not in hosts:
            raise fields.error("hosts", f"unknown host {plain(member, 60)}")
    traits = frozenset(fields.strings("traits"))
    return Provider(name, tuple(members), _inventories(name, fields, used), traits)


def _amounts(fields: Fields, providers: Mapping[str, object]) -> dict[str, dict[str, int]]:
    for provider in fields.names():
        if provider not in providers:
            raise fields.error(provider, "unknown host or provider")
    return {provider: fields.child(provider).counts() for provider in fields.names()}


def _instances(
    table: Table,
    flavors: Mapping[str, Flavor],
    hosts: Mapping[str, object],
    providers: Mapping[str, object],
) -> list[Instance]:
    # Instances that share their values, and are built in the cloud's order, lie close together
    # in memory. That halves the time of a decision.
    on_hosts = table.references("host", {name: name for name in hosts})
    embedded = table.references("flavor", flavors)
    asked = {f: allocation_of({OWN_HOST: flavor_resources(f)}, OWN_HOST) for f in flavors.values()}
    allocations = [asked[flavor] for flavor in embedded]
    shared: dict[Allocation, Allocation] = {held: held for held in asked.values()}
    for index, listed in enumerate(table.column("allocations", dict, None)):
        if listed is not None:
            amounts = _amounts(table.row(index).child("allocations"), providers)
            allocation = allocation_of(amounts, on_hosts[index])
            allocations[index] = shared.setdefault(allocation, allocation)
    ids, created = table.ids, table.times("created")
    return list(
        map(
            Instance,
            ids,
            _or(table.column("name", str, None), ids),
            on_hosts,
            embedded,
            allocations,
            created,
            _or(table.times("updated", None), created),
            table.column("project_id", str, None),
            table.column("status", str, "ACTIVE"),
            table.column("task_state", str, None),
            table.column("locked", bool, False),
            table.column("protected", str, None),
            table.times("resumed", None),
            table.times("leaves_at", None),
            table.times("resized", None),
            table.column("group", str, None),
            table.signed_numbers("rank", 0),
            table.times("launched", None),
        )
    )


def _or(values: list[Any], defaults: list[Any]) -> list[Any]:
    return [d if value is None else value for value, d in zip(values, defaults, strict=True)]


def _use(instances: list[Instance]) -> _Use:
    used: _Use = defaultdict(lambda: defaultdict(int))
    # Host by host, so that the sums stay in the processor's cache.
    by_host = defaultdict(list)
    for instance in instances:
        by_host[instance.host].append(instance.allocation)
    triples = cache(tuple)
    for host, allocations in by_host.items():
        on_host = used[host]
        for provider, resource_class, amount in chain.from_iterable(map(triples, allocations)):
            (used[provider] if provider else on_host)[resource_class] += amount
    return used


def _mobility(fields: Fields) -> Mobility:
    return Mobility(
        zone=fields.get("zone", str, None),
        moved_at=fields.time("moved_at") if fields.get("moved_at", str, None) else None,
        refused_by=frozenset(fields.strings("refused_by")),
        immovable=fields.get("immovable", str, None),
    )


def _group(fields: Fields) -> ServerGroup:
    members = fields.child("members")
    return ServerGroup(
        _one_of(fields, "policy", POLICIES),
        {key: members.get(key, str) for key in members.names()},
        fields.count("max_per_host", 1),
    )


def _headroom(fields: Fields) -> PoolHeadroom:
    shares, has_request = (
        fields.child("percentages", optional=True),
        fields.get("request", dict, None),
    )
    return PoolHeadroom(
        pool=fields.get("pool", str),
        hosts=frozenset(fields.strings("hosts", optional=False)),
        percentages={name: _ratio(shares.number(name, 0)) for name in shares.names()},
        request=_request(fields.child("request", _WAITING)) if has_request else None,
        victim_selection=_one_of(
            fields, "victim_selection", ("preference", "fewest"), "preference"
        ),
    )


def _accepted(top: Fields) -> tuple[AcceptedSet, ...] | None:
    if top.get("accepted", list, None) is None:
        return None
    return tuple(
        AcceptedSet({key: on.get(key, str) for key in on.names()}, each.count("count", 1))
        for each in top.children("accepted", _ACCEPTED)
        for on in [each.child("victims")]
    )


def _request(fields: Fields) -> Request:
    resources = fields.child("resources").counts()
    if not any(resources.values()):
        raise fields.error("resources", "must ask for something")
    if not (count := fields.count("count", 1)):
        raise fields.error("count", "must be at least 1")
    listed = fields.child("groups", optional=True)
    groups = {
        name: {"resources": group.child("resources").counts(), "traits": group.strings("traits")}
        for name in listed.names()
        for group in [listed.child(name, _GROUP)]
    }
    numbered = {"groups": groups, "isolate": fields.get("isolate", bool, False)}
    return Request(
        Demand.of_resources(resources, fields.strings("traits")).split(numbered),
        count=count,
        hosts=frozenset(fields.strings("hosts")) or None,
        max_per_host=fields.count("max_per_host", None),
        same_host=fields.get("same_host", bool, False),
        planned_hosts=frozenset(fields.strings("planned_hosts")),
    )
