"""Works out what must change for Watcher to match the file. Nothing here changes anything."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from watcher_preemptible.clients.calls import Json
from watcher_preemptible.ops.audit_file.entries import Entry
from watcher_preemptible.ops.audit_file.owned import Owned
from watcher_preemptible.records.audits import FILE_PREFIX, PREEMPTION_STRATEGY
from watcher_preemptible.tenants.fleet.stored_names import as_number

RUNNING = ("PENDING", "ONGOING")
_SUSPENDED = "SUSPENDED"


@dataclass(frozen=True)
class Change:
    """What one name needs. ``entry`` is ``None`` if the name has left the file."""

    name: str
    summary: str
    entry: Entry | None
    scope: list[Json]
    kept: Json | None
    """The audit that goes on. Without one, the entry needs a new audit."""
    retired: Sequence[Json]
    template: Json | None
    template_fits: bool

    @property
    def changes_its_audit(self) -> bool:
        """Whether it has an entry, which is not yet as the file has it."""
        if not self.entry:
            return False
        return not self.kept or self.kept["parameters"] != self.entry.parameters

    @property
    def changes_a_pool(self) -> bool:
        is_pool = self.entry is not None and self.entry.strategy == PREEMPTION_STRATEGY
        return is_pool and self.changes_its_audit


def changes_for(entries: Sequence[tuple[Entry, list[Json]]], owned: Owned) -> list[Change]:
    """Take entries with their scopes. Removals come last, so that a renaming leaves no gap."""
    unlisted = owned.names - {entry.name for entry, _scope in entries}
    for entry, _scope in entries:
        # Taken for a new audit, it would replace the old one, and so release a suspension.
        if entry.name not in owned.names and (stored := as_number(entry.name)) in unlisted:
            raise entry.mistake(
                f"was applied as {stored}; write 'name: {stored}' to keep it", "name"
            )
    changes = [_change(entry, scope, owned) for entry, scope in entries]
    for name in sorted(unlisted):
        audits, template = owned.audits_named(name), owned.templates.get(name)
        summary = "retire: it is not in the file"
        changes.append(Change(name, summary, None, [], None, audits, template, False))
    return changes


def _change(entry: Entry, scope: list[Json], owned: Owned) -> Change:
    full_name = FILE_PREFIX + entry.name
    if full_name.lower() in owned.foreign_names:
        raise entry.mistake(
            f"an audit or template that 'audit apply' did not create is already named {full_name}",
            "name",
        )
    if other := [n for n in owned.names if n != entry.name and n.lower() == entry.name.lower()]:
        raise entry.mistake(f"differs only in case from the applied {other[0]}", "name")
    audits, template = owned.audits_named(entry.name), owned.templates.get(entry.name)
    kept = next((audit for audit in audits if not _misfits(entry, scope, audit)), None)
    retired = [audit for audit in audits if audit is not kept]
    fits = bool(
        template and (template["strategy_name"], template["scope"] or []) == (entry.strategy, scope)
    )
    if kept:
        details = _differences(kept["parameters"], entry.parameters)
        if retired or kept["name"] != full_name:
            details.append("finish its replacement")
        if not fits:
            details.append("restore its template")
        summary = f"update: {', '.join(details)}" if details else "unchanged"
        if kept["state"] == _SUSPENDED:
            summary += " (it stays suspended)"
    elif any(audit["state"] == _SUSPENDED for audit in audits):
        # Somebody pulled the brake, and a new audit would release it.
        raise entry.mistake(f"{full_name} is suspended; resume or delete it before this change")
    elif audits:
        details = _misfits(entry, scope, audits[0])
        details += _differences(audits[0]["parameters"], entry.parameters)
        summary = f"replace: {', '.join(details)}"
    else:
        summary = f"create: {entry.strategy}, mode {_mode(entry.acts)}, every {entry.interval} s"
    return Change(entry.name, summary, entry, scope, kept, retired, template, fits)


def _misfits(entry: Entry, scope: list[Json], audit: Json) -> list[str]:
    """Return the differences that need a new audit: a running one rereads only its parameters."""
    has = {
        "strategy": audit["strategy_name"],
        "mode": _mode(audit["auto_trigger"]),
        "interval": audit["interval"],
        "force": audit["force"],
        "end_time": audit["end_time"],
        "scope": _scope_text(audit["scope"] or []),
    }
    wanted = {
        "strategy": entry.strategy,
        "mode": _mode(entry.acts),
        "interval": str(entry.interval),
        "force": True,
        "scope": _scope_text(scope),
    }
    ended = [] if audit["state"] in (*RUNNING, _SUSPENDED) else [f"it is {audit['state']}"]
    return ended + _differences(has, wanted)


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        f"{key} {_text(old.get(key))} -> {_text(new.get(key))}"
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key)
    ]


def _text(value: Any) -> str:
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


def _mode(acts: bool) -> str:
    return "act" if acts else "watch"


def _scope_text(scope: list[Json]) -> str:
    return json.dumps(scope, sort_keys=True) if scope else "the whole cloud"
