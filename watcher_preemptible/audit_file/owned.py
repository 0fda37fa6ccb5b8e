"""The audits and templates that belong to the file. An audit has only its name to tell by."""

from dataclasses import dataclass

from watcher_preemptible.clients import Json, WatcherApi, reading
from watcher_preemptible.records.model import GOAL

PREFIX = "preemptible:"
RETIRED_PREFIX = "retired:"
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
    def read(cls, watcher: WatcherApi) -> "Owned":
        with reading("Watcher"):
            audits, templates = (
                [each for each in watcher.each(kind, 1000) if each["name"].startswith(PREFIX)]
                for kind in ("audits", "audit_templates")
            )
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
