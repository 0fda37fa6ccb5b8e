"""The table of what each owner uses of its hosts now, and what it lends to whom."""

from collections.abc import Iterator
from typing import Any

from watcher_preemptible.engine.capacity import BY_OWNER, Capacity, owners_in
from watcher_preemptible.engine.explanation import number
from watcher_preemptible.ops.report.labels import NameOf, owners_name

COLUMNS = (
    *("Owner", "Class", "Role", "Project", "On Demand", "Spot", "Free", "Capacity"),
    *("Owner ID", "Project ID"),
)


def group_name(group: str, name_of: NameOf) -> str:
    return owners_name(group, name_of) if group else "(shared)"


def group_id(group: str) -> str | None:
    return ",".join(owners_in(group)) or None


def rows_by_owner(report: Capacity, cpu_time: bool, name_of: NameOf) -> Iterator[tuple[Any, ...]]:
    """Yield a row for each project that holds a class on owned hosts, and then their total."""
    holdings = report.holdings()
    totals = report.usage(BY_OWNER, cpu_time)
    names = {total.group: group_name(total.group, name_of) for total in totals}
    for total in sorted(totals, key=lambda each: (not each.group, names[each.group].casefold())):
        head, owner_id = (names[total.group], total.resource_class), group_id(total.group)
        held = holdings.get((total.group, total.resource_class), [])
        for each in held if total.group else ():
            role, project = "owner" if each.is_owner else "guest", each.project_id
            amounts = number(each.on_demand), number(each.spot), None, None
            yield *head, role, name_of(project) or project, *amounts, owner_id, project
        # What no server holds, such as a migration's room, counts as on-demand use.
        spot = sum(each.spot for each in held)
        on_demand = total.capacity - total.free - spot
        if total.group and (other := on_demand - sum(each.on_demand for each in held)):
            yield *head, "other", None, number(other), 0, None, None, owner_id, None
        sums = map(number, (on_demand, spot, total.free, total.capacity))
        yield *head, "total", None, *sums, owner_id, None
