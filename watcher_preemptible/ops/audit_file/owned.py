"""The audits and templates that belong to the file. An audit has only its name to tell by."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote

from watcher_preemptible.clients.calls import NOT_FOUND, Json, reading
from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.records.audits import FILE_PREFIX, GOAL

DESCRIPTION = "Kept by 'openstack preemptible audit apply'. Change its file, not this template."


def entry_name(record: Json) -> str:
    """Read ``preemptible:NAME``, or ``preemptible:NAME:SUFFIX`` for a replacement under way."""
    return str(record["name"].split(":")[1])


@dataclass(frozen=True)
class Owned:
    audits: list[Json]
    templates: dict[str, Json]
    foreign_names: set[str]
    """Names with our prefix, in lower case, that something else has taken."""

    @classmethod
    def read(cls, watcher: WatcherApi, wanted: Iterable[str]) -> "Owned":
        """``wanted`` are the file's names. A one-shot audit may have taken one."""
        with reading("Watcher"):
            audits, templates = (
                [each for each in listed if each["name"].startswith(FILE_PREFIX)]
                for listed in (watcher.standing_audits(), watcher.each("audit_templates", 1000))
            )
            for name in {FILE_PREFIX + each for each in wanted} - {a["name"] for a in audits}:
                with contextlib.suppress(*NOT_FOUND):
                    found = watcher.call("GET", f"/audits/{quote(name, safe='')}")
                    audits += [found] if found["audit_type"] == "ONESHOT" else []
        own_audits = [
            audit
            for audit in audits
            # Watcher forgets the goal if it starts once without the plugin.
            if audit["audit_type"] == "CONTINUOUS" and audit.get("goal_name") in (GOAL, None)
        ]
        own_templates = [each for each in templates if each["description"] == DESCRIPTION]
        own = own_audits + own_templates
        return cls(
            own_audits,
            {entry_name(template): template for template in own_templates},
            {each["name"].lower() for each in audits + templates if each not in own},
        )

    @property
    def names(self) -> set[str]:
        return {*self.templates, *map(entry_name, self.audits)}

    def audits_named(self, name: str) -> list[Json]:
        return [audit for audit in self.audits if entry_name(audit) == name]
