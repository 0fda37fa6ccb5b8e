"""The soak's checker objects to each kind of wrong, which a sound plugin never gives it."""

import datetime
from types import SimpleNamespace
from unittest import mock

import testtools

from tests.soak.asker import Promise
from tests.soak.checker import Checker, seconds
from tests.soak.operator import Truce
from tests.soak.vain import Meddling, judge_requests

START = datetime.datetime(2026, 1, 1)


def at(second):
    return (START + datetime.timedelta(seconds=second)).isoformat()


def instance_action(user, action, second, message=None):
    names = {"user_id": user, "action": action, "request_id": "r"}
    return {**names, "start_time": at(second), "message": message}


def violations(
    flavor,
    *deeds,
    resized_to=None,
    project="alice",
    host="compute-1",
    notice=None,
    truce=None,
    promise=None,
    answered=None,
    hanging=(),
    withdrawn=None,
    ready=(),
    inputs=(),
    whole=False,
):
    """Judge a server that was created at second 0. A deed is ``instance_action``'s arguments."""
    cloud = mock.Mock(users={"bob": SimpleNamespace(project_id="bob")})
    cloud.settings.real = False
    cloud.admin.keystone.get.return_value = {"users": [{"id": "watcher"}]}
    server = {"id": "s", "tenant_id": project, "created": at(0), "description": f"soak.{flavor}"}
    server["flavor"] = {"original_name": f"soak.{resized_to or flavor}"}
    cloud.admin.nova.pages.return_value = [server]
    events = [{"event": "compute_terminate_instance", "host": host}]
    cloud.admin.nova.get.return_value = {"instanceAction": {"events": events}}
    cloud.instance_actions.return_value = [instance_action(*deed) for deed in reversed(deeds)]
    payloads = (
        [{"resource_id": "s", "at": at(notice[0]), "preempt_at": at(notice[1])}] if notice else []
    )
    cloud.notifications.return_value = [
        {"event_type": "preemptible.notice", "payload": payload} for payload in payloads
    ]
    if withdrawn:
        payload = {"resource_id": "s", "at": at(withdrawn)}
        event = {"event_type": "preemptible.notice_withdrawn", "payload": payload}
        cloud.notifications.return_value.append(event)
    truces = (
        [Truce("paused", seconds(at(truce[0])), seconds(at(truce[1])), truce[2])] if truce else []
    )
    checker = Checker(
        cloud, lambda moment: moment, truces, {"s": [seconds(at(each)) for each in ready]}
    )
    checker.judge_all(START)
    checker.judge_truces()
    checker.judge_cancelled_moves(hanging, lambda began, ended: False)
    if promise:
        as_of, safe_until = (seconds(at(each)) for each in promise)
        received_at = seconds(at(answered)) if answered else as_of
        checker.judge_promises({"s": [Promise(as_of, safe_until, received_at, {"notice": None})]})
    checker.judge_causes([{"resource_id": "s", **each} for each in inputs])
    found = [violation.partition(": ")[2] for violation in checker.violations]
    return found if whole else [each.partition(". ")[0] for each in found]


