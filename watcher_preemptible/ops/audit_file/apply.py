"""Carries a change out, in an order that leaves an audit running wherever it breaks off."""

import uuid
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


def apply(watcher: WatcherApi, change: Change) -> None:
    try:
        _apply(watcher, change)
    except API_ERRORS as error:
        raise PreemptibleError(
            f"{change.name}: Watcher did not take the change: {describe(error)}"
        ) from error


def _apply(watcher: WatcherApi, change: Change) -> None:
    entry, template, audit = change.entry, change.template, change.kept
    if template and not change.template_fits:
        # An audit has its own copy of the scope, and Watcher checks no update of a template.
        watcher.call("DELETE", f"/audit_templates/{template['uuid']}")
        template = None
    if entry:
        template = template or _create_template(watcher, entry, change.scope)
        audit = audit or _create_audit(watcher, entry, template, beside_old=bool(change.retired))
    for old in change.retired:
        _retire(watcher, change.name, old)
    if entry and audit:
        wanted = {"name": FILE_PREFIX + entry.name, "parameters": entry.parameters}
        _patch(watcher, "audits", audit, **{k: v for k, v in wanted.items() if audit[k] != v})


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
    if patch := [{"op": "replace", "path": f"/{k}", "value": v} for k, v in fields.items()]:
        watcher.call("PATCH", f"/{kind}/{record['uuid']}", patch)
