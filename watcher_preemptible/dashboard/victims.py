"""The tables of servers that go or move: in a plan, and in the history."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.utils.html import format_html

from watcher_preemptible.common.text import counted
from watcher_preemptible.dashboard.names import Names
from watcher_preemptible.dashboard.shared.markup import deadline, lines, link, moment
from watcher_preemptible.dashboard.shared.tables import (
    PagedTable,
    PagedTableOptions,
    Table,
    TableOptions,
    column,
)
from watcher_preemptible.model.flavor import DELETE
from watcher_preemptible.records.history import PREEMPTED, PreemptionRow
from watcher_preemptible.records.inputs import Phase
from watcher_preemptible.records.model import ActionRecord

_REQUESTERS_NAMED = 3


def project_link(project_id: str | None, names: Names) -> Any:
    return project_id and link(names.project(project_id), "identity:projects:detail", project_id)


def plan_link(plan_id: str) -> Any:
    return link(f"plan {plan_id[:8]}", "admin:action_plans:detail", plan_id)


@dataclass(frozen=True)
class Victim:
    """An action's record, and the content of each of its cells."""

    record: ActionRecord
    names: Names
    would_be_spared: str | None = None

    @classmethod
    def among(
        cls, records: Iterable[ActionRecord], names: Names, spared: Mapping[str, str] | None = None
    ) -> list["Victim"]:
        return [cls(r, names, (spared or {}).get(r.server_id)) for r in records if r.displaces]

    @cached_property
    def row(self) -> PreemptionRow:
        return PreemptionRow.of(self.record)

    @property
    def ended_at(self) -> float:
        return self.row.at or self.record.inputs.spared_at or self.record.updated

    @property
    def is_declined(self) -> bool:
        """Whether a person has stopped it before it began. A boot can cancel its own plan."""
        record = self.record
        is_untouched = record.inputs.phase is Phase.PLANNED and not record.inputs.leased
        return is_untouched and record.state == "CANCELLED"

    def server(self) -> Any:
        name = self.row.name or self.row.server_id
        is_gone = self.row.action == DELETE and self.row.outcome == PREEMPTED
        shown = name if is_gone else link(name, "admin:instances:detail", self.row.server_id)
        return format_html('<span title="{}">{}</span>', self.row.server_id, shown)

    def project(self) -> Any:
        return project_link(self.row.project_id, self.names)

    def action(self) -> str:
        return " to ".join(filter(None, (self.row.action, self.row.destination)))

    def outcome(self) -> Any:
        inputs, outcome = self.record.inputs, self.row.outcome
        if self.is_declined:
            return "declined: its plan was cancelled before it began"
        if outcome == "under notice" and inputs.preempt_at:
            return format_html("under notice until {}", deadline(inputs.preempt_at))
        why = (outcome == "spared" and inputs.spared) or self.row.message
        return f"{outcome}: {why}" if why else outcome

    def why(self) -> Any:
        if self.would_be_spared:
            return f"would be spared: {self.would_be_spared}"
        group_id = self.record.inputs.group_id
        return lines([self.row.reason, group_id and f"Its group {group_id[:8]} goes as one."])

    def requesters(self) -> list[Any]:
        """Name the servers that it makes room for, and their owners."""
        row, said = self.row, []
        for server_id in row.request_servers[:_REQUESTERS_NAMED]:
            name, project_id = self.names.requester(server_id)
            server = link(name, "admin:instances:detail", server_id)
            owner = project_link(project_id, self.names)
            said.append(format_html("{} of {}", server, owner) if owner else server)
        if more := row.request_servers[_REQUESTERS_NAMED:]:
            said.append(f"and {counted(len(more), 'more server')}")
        return said

    def for_whom(self) -> Any:
        """Name the boots, the reservation or the pool that it makes room for, and the plan."""
        row, said = self.row, self.requesters()
        if row.audit_id and not said:
            said.append(link(self._audit(), "admin:audits:detail", row.audit_id))
        return lines([*said, row.plan_id and plan_link(row.plan_id)])

    def words(self) -> list[object]:
        row, names = self.row, self.names
        words: list[object] = [
            row.name,
            row.server_id,
            row.project_id,
            names.project(row.project_id),
        ]
        words += [row.flavor, row.host, self.action(), self.outcome(), row.reason]
        words += [row.plan_id, row.audit_id, self.record.inputs.group_id, self._audit()]
        for server_id in row.request_servers:
            name, project_id = names.known_requester(server_id)
            words += [server_id, name, project_id, names.project(project_id)]
        return words

    def _audit(self) -> str:
        if self.row.reservation:
            return f"reservation {self.row.reservation}"
        name = self.names.standing_audit(self.row.audit_id)
        return f"audit {name}" if name else "a one-shot audit"


class ProposedVictims(Table):
    server = column("Server", Victim.server)
    project = column("Project", Victim.project)
    flavor = column("Flavor", lambda victim: victim.row.flavor)
    host = column("Host", lambda victim: victim.row.host)
    action = column("Action", Victim.action)
    why = column("Why", Victim.why)
    empty = "No server is left in it."

    class Meta(TableOptions):
        name = "proposed"


class StartedVictims(ProposedVictims):
    outcome = column("Outcome", Victim.outcome)

    class Meta(TableOptions):
        name = "started"


class PastVictims(PagedTable):
    at = column("Time", lambda victim: moment(victim.ended_at))
    server = column("Server", lambda victim: lines([victim.server(), victim.row.flavor]))
    project = column("Project", Victim.project)
    host = column("Host", lambda victim: victim.row.host)
    action = column("Action", Victim.action)
    outcome = column("Outcome", Victim.outcome)
    why = column("Why", Victim.why)
    for_whom = column("For", Victim.for_whom)
    empty = "No server was preempted, moved, spared or resumed in this time."

    class Meta(PagedTableOptions):
        name = "history"

    def words_of(self, row: Victim) -> Sequence[object]:
        return row.words()
