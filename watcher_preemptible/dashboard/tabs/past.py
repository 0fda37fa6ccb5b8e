"""What has happened: to each victim, and to the boots that were refused."""

import time
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.dashboard.reading import Reading
from watcher_preemptible.dashboard.shared.markup import link, moment
from watcher_preemptible.dashboard.shared.page import Tab
from watcher_preemptible.dashboard.tables import RefusedTable
from watcher_preemptible.dashboard.victims import PastVictims, Victim, project_link
from watcher_preemptible.ledger.boot_outcomes import REFUSED
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.tenants.client import Answer, NoService
from watcher_preemptible.tenants.ledger_client import LedgerApi


class _PastTab(Reading, Tab):
    periods = {1: "The last 24 hours", 7: "The last 7 days", 30: "The last 30 days"}

    def since(self) -> float:
        return time.time() - self.days * 86400

    def boots(self) -> Answer:
        return LedgerApi(self.clients).listing("boots", since=to_text(int(self.since())))


class HistoryTab(_PastTab):
    name, slug = "History", "history"
    filter_hint = "Server, boot, project, host, plan or outcome"

    def content(self) -> Any:
        since = self.since()
        try:
            records = LedgerApi(self.clients).actions_since(since)
            self.names.learn_requesters(self.boots().items)
        except CloudUnreadable as error:
            records = self.reader.records.actions_since(since)
            if not isinstance(error, NoService):
                self.warning = f"This is what Watcher still has, since {error}"
        victims = (Victim(record, self.names) for record in records if _is_history(record))
        shown = sorted((v for v in victims if v.ended_at >= since), key=lambda v: -v.ended_at)
        return PastVictims(self.request, shown).render()


def _is_history(record: ActionRecord) -> bool:
    if record.is_resumption:
        return bool(record.done_at)
    return bool(record.displaces and (record.done_at or not record.unfinished))


class RefusedTab(_PastTab):
    name, slug = "Refused Boots", "refused"
    filter_hint = "Server, project, flavor or reason"

    def content(self) -> Any:
        boots = self.boots()
        self.as_of, self.warning = boots.as_of, boots.warning
        refused = [each for each in boots.items if each["outcome"] == REFUSED]
        refused.sort(key=_refused_at, reverse=True)
        return RefusedTable(self.request, list(map(self._row, refused))).render()

    def _row(self, boot: Json) -> Json:
        server_id, project_id = boot["server_id"], boot["project_id"]
        name, project = boot["server_name"] or server_id, self.names.project(project_id)
        flavor = f"{boot['flavor']} ({'spot' if boot['spot'] else 'on-demand'})"
        return {
            "time": moment(_refused_at(boot)),
            "server": link(name, "admin:instances:detail", server_id),
            "project": project_link(project_id, self.names),
            "flavor": flavor,
            "waited": f"{boot['waited_seconds']:.0f} s",
            "why": boot["reason"] or "Nova has recorded no reason. See the scheduler's log.",
            "words": (name, server_id, project, project_id, flavor, boot["reason"]),
        }


def _refused_at(boot: Json) -> float:
    return float(to_seconds(boot["since"]) + boot["waited_seconds"])
