"""Tells billing and monitoring what happens to a server, by oslo notifications."""

import time
from collections.abc import Mapping
from typing import Any

from oslo_config import cfg
from oslo_log import log
from watcher.common import rpc

from watcher_preemptible.engine.times import to_text
from watcher_preemptible.runtime.database import admin_context

LOG = log.getLogger(__name__)

NOTICE = "preemptible.notice"
WITHDRAWN = "preemptible.notice_withdrawn"
PREEMPTED = "preemptible.preempted"
RESUMED = "preemptible.resumed"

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
    "done_at",
)


def notify(event_type: str, action: str | None, inputs: Mapping[str, Any]) -> None:
    payload = {
        "action": action,
        "at": to_text(time.time()),
        **{name: inputs.get(name) for name in _FIELDS},
    }
    try:
        rpc.get_notifier(f"infra-optim:{cfg.CONF.host}").info(admin_context(), event_type, payload)
    except Exception:  # The action record is the truth; a broker's fault must not falsify it.
        LOG.exception("Cannot send %s for server %s", event_type, payload["resource_id"])