class CheckerTest(testtools.TestCase):
    def test_only_what_a_tenant_does_under_a_notice_counts(self):
        delete, early = ("watcher", "delete", 60), {"notice": (58, 66), "promise": (59, 66)}
        self.assertEqual([], violations("delete-2", delete, ready=[59], **early))
        self.assertEqual(2, len(violations("delete-2", delete, ready=[50], **early)))

        deeds = ("alice", "shelve", 60), ("watcher", "unshelve", 90)
        self.assertEqual([], violations("shelve-1", *deeds, notice=(55, 63)))
        for none in {"notice": (50, 58), "withdrawn": 52}, {"notice": (70, 78)}:
            self.assertEqual(["its owner had shelved it"], violations("shelve-1", *deeds, **none))

    def test_a_promise_to_a_server_that_has_come_back_does_not_bind_its_earlier_shelve(self):
        deeds = ("watcher", "shelve", 60), ("watcher", "unshelve", 70)
        self.assertEqual([], violations("shelve-2", *deeds, promise=(59, 85), answered=72))
        self.assertEqual(
            ["the API had called it safe for 25 s more"],
            violations("shelve-2", *deeds, promise=(59, 85), answered=65),
            "it was given before the return",
        )
        self.assertEqual(
            ["the API had called it safe for 7 s more"],
            violations("shelve-2", *deeds, promise=(59, 67), answered=72),
            "it came late, but does not count from the return",
        )

    def test_a_broken_promise_is_told_with_its_answer_and_the_servers_deeds(self):
        deeds = ("alice", "lock", 20, "Error"), ("watcher", "shelve", 60)
        story = (
            "the API had called it safe for 5 s more. In seconds from 2026-01-01T00:01:00+00:00, "
            'its answer came at -2.0, as of -10.0, and showed {"notice": null}. '
            "Nova's deeds: -40.0 failed lock by another, +0.0 shelve by Watcher"
        )
        found = violations("shelve-2", *deeds, promise=(50, 65), answered=58, whole=True)
        self.assertEqual([story], found)

    def test_only_a_request_is_barred_from_the_owned_host(self):
        delete = ("watcher", "delete", 60)
        for_headroom, asked = ({"cause": c, "done_at": at(60)} for c in ("headroom", "request"))
        long_ago = {**asked, "done_at": at(20)}
        self.assertEqual([], violations("delete-1", delete, inputs=[asked]))
        on_it = {"host": "compute-4"}
        self.assertEqual(
            [], violations("delete-1", delete, inputs=[long_ago, for_headroom], **on_it)
        )
        self.assertEqual(
            ["it went for a guest's request, on a host that has an owner"],
            violations("delete-1", delete, inputs=[asked], **on_it),
        )

    def test_a_reservations_victim_goes_between_its_lead_and_its_end(self):
        for second, expected in (
            (93, ["it went 27 s before its reservation's start"]),
            (97, []),
            (165, []),
            (169, ["its reservation had ended"]),
        ):
            inputs = [{"cause": "request", "done_at": at(second), "reserved_at": at(120)}]
            found = violations("delete-1", ("watcher", "delete", second), inputs=inputs)
            self.assertEqual(expected, found)

    def test_verdicts(self):
        delete, shelve = ("watcher", "delete", 60), ("watcher", "shelve", 60)
        resume = ("watcher", "unshelve", 70)
        failed_delete, reboot = ("watcher", "delete", 40, "Error"), ("watcher", "reboot", 70)
        abort = ("watcher", "live_migration_cancel", 20)
        no_notice = "it did not get its notice of 8 s"
        for expected, found in [
            (None, violations("delete-1", delete)),
            (None, violations("move-1", ("watcher", "live-migration", 1))),
            ("its flavor allows no move", violations("delete-1", ("watcher", "live-migration", 1))),
            (None, violations("move-1", ("watcher", "live-migration", 1), abort, abort)),
            (
                None,
                violations("move-1", ("watcher", "live-migration", 1), abort, delete, hanging="s"),
            ),
            (
                "its move had only waited in Nova's queue",
                violations("move-1", ("watcher", "live-migration", 1), abort, delete),
            ),
            (
                "it was too young, at 13 s",
                violations(
                    "ondemand-1",
                    ("alice", "resize", 50),
                    ("alice", "confirmResize", 55),
                    delete,
                    resized_to="delete-1",
                ),
            ),
            (
                "it was too young, at 8 s",
                violations(
                    "shelve-2", shelve, ("alice", "unshelve", 70), ("watcher", "shelve", 75)
                ),
            ),
            ("the move was not ours", violations("move-1", ("admin", "live-migration", 1), abort)),
            (None, violations("ondemand-1", ("alice", "delete", 1))),
            (None, violations("delete-2", delete, notice=(50, 58))),
            (
                None,
                violations(
                    "shelve-2", shelve, resume, ("alice", "resize", 80), resized_to="ondemand-1"
                ),
            ),
            ("paused", violations("delete-1", delete, truce=(50, 70, ()))),
            (None, violations("delete-1", delete, promise=(30, 60))),
            (
                "the API had called it safe for 1 s more",
                violations("delete-1", delete, promise=(30, 61)),
            ),
            (None, violations("delete-1", delete, truce=(50, 70, ("s",)))),
            (None, violations("delete-1", delete, truce=(40, 55, ()))),
            (None, violations("delete-1", failed_delete, delete, truce=(50, 70, ()))),
            ("paused", violations("delete-1", failed_delete[:3], delete, truce=(50, 70, ()))),
            (None, violations("shelve-2", (*shelve, "Error"), reboot)),
            (
                "no failed shelve had stopped it, but it followed shelve",
                violations("shelve-2", shelve, reboot),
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


def event(name, result, second):
    return {"event": name, "result": result, "finish_time": at(second)}


SCHEDULED = event("conductor_schedule_and_build_instances", "Success", 20)
BUILT = event("compute__do_build_and_run_instance", "Success", 25)
RESIZED = event("compute_finish_resize", "Success", 25)
NO_HOST = event("conductor_schedule_and_build_instances", "Error", 30)


def fate_of_victim(*actions, launched=False, doomed=(), fault=None, abandoned=None):
    """Judge a victim of second 10, for a server of second 0 whose actions had these events."""
    records = [
        {**instance_action("alice", action, second), "request_id": str(index), "events": events}
        for index, (action, second, *events) in enumerate(actions)
    ]
    cloud = mock.Mock()
    victim = {"resource_id": "v", "action": "delete", "action_id": "a", "done_at": at(10)}
    for_headroom = {**victim, "action_id": "b", "request_servers": None}
    sent = [{**victim, "request_servers": ["s"]}, for_headroom]
    cloud.notifications.return_value = [{"payload": payload} for payload in 2 * sent]
    cloud.admin.nova.pages.return_value = [
        {"id": "s", "created": at(0), "OS-SRV-USG:launched_at": at(25) if launched else None}
    ]
    cloud.instance_actions.return_value = records[::-1]
    cloud.admin.nova.get = lambda path: {"instanceAction": records[int(path.rpartition("/")[2])]}
    meddling = Meddling(
        lambda began, ended: fault is not None and began <= seconds(at(fault)) <= ended,
        {"s": seconds(at(abandoned))} if abandoned else {},
        doomed,
    )
    found, counts = judge_requests(cloud, meddling)
    (outcome,) = counts.elements()
    return outcome, len(found)


class VictimsInVainTest(testtools.TestCase):
    def test_fates(self):
        served, in_vain = ("request served", 0), ("in vain", 1)
        abandoned, hindered = ("request abandoned", 0), ("request hindered", 0)
        built, refused = ("create", 2, SCHEDULED, BUILT), ("create", 29, NO_HOST)
        for expected, found in [
            (served, fate_of_victim(("create", 19, SCHEDULED, BUILT), launched=True)),
            (served, fate_of_victim(built, ("resize", 40, NO_HOST), launched=True)),
            (served, fate_of_victim(built, ("resize", 5, RESIZED), launched=True)),
            (in_vain, fate_of_victim(built, ("resize", 5, NO_HOST), launched=True)),
            (in_vain, fate_of_victim(refused)),
            (in_vain, fate_of_victim(("create", 19, SCHEDULED, BUILT))),
            (in_vain, fate_of_victim(refused, abandoned=40)),
            (abandoned, fate_of_victim(refused, abandoned=15)),
            (hindered, fate_of_victim(refused, fault=1)),
            (in_vain, fate_of_victim(refused, fault=35)),
            (in_vain, fate_of_victim(refused, doomed=["s"], fault=1)),
        ]:
            self.assertEqual(expected, found)
