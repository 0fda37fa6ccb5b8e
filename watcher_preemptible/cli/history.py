"""``openstack preemptible history``."""

import argparse
import math
import re
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.arguments import Arguments
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.common.durations import to_duration
from watcher_preemptible.common.errors import CloudUnreadable, InvalidParameters
from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.common.times import to_end, to_seconds, to_text

if TYPE_CHECKING:
    from watcher_preemptible.records.history import PreemptionRow
    from watcher_preemptible.records.watched import WatchedVictim

_COLUMNS = (
    *("Time", "ID", "Name", "Project", "Flavor", "Host", "Zone", "Outcome", "Action", "Cause"),
    *("Request", "Ran Seconds", "Reason", "Message", "Plan", "Audit"),
)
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
    "Reason",
)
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
        kind("--watching", "Sum up whom the pools that only watch would have taken")
        kind("--moves", "List the servers that were moved instead, and the moves that failed")
        kind("--resumptions", "List the shelved servers that were brought back")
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
        kind = "migrate" if parsed_args.moves else "resume" if parsed_args.resumptions else None
        found = self._of_plan(parsed_args.plan) if parsed_args.plan else self._ordered(since, kind)
        rows = [
            dict(zip(_COLUMNS, _row(each), strict=True), Destination=each.destination)
            for each in found
            if (each.at is None or since <= each.at < until) and wanted(each)
        ]
        columns: Sequence[str] = _SHORT_FOR_PLAN if parsed_args.plan else _SHORT
        if kind:
            columns = _MOVES if parsed_args.moves else _RESUMPTIONS
        elif parsed_args.long or parsed_args.columns or parsed_args.formatter != "table":
            columns = _COLUMNS
        return columns, [[row[name] for name in columns] for row in rows]

    def _watched(self, since: float, until: float) -> list["WatchedVictim"]:
        from watcher_preemptible.records.api import ApiRecords
        from watcher_preemptible.records.watched import would_have_taken

        records = ApiRecords(self.clients)
        if not (audits := [each for each in records.continuous() if not each.auto_trigger]):
            raise InvalidParameters("--watching: no pool only watches, and none did")
        actions = records.actions_since(max(since, min(a.created for a in audits)), "created_at")
        found = would_have_taken(audits, (each for each in actions if each.created < until))
        self.note(f"{counted(len({w.latest.server_id for w in found}), 'server')} would have gone.")
        return found

    def _is_tenant(self) -> bool:
        """Whoever Watcher's policy lets in reads it, with the admin role or without."""
        from watcher_preemptible.clients.calls import reading
        from watcher_preemptible.tenants.client import TenantApi

        clients = self.clients
        may_be = self.token and "admin" not in self.token.role_names and TenantApi(clients).exists
        clients.limit_calls(_PROBE_SECONDS if may_be else math.inf)
        try:
            with reading("Watcher"):  # The records pass over a missing Watcher in silence.
                clients.watcher.call("GET", "/actions", limit=1)
        except CloudUnreadable:
            if may_be:
                return True
            raise
        finally:
            clients.limit_calls(math.inf)
        return False

    def _ordered(self, since: float, kind: str | None) -> list["PreemptionRow"]:
        """``kind`` is an action other than a preemption's."""
        from watcher_preemptible.records.api import ApiRecords
        from watcher_preemptible.records.history import moves, preempted, resumptions
        from watcher_preemptible.tenants.client import TenantApi, row_of

        if not self._as_tenant:
            pick = {None: preempted, "migrate": moves, "resume": resumptions}[kind]
            return pick(ApiRecords(self.clients).actions_since(since), 0)
        events = TenantApi(self.clients).listing("events", since=to_text(int(max(since, 0))))
        if since and events.since and since < to_seconds(events.since):
            self.note(f"This cloud shows tenants nothing from before {events.since}.")
        if events.warning:
            self.note(events.warning)
        actions = (kind,) if kind else ("delete", "shelve")
        return [row_of(event) for event in events.items if event["action"] in actions]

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
        from watcher_preemptible.clients.calls import reading

        if self._as_tenant:
            if name_or_id not in (self.token.project_id, self.token.project_name):
                raise InvalidParameters("--project: a member sees only the project logged in to")
            return str(self.token.project_id)
        if re.fullmatch(r"[0-9a-f]{32}", name_or_id):  # The project may be gone by now.
            return name_or_id
        keystone = self.clients.adapter("identity", version="3")
        with reading("Keystone"):
            answer = keystone.get("/projects", params={"name": name_or_id}, raise_exc=True)
            projects = answer.json()["projects"]
        if len(projects) != 1:
            count = "more than one project" if projects else "no project"
            raise InvalidParameters(f"{count} is named {plain(name_or_id, 80)}; give its id")
        return str(projects[0]["id"])


def _row(each: "PreemptionRow") -> tuple[Any, ...]:
    return (
        to_text(int(each.at)) if each.at else None,
        *(each.server_id, each.name, each.project_id, each.flavor, each.host, each.zone),
        *(each.outcome, each.action, each.cause),
        " ".join(each.request_servers) or each.request_flavor,
        *(each.ran_seconds, each.reason, each.message, each.plan_id, each.audit_id),
    )


def _watched_row(each: "WatchedVictim") -> tuple[Any, ...]:
    row = each.latest
    return (
        *(to_text(int(each.first)), to_text(int(each.last)), each.plans, each.pool),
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
