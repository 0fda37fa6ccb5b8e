"""The soak's checker objects to each kind of wrong, which a sound plugin never gives it."""

import datetime
from types import SimpleNamespace
from unittest import mock

import testtools

from tests.soak.checker import Checker

START = datetime.datetime(2026, 1, 1)


def at(second):
    return (START + datetime.timedelta(seconds=second)).isoformat()


def violations(flavor, *deeds, resized_to=None, project="alice", host="compute-1", notice=None):
    """Judge a server that was created at second 0. A deed is its user, action and second."""
    cloud = mock.Mock(users={"bob": SimpleNamespace(project_id="bob")})
    cloud.admin.keystone.get.return_value = {"users": [{"id": "watcher"}]}
    server = {"id": "s", "tenant_id": project, "created": at(0), "description": f"soak.{flavor}"}
    server["flavor"] = {"original_name": f"soak.{resized_to or flavor}"}
    cloud.admin.nova.pages.return_value = [server]
    events = [{"event": "compute_terminate_instance", "host": host}]
    cloud.admin.nova.get.return_value = {"instanceAction": {"events": events}}
    cloud.instance_actions.return_value = [
        {"user_id": user, "action": action, "start_time": at(second), "request_id": "r"}
        for user, action, second in reversed(deeds)
    ]
    payloads = (
        [{"resource_id": "s", "at": at(notice[0]), "preempt_at": at(notice[1])}] if notice else []
    )
    cloud.notifications.return_value = [
        {"event_type": "preemptible.notice", "payload": payload} for payload in payloads
    ]
    checker = Checker(cloud, earliest=lambda moment: moment)
    checker.judge_all(START)
    return [violation.partition(": ")[2] for violation in checker.violations]


class CheckerTest(testtools.TestCase):
    def test_verdicts(self):
        delete, shelve = ("watcher", "delete", 60), ("watcher", "shelve", 60)
        resume = ("watcher", "unshelve", 70)
        no_notice = "it did not get its notice of 8 s"
        for expected, found in [
            (None, violations("delete-1", delete)),
            (None, violations("ondemand-1", ("alice", "delete", 1))),
            (None, violations("delete-2", delete, notice=(50, 58))),
            (
                None,
                violations(
                    "shelve-2", shelve, resume, ("alice", "resize", 80), resized_to="ondemand-1"
                ),
            ),
            ("it was on-demand", violations("ondemand-1", delete)),
            (
                "it was on-demand",
                violations("delete-1", ("alice", "resize", 30), delete, resized_to="ondemand-1"),
            ),
            ("its policy was shelve", violations("shelve-2", delete)),
            ("it was too young, at 14 s", violations("delete-1", ("watcher", "delete", 14))),
            (
                "it was too young, at 8 s",
                violations("shelve-2", shelve, resume, ("watcher", "shelve", 75)),
            ),
            ("its project is excluded", violations("delete-1", delete, project="bob")),
            (
                "it was on gpu-1, which is out of scope",
                violations("delete-1", delete, host="gpu-1"),
            ),
            (no_notice, violations("delete-2", delete)),
            (no_notice, violations("delete-2", delete, notice=(53, 61))),
            (no_notice, violations("delete-2", delete, notice=(58, 59))),
            ("its owner had shelved it", violations("shelve-2", ("alice", "shelve", 60), resume)),
        ]:
            self.assertEqual([expected] if expected else [], found)
