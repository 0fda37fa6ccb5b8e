"""The panel's tables. Their rows are the items of the API's lists."""

import time
from collections.abc import Sequence
from typing import Any

from django.urls import reverse
from django.utils.html import format_html
from horizon import tables

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.dashboard.shared.markup import deadline, lines, link, moment
from watcher_preemptible.dashboard.shared.tables import (
    PagedTable,
    PagedTableOptions,
    Table,
    TableOptions,
    column,
)
from watcher_preemptible.tenants import wording


def _status(server: Json) -> str:
    return str(server["status"]).replace("_", " ").capitalize()


def _server_terms(server: Json) -> Any:
    group = wording.group_name(server)
    own = [server["rank"] and f"rank {server['rank']}", group and f"group {group}"]
    return ", ".join(filter(None, [wording.terms(server["terms"]), *own]))


def _what_is_to_come(server: Json) -> Any:
    notice, withdrawn_at = server["notice"], server["withdrawn_at"]
    if notice:
        due = deadline(to_seconds(notice["at"]))
        words = "<strong>Will be {}d at {}</strong>, because {}."
        return lines(
            [format_html(words, notice["action"], due, notice["reason"]), *wording.remarks(server)]
        )
    said = [withdrawn_at and f"Its notice was withdrawn at {moment(to_seconds(withdrawn_at))}."]
    if server["shelved"]:
        said.append(wording.advice(server))
    elif not server["safe_until"]:
        said.append("It is not known how long it is safe.")
    else:
        safe_until = moment(to_seconds(server["safe_until"]))
        said.append(wording.lack_of_safety(server, time.time()) or f"Safe until {safe_until}.")
    if reached_at := server["max_age_at"]:
        said.append(f"It reaches its maximum age at {moment(to_seconds(reached_at))}.")
    return lines([*said, *wording.remarks(server)])


class SetRank(tables.LinkAction):
    name = "rank"
    verbose_name = "Set Rank"
    classes = ("ajax-modal",)
    policy_rules = (("compute", "os_compute_api:server-metadata:create"),)

    def allowed(self, request: Any, datum: Json) -> bool:
        # Nova refuses to change the metadata of a server in any other state.
        return datum["status"] in ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED")

    def get_link_url(self, datum: Json) -> str:
        return str(reverse("horizon:project:spot:rank", args=[datum["id"]]))


class ServerTable(PagedTable):
    server = column("Server", lambda row: link(row["name"], "project:instances:detail", row["id"]))
    status = column("Status", _status)
    flavor = column("Flavor", lambda row: row["flavor"])
    zone = column("Zone", lambda row: row["zone"])
    terms = column("Terms", _server_terms)
    outlook = column("Outlook", _what_is_to_come)
    empty = "This project has no spot server."

    class Meta(PagedTableOptions):
        name = "servers"
        row_actions = (SetRank,)

    def words_of(self, row: Json) -> Sequence[object]:
        own = row["name"], row["id"], _status(row), row["flavor"], row["zone"]
        return (*own, wording.group_name(row), row["notice"] and "under notice")


class EventTable(PagedTable):
    at = column("Time", lambda row: moment(to_seconds(row["time"])))
    server = column("Server", lambda row: row["server_name"] or row["server_id"])
    flavor = column("Flavor", lambda row: row["flavor"])
    event = column("Event", wording.event)
    why = column("Why", wording.reason_for)
    empty = "No server was warned, preempted, moved or resumed in this time."

    class Meta(PagedTableOptions):
        name = "events"

    def words_of(self, row: Json) -> Sequence[object]:
        return row["server_name"], row["server_id"], row["flavor"], wording.event(row)


class FlavorTable(PagedTable):
    flavor = column("Flavor", lambda row: row["name"])
    size = column("Size", lambda row: wording.size(row["resources"]))
    zone = column("Zone", lambda row: row["zone"])
    terms = column("Terms", lambda row: wording.terms(row["terms"]))
    price = column("Price", wording.price)
    risk = column("Risk", wording.risk)
    boots = column("Boots now", wording.outlook)
    empty = "No spot flavor is offered to this project."

    class Meta(PagedTableOptions):
        name = "flavors"

    def words_of(self, row: Json) -> Sequence[object]:
        return row["name"], row["id"], row["zone"]


class QuotaTable(Table):
    resource = column("Resource", lambda row: wording.quota_name(row["resource"]))
    used = column("Used", lambda row: str(row["used"]))
    limit = column("Limit", lambda row: "no limit" if row["limit"] is None else str(row["limit"]))

    class Meta(TableOptions):
        name = "quotas"
