"""``openstack preemptible flavor list``, ``server list`` and ``quota show``, for any member."""

import argparse
import time
from typing import Any

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.cli.lookup import project_named
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import plain
from watcher_preemptible.tenants.wording import advice, group_name, lack_of_safety, outlook, remarks

_Row = dict[str, Any]
_TERMS = {
    "Action": "action",
    "Min Age": "min_age_seconds",
    "Notice": "notice_seconds",
    "Max Age": "max_age_seconds",
    "Priority": "priority",
    "Moves": "moves",
}


class _TenantLister(Lister):
    COLUMNS: tuple[str, ...]
    ONLY_IF_LONG: tuple[str, ...] = ()
    ONLY_IF_USED = ("Max Age", "Group Rule", "Group", "Rank")

    def add_arguments(self, add: Arguments) -> None:
        add("--long", "Show every column in the table too")

    def listed(self, kind: str, **query: Any) -> list[_Row]:
        from watcher_preemptible.tenants.client import TenantApi

        listing = TenantApi(self.clients).listing(kind, **query)
        if listing.warning:
            self.note(listing.warning)
        return listing.items

    def project_id(self, parsed_args: argparse.Namespace) -> str | None:
        """Return the id of the project that ``--project`` names, if it names one."""
        name, own = parsed_args.project, self.token
        if own and name in (own.project_id, own.project_name):
            return None  # A member may not list projects.
        return None if name is None else project_named(self.clients, name)

    def table(self, parsed_args: argparse.Namespace, rows: list[tuple[Any, ...]]) -> Table:
        whole = parsed_args.long or parsed_args.columns or parsed_args.formatter != "table"
        used = {name for row in rows for name, cell in zip(self.COLUMNS, row, strict=True) if cell}
        hidden = {*self.ONLY_IF_LONG, *(set(self.ONLY_IF_USED) - used)}
        kept = [n for n, name in enumerate(self.COLUMNS) if whole or name not in hidden]
        return [self.COLUMNS[n] for n in kept], [[row[n] for n in kept] for row in rows]


class FlavorList(_TenantLister):
    """List spot flavors in each zone: terms in seconds, price, risk, and whether one boots now."""

    COLUMNS = (
        *("ID", "Name", "Zone", *_TERMS, "Price", "Currency", "Risk", "Risk Source"),
        *("Sample Preemptions", "Sample Hours", "Boots Now", "Group Rule"),
    )
    ONLY_IF_LONG = ("ID", "Priority", "Moves", "Sample Preemptions", "Sample Hours")

    def add_arguments(self, add: Arguments) -> None:
        add("--zone <zone>", "Only this availability zone")
        super().add_arguments(add)

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        rows = []
        for each in self.listed("flavors"):
            price, risk = each["price"] or {}, each["risk"]
            sample = map((risk["sample"] or {}).get, ("preemptions", "server_hours"))
            if parsed_args.zone in (None, each["zone"]):
                cost = price.get("per_hour"), price.get("currency")
                chance = round(risk["per_hour"], 4) or risk["per_hour"], risk["source"], *sample
                names = each["id"], each["name"], each["zone"]
                rule = each["terms"].get("group")
                rows.append((*names, *_terms(each), *cost, *chance, outlook(each), rule))
        if parsed_args.zone and not rows:
            raise InvalidParameters(f"no zone {plain(parsed_args.zone, 80)} offers a spot flavor")
        return self.table(parsed_args, sorted(rows, key=lambda row: row[1:3]))


class SpotServerList(_TenantLister):
    """List your project's spot servers: until when each is safe, its notice, terms and group."""

    COLUMNS: tuple[str, ...] = (
        *("ID", "Name", "Status", "Flavor", "Zone", "Safe Until", "Preempt At"),
        *(*_TERMS, "Remark", "Group Rule", "Group", "Rank"),
    )
    ONLY_IF_LONG = ("Zone", "Min Age", "Priority", "Moves", "Group Rule")

    def add_arguments(self, add: Arguments) -> None:
        add("<server>", "Only these servers (name or id)", nargs="*")
        whose = add.one_of()
        whose("--project <project>", "For an admin: this project's (name or id)")
        whose("--all-projects", "For an admin: those of every project")
        super().add_arguments(add)

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        is_all, wanted = parsed_args.all_projects, parsed_args.server
        project_id = self.project_id(parsed_args)
        servers = self.listed("servers", project_id=project_id, all_projects=is_all or None)
        for name in wanted:
            if not any(_is_named(each, name) for each in servers):
                whose = "no project has a" if is_all else "this project has no"
                raise InvalidParameters(f"{whose} spot server {plain(name, 80)}")
        rows = []
        for each in sorted(servers, key=lambda each: each["name"]):
            if not wanted or any(_is_named(each, name) for name in wanted):
                notice = each["notice"] or {}
                facts = map(each.get, ("id", "name", "status", "flavor", "zone"))
                times = _safe_until(each, parsed_args.formatter), notice.get("at")
                say = each["terms"].get("group"), group_name(each), each.get("rank", 0)
                project = (each["project_id"],) if is_all else ()
                rows.append((*facts, *times, *_terms(each), _remark(each), *say, *project))
        self.COLUMNS += ("Project",) if is_all else ()
        return self.table(parsed_args, rows)


class QuotaShow(_TenantLister):
    """Show your project's use of spot, and its limits. Nova's own quota holds as well."""

    def add_arguments(self, add: Arguments) -> None:
        add("--project <project>", "For an admin: this project's (name or id)")

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        quotas = self.listed("quotas", project_id=self.project_id(parsed_args))
        rows = [(each["resource"], each["used"], each["limit"]) for each in quotas]
        return ("Resource", "Used", "Limit"), rows


def _terms(row: _Row) -> list[Any]:
    return [row["terms"][key] for key in _TERMS.values()]


def _safe_until(server: _Row, formatter: str) -> str | None:
    """Programs get the time. To a person, that of an old server would look like a deadline."""
    words = lack_of_safety(server, time.time()) if formatter == "table" else None
    return words.removeprefix("It ").rstrip(".") if words else server["safe_until"]


def _remark(server: _Row) -> str | None:
    reason, more = (server["notice"] or {}).get("reason"), remarks(server)
    first = f"{reason}." if reason and more else reason or advice(server)
    return " ".join(filter(None, (first, *more))) or None


def _is_named(server: _Row, name_or_id: str) -> bool:
    return name_or_id == server["name"] or name_or_id.strip().lower() == str(server["id"])
