"""Carries changes out, in an order that loses no protection wherever it breaks off."""

import contextlib
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from watcher_preemptible.clients.calls import API_ERRORS, Json, describe
from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.ops.audit_file.changes import RUNNING, Change
from watcher_preemptible.ops.audit_file.entries import Entry
from watcher_preemptible.ops.audit_file.owned import DESCRIPTION
from watcher_preemptible.records.audits import FILE_PREFIX, GOAL, RETIRED_PREFIX

# Each cycle cancels the plan before it, so only the newest can await approval.
_NEWEST_PLANS = 2


def apply(watcher: WatcherApi, changes: Sequence[Change], overlapping: Collection[str]) -> None:
    """Make the changes. ``overlapping`` names the pools that change, and share hosts."""
    # A reservation preempts on the pools' terms, so it starts only once they are all in place.
    reserving = [change for change in changes if change.entry and change.entry.is_reservation]
    for batch in [change for change in changes if change not in reserving], reserving:
        _apply(watcher, batch, overlapping)


def _apply(watcher: WatcherApi, changes: Sequence[Change], overlapping: Collection[str]) -> None:
    templates, audits = {}, {}
    retiring = {change.name: list(change.retired) for change in changes}

    # 1. Of two pools that change together, one could act before the other's terms are in place.
    # So each first gets a stand-in, which has the new terms and only watches.
    for change in changes:
        with _naming(change):
            templates[change.name] = template = _template(watcher, change)
            if change.entry and template and change.name in overlapping:
                watching = replace(change.entry, acts=False)
                retiring[change.name].append(_create_audit(watcher, watching, template, True))

    # 2. Start the new audits, and give the others their new parameters.
    for change in changes:
        if (entry := change.entry) and (template := templates[change.name]):
            with _naming(change):
                beside_old = bool(change.retired)
                audit = change.kept or _create_audit(watcher, entry, template, beside_old)
                audits[change.name] = audit
                _patch(watcher, "audits", audit, parameters=entry.parameters)

    # 3. Only then take protection away.
    for change in changes:
        with _naming(change):
            for old in retiring[change.name]:
                _retire(watcher, change.name, old)
            if change.entry:
                _patch(watcher, "audits", audits[change.name], name=FILE_PREFIX + change.name)


@contextlib.contextmanager
def _naming(change: Change) -> Iterator[None]:
    try:
        yield
    except API_ERRORS as error:
        raise PreemptibleError(
            f"{change.name}: Watcher did not take the change: {describe(error)}"
        ) from error


def _template(watcher: WatcherApi, change: Change) -> Json | None:
    """Return the entry's template, made anew if need be. Without an entry, delete it."""
    if change.template_fits:
        return change.template
    if change.template:
        # An audit has its own copy of the scope, and Watcher checks no update of a template.
        watcher.call("DELETE", f"/audit_templates/{change.template['uuid']}")
    return _create_template(watcher, change.entry, change.scope) if change.entry else None


def _create_template(watcher: WatcherApi, entry: Entry, scope: list[Json]) -> Json:
    body = {
        "name": FILE_PREFIX + entry.name,
        "description": DESCRIPTION,
        "goal": GOAL,
        "strategy": entry.strategy,
        "scope": scope,
    }
    return watcher.call("POST", "/audit_templates", body)


def _create_audit(watcher: WatcherApi, entry: Entry, template: Json, beside_old: bool) -> Json:
    body = {
        "name": FILE_PREFIX + entry.name + (f":{uuid.uuid4().hex[:8]}" if beside_old else ""),
        "audit_template_uuid": template["uuid"],
        "audit_type": "CONTINUOUS",
        "interval": str(entry.interval),
        "parameters": entry.parameters,
        "auto_trigger": entry.acts,
        "force": True,
    }
    return watcher.call("POST", "/audits", body)


def _retire(watcher: WatcherApi, name: str, audit: Json) -> None:
    """Cancel it and free its name. Archiving would let a purge take its action records."""
    if audit["state"] in RUNNING:
        _patch(watcher, "audits", audit, state="CANCELLED")
    query = {"audit_uuid": audit["uuid"], "sort_key": "id", "sort_dir": "desc"}
    for plan in islice(watcher.each("action_plans", _NEWEST_PLANS, **query), _NEWEST_PLANS):
        if plan["state"] == "RECOMMENDED":
            _patch(watcher, "action_plans", plan, state="CANCELLED")
    _patch(watcher, "audits", audit, name=f"{RETIRED_PREFIX}{name}:{audit['uuid'][:8]}")


def _patch(watcher: WatcherApi, kind: str, record: Json, **fields: Any) -> None:
    """Set those of the fields that differ."""
    changed = {key: value for key, value in fields.items() if record[key] != value}
    if patch := [{"op": "replace", "path": f"/{k}", "value": v} for k, v in changed.items()]:
        watcher.call("PATCH", f"/{kind}/{record['uuid']}", patch)
