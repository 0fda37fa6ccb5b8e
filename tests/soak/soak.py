"""One run: churn and faults, then a calm in which the audits must finish their work."""

import contextlib
import datetime
import os
import random
import threading
import time
from collections import Counter
from concurrent import futures
from dataclasses import dataclass
from unittest import mock

from tests.soak import scenario
from tests.soak.checker import Checker
from tests.soak.faults import Faults
from tests.soak.tenants import NOTICE_KEY, REFUSALS, Tenants, condition_of, is_unsettled
from tests.soak.unguarded import sitecustomize
from watcher_preemptible.sandbox.audits import Audits
from watcher_preemptible.sandbox.cloud import HOST, TASK_STATE, Cloud

_CHECK_SECONDS = 10
_CALL_SECONDS = 30
_CALM_SECONDS = 240
_PLUGIN_HOSTS = ("watcher-decision-engine", "watcher-applier")


@dataclass(frozen=True)
class Report:
    violations: list[str]
    figures: dict[str, dict[str, int]]


def soak(sandbox, seconds, seed, without=None, say=lambda line: None):
    """Soak an empty full sandbox that has the scenario's options. Stop at the first violation."""
    with _guard_taken_out(sandbox, without) if without else contextlib.nullcontext():
        return _Soak(sandbox, seed, say).run(seconds)


@contextlib.contextmanager
def _guard_taken_out(sandbox, guard):
    path = [os.path.dirname(sitecustomize.__file__), *filter(None, [os.environ.get("PYTHONPATH")])]
    changes = {"PYTHONPATH": os.pathsep.join(path), sitecustomize.VARIABLE: guard}
    try:
        with mock.patch.dict(os.environ, changes):
            sandbox.restart(*_PLUGIN_HOSTS)
            yield
    finally:
        sandbox.kill(*_PLUGIN_HOSTS)


class _TenantsCloud(Cloud):
    """Does not wait long for a stalled service, and never needs a database, which may be down."""

    def __init__(self, settings):
        super().__init__(settings)
        for client in self.users.values():
            client.session.timeout = _CALL_SECONDS
        self._flavor_ids = {name: Cloud.flavor_id(self, name) for name in scenario.FLAVORS}

    def flavor_id(self, name):
        return self._flavor_ids[name]


class _Unsettled(Exception):
    pass


