"""One run: churn and faults, a calm in which the audits must finish their work, then drains."""

import contextlib
import datetime
import math
import os
import random
import threading
import time
from collections import Counter
from concurrent import futures
from dataclasses import dataclass
from unittest import mock

import tenacity

from tests.soak import scenario
from tests.soak.asker import Asker
from tests.soak.checker import Checker
from tests.soak.faults import Faults
from tests.soak.moves import Maintenance, count_moves
from tests.soak.operator import Operator
from tests.soak.requester import Requester
from tests.soak.tenants import NOTICE_KEY, REFUSALS, Tenants, condition_of, is_unsettled
from tests.soak.unguarded import sitecustomize
from tests.soak.vain import Meddling, judge_requests
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible_sandbox.audits import Audits
from watcher_preemptible_sandbox.driver import HOST, TASK_STATE, SandboxDriver

_CHECK_SECONDS = 10
_CALL_SECONDS = 30
_CALM_SECONDS = 240
_POLL_SECONDS = 2
# After the churn, one move has to finish for each this many of its seconds.
_SECONDS_PER_MOVE = 15
_SECONDS_INTO_A_DRAIN = (3, 15)
_PLUGIN_HOSTS = ("watcher-decision-engine", "watcher-applier")


@dataclass(frozen=True)
class Report:
    violations: list[str]
    figures: dict[str, dict[str, int]]


def soak(sandbox, seconds, seed, without=None, say=lambda line: None):
    """Soak an empty sandbox that has the scenario's options. Stop at the first violation."""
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


class _TenantsCloud(SandboxDriver):
    """Does not wait long for a stalled service, and never needs a database, which may be down."""

    def __init__(self, settings):
        super().__init__(settings)
        for client in self.users.values():
            client.session.timeout = _CALL_SECONDS
        self._flavor_ids = {name: SandboxDriver.flavor_id(self, name) for name in scenario.FLAVORS}

    def flavor_id(self, name):
        return self._flavor_ids[name]


class _Unsettled(Exception):
    pass


