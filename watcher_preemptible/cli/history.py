"""``openstack preemptible history``."""

import argparse
import math
import re
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.base import Lister
from watcher_preemptible.engine.errors import InvalidParameters
from watcher_preemptible.engine.text import plain
from watcher_preemptible.engine.times import to_seconds, to_text

if TYPE_CHECKING:
    from watcher_preemptible.records.history import Preemption

_COLUMNS = (
    *("Time", "ID", "Name", "Project", "Flavor", "Host", "Zone", "Outcome", "Action", "Cause"),
    *("Request", "Ran Seconds", "Reason", "Message", "Plan", "Audit"),
)
_SHORT = ("Time", "ID", "Name", "Project", "Flavor", "Action", "Cause", "Request", "Ran Seconds")
_SHORT_FOR_PLAN = ("Time", "ID", "Name", "Flavor", "Host", "Outcome", "Action", "Reason")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class History(Lister):
    """List the servers that were preempted, earliest first."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add("--project", metavar="<project>", help="Only this project's servers (name or id)")
        add("--flavor", metavar="<flavor>", help="Only servers of this flavor (name)")
        add(
            "--plan",
            metavar="<plan>",
            help="Every victim of this action plan (id), also one that is only planned or spared",
        )
        when = "an ISO 8601 time, in UTC unless it names a zone, or a time ago: 30m, 12h, 7d"
        add("--since", metavar="<time>", help=f"From this time on: {when}")
        add("--until", metavar="<time>", help="Before this time, written as for --since")
        add("--long", action="store_true", help="Show every column in the table too")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Iterable[Any]]:
        since = _moment("--since", parsed_args.since, 0)
        until = _moment("--until", parsed_args.until, math.inf)
        if since >= until:
            raise InvalidParameters("--since must be earlier than --until")
        project_id = self._project_id(parsed_args.project) if parsed_args.project else None
        found = self._of_plan(parsed_args.plan) if parsed_args.plan else self._preempted(since)
        rows = [
            dict(zip(_COLUMNS, _row(each), strict=True))
            for each in found
            if (each.at is None or since <= each.at < until)
            and project_id in (None, each.project_id)
            and parsed_args.flavor in (None, each.flavor)
        ]
        columns: Sequence[str] = _SHORT_FOR_PLAN if parsed_args.plan else _SHORT
        if parsed_args.long or parsed_args.columns or parsed_args.formatter != "table":
            columns = _COLUMNS
        return columns, [[row[name] for name in columns] for row in rows]

    def _preempted(self, since: float) -> list["Preemption"]:
        from watcher_preemptible.clients import reading
        from watcher_preemptible.records.api import ApiRecords
        from watcher_preemptible.records.history import preempted

        with reading("Watcher"):  # The records pass over a missing Watcher in silence.
            self.clients.watcher.call("GET", "/goals", limit=1)
        return preempted(ApiRecords(self.clients).actions_since(since))

    def _of_plan(self, plan_id: str) -> list["Preemption"]:
        from watcher_preemptible.clients import NOT_FOUND, reading
        from watcher_preemptible.records.api import ApiRecords
        from watcher_preemptible.records.history import victims

        with reading("Watcher"):
            try:
                plan = self.clients.watcher.call("GET", f"/action_plans/{uuid.UUID(plan_id)}")
            except (ValueError, *NOT_FOUND):
                raise InvalidParameters(f"no action plan has the id {plain(plan_id, 80)}") from None
        records = ApiRecords(self.clients).actions_of(plan["uuid"])
        if plan["state"] in ("CANCELLED", "SUPERSEDED"):  # Its actions can stay PENDING for ever.
            records = [replace(r, state="CANCELLED") if r.unfinished else r for r in records]
        return victims(records)

    def _project_id(self, name_or_id: str) -> str:
        from watcher_preemptible.clients import reading

        if re.fullmatch(r"[0-9a-f]{32}", name_or_id):  # The project may be gone by now.
            return name_or_id
        keystone = self.clients.adapter("identity", version="3")
        with reading("Keystone"):
            answer = keystone.get("/projects", params={"name": name_or_id}, raise_exc=True)
            projects = answer.json()["projects"]
        if len(projects) != 1:
            count = "more than one project" if projects else "no project"
            raise InvalidParameters(f"{count} is named {plain(name_or_id, 80)}; give its id")
        return projects[0]["id"]


def _row(each: "Preemption") -> tuple[Any, ...]:
    return (
        to_text(int(each.at)) if each.at else None,
        *(each.server_id, each.name, each.project_id, each.flavor, each.host, each.zone),
        *(each.outcome, each.action, each.cause),
        " ".join(each.request_servers) or each.request_flavor,
        *(each.ran_seconds, each.reason, each.message, each.plan_id, each.audit_id),
    )


def _moment(option: str, text: str | None, default: float) -> float:
    if text is None:
        return default
    if ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip()):
        return time.time() - float(ago[1]) * _UNIT_SECONDS[ago[2]]
    try:
        return to_seconds(text.strip())
    except ValueError:
        raise InvalidParameters(
            f"{option}: {plain(text, 60)} is not a time; write 2026-01-31, "
            "2026-01-31T12:00:00Z, or a time ago such as 12h"
        ) from None
