"""Tells billing and monitoring what happens to a server, by oslo notifications."""

import time

from oslo_config import cfg
from oslo_log import log
from watcher.common import rpc

from watcher_preemptible.common.times import to_text
from watcher_preemptible.plugin.database import admin_context
from watcher_preemptible.records.model import ActionRecord

LOG = log.getLogger(__name__)

_FIELDS = (
    "resource_id",
    "resource_name",
    "project_id",
    "host",
    "zone",
    "flavor",
    "resources",
    "instance_created_at",
    "cause",
    "reason",
    "request_flavor",
    "request_servers",
    "audit_id",
    "plan_id",
    "action_id",
    "preempt_at",
    "delivered",
    "done_at",
)


def notify(event_type: str, record: ActionRecord) -> None:
    inputs = record.inputs.stored()
    payload = {name: inputs.get(name) for name in _FIELDS}
    payload.update(action=record.displaces or "unshelve", at=to_text(time.time()))
    payload["notice_ended_by"] = record.notice_ended_by
    if record.is_move:
        payload["destination"] = record.inputs.destination
    try:
        rpc.get_notifier(f"infra-optim:{cfg.CONF.host}").info(admin_context(), event_type, payload)
    except Exception:  # The action record is the truth; a broker's fault must not falsify it.
        LOG.exception("Cannot send %s for server %s", event_type, payload["resource_id"])