class _Soak:
    def __init__(self, sandbox, seed, say):
        self.say = say
        self.cloud = Cloud(sandbox.settings)
        self.watcher = Audits(self.cloud.admin.watcher)
        scenario.create_flavors(self.cloud)
        self.tenants = Tenants(_TenantsCloud(sandbox.settings), random.Random(f"tenants {seed}"))
        self.faults = Faults(sandbox, random.Random(f"faults {seed}"), say)
        self.checker = Checker(self.cloud, self.faults.earliest)
        self.calm = {}

    def run(self, seconds):
        began = _now()
        self.cloud.turn_knobs(**scenario.HYPERVISOR_DELAYS)
        self.audits = scenario.create_audits(self.cloud, self.watcher)
        self.tenants.move_in()
        self._churn(seconds)
        violations = self.checker.violations
        try:
            if not violations:
                self._settle()
        except _Unsettled as unsettled:
            violations.append(str(unsettled))
        self.checker.judge_all(began)
        for audit in map(self.watcher.audit, self.audits):
            if audit["state"] != "ONGOING":
                violations.append(f"audit {audit['uuid']} is {audit['state']}")
        figures = {
            "tenants": self.tenants.done,
            "faults": Counter(fault.kind for fault in self.faults.history),
            "nova": self.checker.counts,
            "actions": Counter(f"{a['action_type']} {a['state']}" for a in self._actions()),
            "calm": self.calm,
        }
        return Report(violations, {key: dict(sorted(f.items())) for key, f in figures.items()})

    def _churn(self, seconds):
        stop, deadline, since = threading.Event(), time.monotonic() + seconds, _now()
        with futures.ThreadPoolExecutor() as pool:
            running = [pool.submit(each.run, stop) for each in (self.tenants, self.faults)]
            try:
                while (left := deadline - time.monotonic()) > 0 and not self.checker.violations:
                    if futures.wait(
                        running, min(left, _CHECK_SECONDS), futures.FIRST_EXCEPTION
                    ).done:
                        break
                    with contextlib.suppress(*REFUSALS):  # What is missed is judged at the end.
                        moment = _now()
                        self.checker.judge_deleted(since)
                        since = moment
            finally:
                stop.set()
        for each in running:
            each.result()

    def _settle(self):
        self._wait("servers at rest", self._at_rest)
        self.calm["allocations that Nova leaked"] = self._drop_leaked_allocations()
        # Whatever the churn ended on, the audits now have work to do.
        self.tenants.fill(["soak.shelve-2", "soak.delete-2"])
        self._wait("full hosts", self._at_rest)
        self._wait("headroom restored", self._has_headroom)
        self._wait("no notice standing", self._has_no_notice)
        waiting = []

        def emptied():
            # Nova refuses a delete that meets a resumption, so this may take several tries.
            waiting[:] = self._empty_the_hosts()
            return True

        self._wait("empty hosts", emptied)
        self._wait(
            "shelved servers resumed", lambda: all(self.cloud.server(s)[HOST] for s in waiting)
        )
        last = {audit: self._last_plan(audit) for audit in self.audits}
        self._wait(
            "a new cycle of each audit", lambda: all(self._last_plan(a) != last[a] for a in last)
        )

    def _wait(self, what, condition):
        self.say(f"waiting for {what}")
        began = time.monotonic()
        while time.monotonic() < began + _CALM_SECONDS:
            try:
                if condition():
                    self.calm[f"seconds until {what}"] = round(time.monotonic() - began)
                    return
                busy = [
                    f"{s['id']} {condition_of(s)}" for s in self.tenants.look() if is_unsettled(s)
                ]
                last_seen = f"servers not at rest: {busy}"
            except REFUSALS as error:
                last_seen = str(error)
            time.sleep(2)
        raise _Unsettled(f"waited {_CALM_SECONDS} s in vain for {what}; {last_seen}")

    def _at_rest(self):
        servers = self.tenants.look()
        self.tenants.clear_up(patience=20)
        return not any(map(is_unsettled, servers))

    def _drop_leaked_allocations(self):
        """Do what ``nova-manage placement audit`` is for: no preemption could free these."""
        placement = self.cloud.admin.placement
        consumers = {
            consumer
            for provider in placement.get("/resource_providers")["resource_providers"]
            for consumer in placement.get(f"/resource_providers/{provider['uuid']}/allocations")[
                "allocations"
            ]
        }
        leaked = consumers - {s["id"] for s in self.tenants.look() if s[HOST] or s[TASK_STATE]}
        for consumer in leaked:
            with contextlib.suppress(*REFUSALS):
                placement.delete(f"/allocations/{consumer}")
        return len(leaked)

    def _has_headroom(self):
        return all(
            self.cloud.free(*hosts)[name] >= least for hosts, name, least in scenario.HEADROOM
        )

    def _has_no_notice(self):
        return not any(s[HOST] and NOTICE_KEY in s["metadata"] for s in self.tenants.look())

    def _empty_the_hosts(self):
        """Delete all but shelved servers, and return two of those that Watcher owes a return."""
        failed = {
            a["input_parameters"].get("resource_id")
            for a in self._actions()
            if a["state"] == "FAILED"
        }
        waiting = []
        for server in self.tenants.look():
            shelves = [deed for deed in self.checker.deeds(server) if deed.action == "shelve"]
            if server[HOST] or not shelves:
                self.tenants.scrap(server)
            elif shelves[-1].by_watcher:
                if len(waiting) < 2 and server["id"] not in failed:
                    waiting.append(server["id"])
                else:
                    self.tenants.scrap(server)
        return waiting

    def _actions(self):
        return self.watcher.api.pages("/actions/detail", "actions")

    def _last_plan(self, audit):
        query = {"audit_uuid": audit, "sort_key": "id", "sort_dir": "desc", "limit": 1}
        return [
            plan["uuid"] for plan in self.watcher.api.get("/action_plans", **query)["action_plans"]
        ]


def _now():
    return datetime.datetime.now(datetime.timezone.utc).replace(microsecond=0)
