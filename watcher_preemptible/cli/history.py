"""``openstack preemptible history``."""

import argparse
import math
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.cli.lookup import project_named
from watcher_preemptible.common.durations import to_duration
from watcher_preemptible.common.errors import CloudUnreadable, InvalidParameters
from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.common.times import to_end, to_seconds, to_text

if TYPE_CHECKING:
    from watcher_preemptible.records.history import PreemptionRow
    from watcher_preemptible.records.watched import WatchedVictim

_COLUMNS = (
    *("Time", "ID", "Name", "Project", "Flavor", "Host", "Zone", "Outcome", "Action", "Cause"),
    *("Request", "Ran Seconds", "Reason", "Message", "Plan", "Audit", "Notice Seconds"),
)
# Last in each view, so that the columns before it keep their places.
_EARLY_END = "Notice Ended By"
_SHORT = (
    "Time",
    "ID",
    "Name",
    "Project",
    "Flavor",
    "Outcome",
    "Action",
    "Cause",
    "Request",
    "Ran Seconds",
    "Notice Seconds",
    "Reason",
)
_SHORT_FOR_EVENTS = ("Time", "ID", "Name", "Outcome", "Action", "Cause", "Notice Seconds", "Reason")
_SHORT_FOR_PLAN = ("Time", "ID", "Name", "Flavor", "Host", "Outcome", "Action", "Reason")
_WATCHED = (
    "First",
    "Last",
    "Plans",
    "Pool",
    "ID",
    "Name",
    "Project",
    "Flavor",
    "Host",
    "Action",
    "Reason",
)
_MOVES = (
    *("Time", "ID", "Name", "Project", "Flavor", "Host", "Destination", "Outcome", "Cause"),
    *("Request", "Message", "Plan"),
)
_RESUMPTIONS = ("Time", "ID", "Name", "Project", "Flavor", "Outcome", "Reason", "Message", "Plan")
# Watcher's API may be closed to tenants by a firewall, which never answers.
_PROBE_SECONDS = 3


class History(Lister):
    """List the servers that were preempted, earliest first. A member sees their project's."""

    def add_arguments(self, add: Arguments) -> None:
        add("--project <project>", "Only this project's servers (name or id)")
        add("--flavor <flavor>", "Only servers of this flavor (name)")
        add("--server <server>", "Only this server (name or id), which may be gone")
        kind = add.one_of()
        kind(
            "--watching",
            "List the servers that pools and reservations in watch mode would have preempted",
        )
        kind("--moves", "List the servers that were moved instead, and the moves that failed")
        kind("--resumptions", "List the shelved servers that were brought back")
        kind("--events", "List notices, withdrawals, moves, preemptions and resumptions together")
        kind(
            "--plan <plan>",
            "Every victim of this action plan (id), also one that is only planned or spared",
        )
        when = "an ISO 8601 time, in UTC unless it names a zone, or a time ago: 30m, 12h, 7d"
        add("--since <time>", f"From this time on: {when}")
        add(
            "--until --through <time>",
            "Up to this time, written as for --since; a date includes its day",
        )
        add("--long", "Show every column in the table too")

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        since = _moment("--since", parsed_args.since, to_seconds, default=0)
        until = _moment("--until", parsed_args.until, to_end, default=math.inf)
        if since >= until:
            raise InvalidParameters("--since must be earlier than --until")
        self._as_tenant = self._is_tenant()
        if self._as_tenant and (parsed_args.plan or parsed_args.watching):
            raise InvalidParameters("--plan and --watching need an admin's credentials")
        project_id = self._project_id(parsed_args.project) if parsed_args.project else None
        server = parsed_args.server

        def wanted(each: "PreemptionRow") -> bool:
            return (
                project_id in (None, each.project_id)
                and parsed_args.flavor in (None, each.flavor)
                and (
                    server is None
                    or server == each.name
                    or server.strip().lower() == each.server_id
                )
            )

        if parsed_args.watching:
            return _WATCHED, [
                _watched_row(w) for w in self._watched(since, until) if wanted(w.latest)
            ]
        actions, columns = _view_of(parsed_args)
        if parsed_args.plan:
            found = self._of_plan(parsed_args.plan)
        else:
            found = self._events(since, with_notices=parsed_args.events)
        rows = [
            _row(each)
            for each in found
            if each.action in actions and (each.at is None or since <= each.at < until)
            if wanted(each)
        ]
        return columns, [[row[name] for name in columns] for row in rows]

    def _watched(self, since: float, until: float) -> list["WatchedVictim"]:
        from watcher_preemptible.records.api import ApiRecords
        from watcher_preemptible.records.audits import RESERVATION_STRATEGY
        from watcher_preemptible.records.watched import would_have_taken

        records = ApiRecords(self.clients)
        records.check()
        continuous = records.continuous() + records.continuous(RESERVATION_STRATEGY)
        if not (audits := [each for each in continuous if not each.auto_trigger]):
            raise InvalidParameters(
                "--watching: no pool or reservation is in watch mode, or has been"
            )
        actions = records.actions_since(max(since, min(a.created for a in audits)), "created_at")
        found = would_have_taken(audits, (each for each in actions if each.created < until))
        self.note(
            f"{counted(len({w.latest.server_id for w in found}), 'server')} would have been "
            "preempted."
        )
        return found

    def _is_tenant(self) -> bool:
        """Whoever Watcher's policy lets in reads it, with the admin role or without."""
        from watcher_preemptible.records.api import ApiRecords
        from watcher_preemptible.tenants.client import TenantApi

        clients = self.clients
        if not self.token or "admin" in self.token.role_names or not TenantApi(clients).exists:
            return False
        clients.limit_calls(_PROBE_SECONDS)
        try:
            ApiRecords(clients).check()
        except CloudUnreadable:
            return True
        finally:
            clients.limit_calls(math.inf)
        return False

    def _events(self, since: float, with_notices: bool) -> list["PreemptionRow"]:
        """Return the orders that Nova took, and perhaps each notice and its withdrawal."""
        from watcher_preemptible.ops.history import read_history
        from watcher_preemptible.tenants.client import TenantApi, row_of

        if not self._as_tenant:
            return read_history(self.clients, since, with_notices, self.note)
        query = {"since": to_text(int(max(since, 0))), "notices": with_notices or None}
        events = TenantApi(self.clients).listing("events", **query)
        if since and (first := events.document.get("since")) and since < to_seconds(first):
            self.note(f"This cloud shows tenants no events from before {first}.")
        if events.warning:
            self.note(events.warning)
        return list(map(row_of, events.items))

    def _of_plan(self, plan_id: str) -> list["PreemptionRow"]:
        from watcher_preemptible.clients.calls import NOT_FOUND, reading
        from watcher_preemptible.records.api import ApiRecords
        from watcher_preemptible.records.history import victims

        with reading("Watcher"):
            try:
                plan = self.clients.watcher.call(
                    "GET", f"/action_plans/{uuid.UUID(plan_id)}", archived=True
                )
            except (ValueError, *NOT_FOUND):
                raise InvalidParameters(f"no action plan has the id {plain(plan_id, 80)}") from None
        records = ApiRecords(self.clients).actions_of(plan["uuid"])
        if plan["state"] in ("CANCELLED", "SUPERSEDED"):  # Its actions can stay PENDING for ever.
            records = [replace(r, state="CANCELLED") if r.unfinished else r for r in records]
        return victims(records)

    def _project_id(self, name_or_id: str) -> str:
        if self._as_tenant:
            if name_or_id not in (self.token.project_id, self.token.project_name):
                raise InvalidParameters(
                    "--project: without the admin role, you see only the project that you are "
                    "logged in to"
                )
            return str(self.token.project_id)
        return project_named(self.clients, name_or_id)