class _Soak:
    def __init__(self, sandbox, seed, say):
        self.say = say
        self.cloud = SandboxDriver(sandbox.settings)
        self.watcher = Audits(self.cloud.admin.watcher)
        scenario.create_flavors(self.cloud)
        impatient = _TenantsCloud(sandbox.settings)
        network = scenario.create_network(self.cloud) if sandbox.settings.real else None
        self.tenants = Tenants(impatient, random.Random(f"tenants {seed}"), network)
        draws = random.Random(f"requester {seed}")
        self.requester = Requester(impatient, draws, network, say) if network else None
        self.faults = Faults(
            sandbox, random.Random(f"faults {seed}"), say, self.tenants.hosts_moved_from
        )
        draws = random.Random(f"operator {seed}")
        self.operator = Operator(sandbox.settings, self.watcher, draws, say)
        self.maintenance = Maintenance(self.cloud, self.tenants, random.Random(f"moves {seed}"))
        truces, said_ready = self.operator.truces, self.tenants.said_ready
        self.checker = Checker(self.cloud, self.faults.earliest, truces, said_ready)
        self.asker = Asker(impatient.users["alice"].preemptible)
        self.calm = {}

    def run(self, seconds):
        began = self._judged_at = _now()
        self.cloud.set_faults(**scenario.HYPERVISOR_DELAYS)
        self.audits = scenario.create_audits(self.cloud, self.watcher)
        self.cloud.give_hosts(scenario.OWNER, scenario.owned_host(self.cloud.settings))
        self.reservation = scenario.create_reservation(self.cloud, self.watcher)
        self.operator.pools = self.audits[:2]
        violations, stop = self.checker.violations, threading.Event()
        with futures.ThreadPoolExecutor() as pool:
            asking = pool.submit(self.asker.run, stop)
            try:
                self.tenants.move_in()
                self._churn(seconds)
                if not violations:
                    self._settle()
                    self._maintain(math.ceil(seconds / _SECONDS_PER_MOVE))
            except _Unsettled as unsettled:
                violations += unsettled.args
            finally:
                stop.set()
        asking.result()
        self.checker.judge_all(began)
        self.checker.judge_truces()
        self.checker.judge_cancelled_moves(self.tenants.hanging, self.faults.hindered)
        self.checker.judge_promises(self.asker.promises)
        self.checker.judge_causes([each["input_parameters"] for each in self._actions()])
        for audit in map(self.watcher.audit, self.audits):
            if audit["state"] != "ONGOING" and not violations:
                violations.append(f"audit {audit['uuid']} is {audit['state']}")
        moves = count_moves(self._actions(), self.tenants.grouped)
        figures = {
            "tenants": self.tenants.done,
            "operator": self.operator.done,
            "faults": Counter(fault.kind for fault in self.faults.history),
            "moves": {**moves, "hosts killed meanwhile": self.faults.during_moves},
            "nova": self.checker.counts,
            "actions": Counter(f"{a['action_type']} {a['state']}" for a in self._actions()),
            "calm": self.calm,
        }
        if self.requester:
            in_vain, victims = judge_requests(self.cloud, self._meddling())
            violations += in_vain
            figures |= {"requests": self.requester.done, "victims of requests": victims}
        return Report(violations, {key: dict(sorted(f.items())) for key, f in figures.items()})

    def _meddling(self):
        return Meddling(
            lambda *times: self.faults.hindered(*times) or self.operator.hindered(*times),
            self.tenants.abandoned_at | self.requester.abandoned_at,
            self.requester.doomed,
        )

    def _churn(self, seconds):
        stop, deadline = threading.Event(), time.monotonic() + seconds
        with futures.ThreadPoolExecutor() as pool:
            actors = filter(None, (self.tenants, self.faults, self.operator, self.requester))
            running = [pool.submit(each.run, stop) for each in actors]
            try:
                while (left := deadline - time.monotonic()) > 0 and not self.checker.violations:
                    if futures.wait(
                        running, min(left, _CHECK_SECONDS), futures.FIRST_EXCEPTION
                    ).done:
                        break
                    self._judge_so_far()
            finally:
                stop.set()
        for each in running:
            each.result()

    def _judge_so_far(self):
        with contextlib.suppress(*REFUSALS):  # What is missed is judged at the end.
            moment = _now()
            self.checker.judge_deleted(self._judged_at)
            self._judged_at = moment

    def _settle(self):
        self._wait("the operator to let go", self.operator.let_go)
        self._wait("servers at rest", self._at_rest)
        self.calm["allocations that Nova leaked"] = self._drop_leaked_allocations()
        # Whatever the churn ended on, the audits now have work to do.
        self._fill_the_hosts()
        self._wait("headroom taken", self._take_headroom)
        self._wait("the pools to act again", self.operator.let_go)
        self._wait("headroom restored", self._has_headroom)
        self._wait("the reserved room", self._has_reserved_room)
        self._end_the_reservation()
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
        self._last_round()
        last = {audit: self._last_plan(audit) for audit in self.audits}
        self._wait(
            "a new cycle of each audit", lambda: all(self._last_plan(a) != last[a] for a in last)
        )

    def _fill_the_hosts(self):
        # Our scheduler lets no spot server into the headroom of a pool that acts.
        self.operator.suspend_pools()
        self.tenants.fill(["soak.shelve-2", "soak.delete-2"])

    def _take_headroom(self):
        """Return whether it is gone, and otherwise try again."""
        if not self._at_rest():
            return False
        if left := self._has_headroom():
            # Race: a cycle that is just starting sets a suspended pool going again.
            self._fill_the_hosts()
        return not left

    def _end_the_reservation(self):
        """The closing rounds leave the audits no choice, and the drains no room to spare."""
        if (state := self.watcher.audit(self.reservation)["state"]) != "ONGOING":
            raise _Unsettled(f"the reservation's audit is {state}")
        # A cycle that is just starting would undo a change of its state.
        self.watcher.update_audit(self.reservation, name="retired:soak")

    def _last_round(self):
        """Leave the audits no choice: so far, chance has decided which deeds were called for."""
        self._wait("no server left", self.tenants.move_out)
        self.calm["allocations that Nova leaked"] += self._drop_leaked_allocations()
        spot = self.tenants.boot_on_each(scenario.LAST_ROUND_HOSTS, scenario.LAST_ROUND_SPOT)
        self._wait("spot servers at rest", self._at_rest)
        paying = self.tenants.boot_on_each(scenario.LAST_ROUND_HOSTS, scenario.LAST_ROUND_ON_DEMAND)

        def did(*actions):
            deeds = [deed for each in spot for deed in self.checker.deeds({"id": each})]
            return {deed.action for deed in deeds if deed.by_watcher}.issuperset(actions)

        self._wait("a delete and a shelve", lambda: did("delete", "shelve"))
        for server in self.tenants.look():
            if server["id"] in paying:
                self.tenants.scrap(server)
        self._wait("a resumption", lambda: did("unshelve"))

    def _maintain(self, moves):
        """Drain hosts until that many moves have finished. Every other round has a fault."""
        for number in range(moves):
            self._wait("no server left", self.tenants.move_out)
            self.calm["allocations that Nova leaked"] += self._drop_leaked_allocations()
            self.maintenance.move_in()
            self._wait("movable servers at rest", self._at_rest)
            with futures.ThreadPoolExecutor() as pool:
                draining = pool.submit(self.maintenance.drain)
                if number % 2:
                    time.sleep(self.faults.random.uniform(*_SECONDS_INTO_A_DRAIN))
                    self.tenants.look()
                    self.faults.strike()
            if (moves := moves - draining.result()) <= 0:
                self._wait("no server left", self.tenants.move_out)
                return
        if moves > 0:
            raise _Unsettled(f"the drains have left {moves} of their moves undone")

    def _wait(self, what, condition):
        self.say(f"waiting for {what}")
        began = time.monotonic()
        poll = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda met: not met)
            | tenacity.retry_if_exception_type((*REFUSALS, PreemptibleError)),
            wait=tenacity.wait_fixed(_POLL_SECONDS),
            stop=tenacity.stop_after_delay(_CALM_SECONDS),
            after=self._stop_at_a_violation,
        )
        try:
            poll(condition)
        except tenacity.RetryError as error:
            why = error.last_attempt.exception() or self._describe_unsettled()
            raise _Unsettled(f"waited {_CALM_SECONDS} s in vain for {what}; {why}") from None
        self.calm[f"seconds until {what}"] = round(time.monotonic() - began)

    def _stop_at_a_violation(self, _attempt):
        self._judge_so_far()
        if self.checker.violations:
            raise _Unsettled

    def _describe_unsettled(self):
        try:
            servers = self.tenants.look()
            audits = list(map(self._describe_audit, [*self.audits, self.reservation]))
        except REFUSALS as error:
            return str(error)
        busy = [f"{s['id']} {condition_of(s)}" for s in servers if is_unsettled(s)]
        return f"servers not at rest: {busy}; audits: {audits}"

    def _describe_audit(self, audit_id):
        audit = self.watcher.audit(audit_id)
        plans = map(self.watcher.plan, self._last_plan(audit_id))
        said = [f"{plan['created_at']} {plan['state']} {plan['status_message']}" for plan in plans]
        return f"{audit['state']} ({audit['status_message']}), last plan: {said}"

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
        targets = scenario.headroom(self.cloud.settings)
        return all(self.cloud.free(*hosts)[name] >= least for hosts, name, least in targets)

    def _has_reserved_room(self):
        settings, size = self.cloud.settings, scenario.FLAVORS[scenario.REQUEST_FLAVOR].vcpus
        shared = set(scenario.hosts_in_scope(settings)) - {scenario.owned_host(settings)}
        places = sum(self.cloud.free(host)["VCPU"] // size for host in shared)
        return places >= scenario.RESERVED_COUNT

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
