"""The API's answers in words, for the commands and the panel alike."""

from collections.abc import Mapping

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.text import counted
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.flavor import TOGETHER
from watcher_preemptible.model.rank import RANK_KEY
from watcher_preemptible.records.events import NOTICE_GIVEN, NOTICE_WITHDRAWN
from watcher_preemptible.records.history import MOVED, PREEMPTED, RESUMED

_QUOTA_NAMES = {
    "servers": "servers",
    "VCPU": "vCPUs",
    "PCPU": "dedicated CPUs",
    "MEMORY_MB": "RAM in MiB",
    "DISK_GB": "disk in GiB",
    "PGPU": "GPUs",
    "VGPU": "virtual GPUs",
}
_UNITS = {"VCPU": "vCPU", "PCPU": "dedicated CPU", "PGPU": "GPU", "VGPU": "virtual GPU"}


def terms(offered: Json) -> str:
    """Say what a preemption does, and when it can come."""
    action = f"{offered['action']}d" if offered["action"] else "deleted or shelved"
    parts = [
        f"{action} when preempted",
        _term("minimum age", offered["min_age_seconds"]),
        _term("notice", offered["notice_seconds"]),
        offered["max_age_seconds"] and _term("maximum age", offered["max_age_seconds"]),
        offered["priority"] and f"priority {offered['priority']}",
        offered["moves"] and "moved instead if it can be",
        offered["group"] and f"members of a group go {offered['group']}",
    ]
    return ", ".join(filter(None, parts))


def _term(name: str, seconds: int | None) -> str:
    if not seconds:
        return f"{name} unknown" if seconds is None else f"no {name}"
    if not seconds % 86400:
        return f"{name} {counted(seconds // 86400, 'day')}"
    length, unit = next(
        each for each in ((3600, "h"), (60, "min"), (1, "s")) if not seconds % each[0]
    )
    return f"{name} {seconds // length} {unit}"


def lack_of_safety(server: Json, now: float) -> str | None:
    """Say that a server is past its minimum age, if it is, and has no notice.

    Its ``safe_until`` is then only the end of a notice that might begin now.
    """
    if server["notice"] or not server["safe_until"]:
        return None
    notice = server["terms"]["notice_seconds"] or 0
    if to_seconds(server["safe_until"]) - notice > now:
        return None
    return f"It can be {'warned' if notice else 'preempted'} at any time."


def advice(server: Json) -> str | None:
    """Say what its owner can do about a shelved server."""
    if not (shelved := server["shelved"]):
        return None
    if shelved["resumes"]:
        return (
            "It was preempted, and comes back by itself when there is room. "
            "If you have replaced it, delete it."
        )
    how = "It was preempted, and does" if shelved["preempted_at"] else "It does"
    return f"{how} not come back by itself. Unshelve it or delete it."


def group_name(server: Json) -> str | None:
    """Return the name of its server group, or else its id. An older service sends no group."""
    group = server.get("group")
    return (group["name"] or group["id"]) if group else None


def remarks(server: Json) -> list[str]:
    """Say what follows from its group, and whether its rank is ignored."""
    said = []
    if (group := server.get("group")) and (others := group["members"] - 1):
        how = "goes together with" if server["terms"]["group"] == TOGETHER else "is kept apart from"
        said.append(f"It {how} {counted(others, 'other server')} of its group.")
    if server.get("rank", 0) is None:
        said.append(f"Its {RANK_KEY} is no number, and is ignored.")
    return said


def event(listed: Json) -> str:
    """Say what has happened to a server."""
    outcome, action = listed["outcome"], listed["action"]
    if outcome in (MOVED, RESUMED, NOTICE_WITHDRAWN):
        return str(outcome)
    if outcome == NOTICE_GIVEN:
        return f"notice given that it will be {action}d"
    return f"preempted and {action}d" if outcome == PREEMPTED else f"{action}: {outcome}"


def reason_for(listed: Json) -> str:
    """Say why an event came about. A withdrawal carries the reason of its notice."""
    is_withdrawal = listed["outcome"] == NOTICE_WITHDRAWN
    return f"it had been warned because {listed['reason']}" if is_withdrawal else listed["reason"]


def size(resources: Mapping[str, int]) -> str:
    """Say what a flavor holds: CPUs first, then memory, disk and the rest."""

    def amount(name: str, count: int) -> str:
        if name == "MEMORY_MB":
            return f"{count} MiB RAM" if count % 1024 else f"{count // 1024} GiB RAM"
        if name == "DISK_GB":
            return f"{count} GiB disk"
        return counted(count, _UNITS[name]) if name in _UNITS else f"{count} {name}"

    in_order = dict.fromkeys(("VCPU", "PCPU", "MEMORY_MB", "DISK_GB"), 0) | dict(resources)
    return ", ".join(amount(name, count) for name, count in in_order.items() if count)


def price(flavor: Json) -> str | None:
    if not (offered := flavor["price"]):
        return None
    amount = f"{offered['per_hour']:.10f}".rstrip("0").rstrip(".")
    return " ".join(filter(None, (amount, offered["currency"], "an hour")))


def risk(flavor: Json) -> str:
    """Say how likely a preemption is, and on what that rests."""
    percent = float(f"{100 * flavor['risk']['per_hour']:.2g}")
    basis = flavor["risk"]["source"]
    if (sample := flavor["risk"]["sample"]) and sample["server_hours"]:
        preemptions = counted(sample["preemptions"], "preemption")
        basis += f"; {preemptions} in {sample['server_hours']:.0f} server hours"
    return f"{percent:g}% chance of preemption in an hour ({basis})"


def quota_name(resource: str) -> str:
    """Return "Spot vCPUs" for ``spot:class:VCPU``."""
    kind, *_class, what = resource.split(":")
    return f"{kind.capitalize()} {_QUOTA_NAMES.get(what, what)}"


def outlook(flavor: Json) -> str:
    """Say whether it would boot now."""
    if flavor["refusal"]:
        return f"no: {flavor['refusal'].replace('-', ' ')}"
    return "yes" if flavor["boots_now"] else "unknown"