def _view_of(parsed_args: argparse.Namespace) -> tuple[Sequence[str], Sequence[str]]:
    """Return the actions to list, and the columns to show."""
    is_whole = parsed_args.long or parsed_args.columns or parsed_args.formatter != "table"
    if parsed_args.moves:
        return ["migrate"], _MOVES
    if parsed_args.resumptions:
        return ["resume"], _RESUMPTIONS
    if parsed_args.events:
        columns = (*_COLUMNS, "Destination", _EARLY_END) if is_whole else _SHORT_FOR_EVENTS
        return ["delete", "shelve", "migrate", "resume"], columns
    short = _SHORT_FOR_PLAN if parsed_args.plan else _SHORT
    return ["delete", "shelve"], (*_COLUMNS, _EARLY_END) if is_whole else short


def _row(each: "PreemptionRow") -> dict[str, Any]:
    return {
        "Time": to_text(int(each.at)) if each.at else None,
        "ID": each.server_id,
        "Name": each.name,
        "Project": each.project_id,
        "Flavor": each.flavor,
        "Host": each.host,
        "Destination": each.destination,
        "Zone": each.zone,
        "Outcome": each.outcome,
        "Action": each.action,
        "Cause": each.cause,
        "Request": _request(each),
        "Ran Seconds": each.ran_seconds,
        "Notice Seconds": each.notice_seconds,
        _EARLY_END: each.notice_ended_by,
        "Reason": each.reason,
        "Message": each.message,
        "Plan": each.plan_id,
        "Audit": each.audit_id,
    }


def _request(each: "PreemptionRow") -> str | None:
    if each.reservation:
        return f"reservation {each.reservation}"
    return " ".join(each.request_servers) or each.request_flavor


def _watched_row(each: "WatchedVictim") -> tuple[Any, ...]:
    row = each.latest
    by = f"reservation {each.pool}" if row.reservation else each.pool
    return (
        *(to_text(int(each.first)), to_text(int(each.last)), each.plans, by),
        *(row.server_id, row.name, row.project_id, row.flavor, row.host, row.action, row.reason),
    )


def _moment(option: str, text: str | None, read: Callable[[str], float], default: float) -> float:
    """Return the time that an option gives: one ago, or one in ISO 8601 as ``read`` takes it."""
    if text is None:
        return default
    if (ago := to_duration(text)) is not None:
        return time.time() - ago
    try:
        return read(text.strip())
    except ValueError:
        raise InvalidParameters(
            f"{option}: {plain(text, 60)} is not a time; write 2026-01-31, "
            "2026-01-31T12:00:00Z, or a time ago such as 12h"
        ) from None
