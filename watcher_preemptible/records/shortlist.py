"""Adds hosts to the shortlist of a boot's audit, for the rechecks that its plan has yet to make."""

from collections.abc import Mapping

from watcher_preemptible.clients.watcher import WatcherApi
from watcher_preemptible.records.audits import AuditRecord


def add_to_shortlist(watcher: WatcherApi, audit_id: str, nodes: Mapping[str, str]) -> None:
    """``nodes`` has the id of each host's own provider."""
    audit = AuditRecord.parse(watcher.call("GET", path := f"/audits/{audit_id}"))
    hosts = ",".join(sorted({*audit.preemption().request_hosts, *nodes}))
    changes = {
        "request/parameters/request_hosts": hosts,
        "request/shortlist/nodes": {**audit.shortlist["nodes"], **nodes},
    }
    patch = [{"op": "replace", "path": f"/parameters/{k}", "value": v} for k, v in changes.items()]
    watcher.call("PATCH", path, patch)
