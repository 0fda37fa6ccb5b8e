"""Clears up after a preemption: the notice that the guest sees, and a shelve's snapshot."""

import json
import time
from collections.abc import Mapping
from typing import Any

from oslo_log import log

from watcher_preemptible.clients import API_ERRORS, Clients, describe
from watcher_preemptible.engine.errors import CloudUnreadable
from watcher_preemptible.engine.flavor import SHELVE
from watcher_preemptible.notice import withdraw_notice
from watcher_preemptible.readers.servers import TASK_STATE
from watcher_preemptible.records.model import ActionRecord
from watcher_preemptible.runtime import connection, database, notifications

LOG = log.getLogger(__name__)

# Nova refuses to change metadata while a server is busy or shelved, so keep trying this long.
_PATIENCE = 24 * 3600
_UPLOAD_TASKS = ("shelving", "shelving_image_pending_upload", "shelving_image_uploading")


def tidy_after_dead_plans() -> None:
    """Do what actions could not, because their applier died or Nova refused."""
    untidy = list(filter(_is_untidy, database.actions_without_success(time.time() - _PATIENCE)))
    claims = connection.reader().activity().claims() if untidy else []
    alive = {claim.id for claim in claims}
    noticed_again = {claim.server_id for claim in claims if claim.preempt_at}
    for record in untidy:
        if record.id not in alive and record.server_id not in noticed_again:
            tidy(record)


def tidy(record: ActionRecord) -> None:
    """Clear up after an action that did not succeed. A failure is left for the next cycle."""
    if not _is_untidy(record):
        return
    clients = connection.reader().clients
    try:
        if record.action == SHELVE and record.done_at:
            if not hand_snapshot_over(clients, record.inputs):
                return
        elif record.preempt_at:
            withdraw_notice(clients, record.server_id)
    except (*API_ERRORS, CloudUnreadable) as error:
        LOG.warning("Cannot yet tidy up after server %s: %s", record.server_id, describe(error))
        return
    database.note(record.id, tidied=True)
    if record.preempt_at and not record.done_at:
        notifications.notify(notifications.WITHDRAWN, record.action, record.inputs)


def hand_snapshot_over(clients: Clients, inputs: Mapping[str, Any]) -> bool:
    """Give our snapshot of a shelved server to its project, or its owner could never delete it.

    Return False while Nova may be writing it: Glance saves whole records, so one of two changes
    at once would be lost, and the snapshot with it.
    """
    server = clients.server(inputs["resource_id"])
    if server and (server["status"] == "UNKNOWN" or server.get(TASK_STATE) in _UPLOAD_TASKS):
        return False
    query = {"instance_uuid": inputs["resource_id"], "owner": clients.session.get_project_id()}
    for image in clients.glance.get("/images", params=query, raise_exc=True).json()["images"]:
        if image["name"].endswith("-shelved") and image["owner"] != inputs["project_id"]:
            clients.glance.patch(
                f"/images/{image['id']}",
                data=json.dumps(
                    [{"op": "replace", "path": "/owner", "value": inputs["project_id"]}]
                ),
                headers={"Content-Type": "application/openstack-images-v2.1-json-patch"},
                raise_exc=True,
            )
    return True


def _is_untidy(record: ActionRecord) -> bool:
    left_something = record.preempt_at or (record.action == SHELVE and record.done_at)
    return bool(record.action and left_something and "tidied" not in record.inputs)
