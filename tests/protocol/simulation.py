"""Plays a scenario, lets the cloud calm down, and checks the invariants."""

import contextlib
import functools
import itertools
import logging
import random
import uuid
from collections import Counter
from unittest import mock

import hypothesis
from keystoneauth1.exceptions import ConnectFailure
from novaclient.exceptions import ClientException

from tests.protocol.checker import Checker
from tests.protocol.loop import START, Loop, current
from tests.protocol.scenario import INTERVAL, MARGIN, scenarios
from tests.protocol.scheduler import SCHEDULERS, FakeScheduler
from tests.protocol.watcher import EAGER_RESUMPTION, SETTINGS, FakeWatcher, daily_at
from tests.protocol.world import ADMIN, ALICE, BOB, CAROL, NOVA, OLD, OWNER, US, World
from watcher_preemptible.common.errors import CloudUnreadable, PreemptibleError
from watcher_preemptible.records.model import SAME_ORDER_SECONDS
from watcher_preemptible.workflow.pause import pause, unpause

_NOT_BOB = [{"exclude": [{"projects": [{"uuid": BOB}]}]}]
_CYCLES_AT = (0, 5)
_OUTAGE_SECONDS = 12
# These raise a client's own errors, and the other calls to a service CloudUnreadable.
_ORDERS = (
    "nova.order",
    "nova.set_",
    "nova.delete_",
    "nova.abort",
    "glance.image",
    "glance.hand_",
    "watcher.",
)


class DatabaseError(Exception):
    pass


class Simulation:
    def __init__(self, scenario, settings=SETTINGS):
        self.scenario = scenario
        self.loop = Loop(scenario.order)
        hosts = {f"host-{n}": flavors for n, flavors in enumerate(scenario.hosts)}
        self.world = World(self.loop, hosts, scenario.timing)
        self.servers = []
        for host, owners in zip(hosts, scenario.owners, strict=False):
            if owners:
                self.world.give_hosts(owners, host)
        tenants = itertools.cycle(scenario.tenants)
        for host, flavors in hosts.items():
            self.world.filtered.update([host] * flavors.count("filtered"))
            for flavor in (each for each in flavors if each != "filtered"):
                age = 0 if flavor.endswith("!") else OLD - len(self.servers)
                project = next(tenants) if self.servers else BOB
                self.servers.append(self.world.create(flavor.rstrip("!#"), host, project, age))
                self.servers[-1].locked_by = "admin" if flavor.endswith("#") else None
        for guest, fate in zip(self.servers, scenario.move_fates, strict=False):
            guest.move_fate = fate
        self.watcher = FakeWatcher(self.world, settings)
        self.scheduler = FakeScheduler(self.watcher, scenario.time_limit)
        self.checker = Checker(self.watcher, self.scheduler, scenario)
        self.boots = []
        terms = {"notice_seconds": scenario.notice, "shutdown_seconds": scenario.shutdown}
        parameters = {"cpu_free_percentage": scenario.percentage, **terms}
        #: It covers the whole cloud.
        self.pool = self.watcher.create_audit(parameters, continuous=True, name="cloud")
        #: The same, if its cycles have anything to do.
        self.audit = self.pool if scenario.percentage else None
        self.rack = scenario.rack and self._create_rack_pool(scenario.rack)
        self.reservations = list(itertools.starmap(self._reserve, enumerate(scenario.reservations)))
        self.stoppages = []
        self.calls = Counter()
        self._due = {(name, nth): what for name, nth, what in scenario.disturbances}
        self.loop.disturb = self._disturb

    def play(self):
        scenario, spawn = self.scenario, self.loop.spawn
        with _bugs_as(self.checker.violations), _ids_from(repr(scenario.order)):
            for at, move in scenario.moves:
                spawn(functools.partial(self._move, *move), after=at)
            for at, *asked in scenario.boots:
                spawn(functools.partial(self._boot, *asked), after=at)
            for audit, each in zip(self.reservations, scenario.reservations, strict=True):
                self.watcher.repeat(audit, until=START + each.end + 1)
                spawn(functools.partial(self.checker.judge_start, each), after=each.start)
                spawn(self.checker.remember, after=each.end)
            for at in _CYCLES_AT if self.audit else ():
                spawn(functools.partial(self.watcher.cycle, self.audit), "engine", after=at)
            self.loop.run()
            if scenario.resumes:
                self.resume()
            self._due.clear()
            self._calm_down()
        self.checker.judge_end(self.audit, self.boots)
        return self

    def cycle(self, audit):
        plans = len(self.watcher.plans)
        self.loop.spawn(functools.partial(self.watcher.cycle, audit), "engine")
        self.loop.run()
        return [plan for plan in list(self.watcher.plans.values())[plans:] if plan["actions"]]

    def resume(self, scope=()):
        """Run a resumption audit's cycle, while the pool gives up its headroom for it."""
        usual = self.pool["parameters"]
        self.watcher.update_audit(self.pool, parameters={**usual, "cpu_free_percentage": 0})
        audit = self.watcher.create_audit(EAGER_RESUMPTION, scope, continuous=True, resumes=True)
        plans = self.cycle(audit)
        self.watcher.update_audit(self.pool, parameters=usual)
        return plans

    def _create_rack_pool(self, kind):
        terms = {
            "shelves": {"preemption_mode": "shelve"},
            "waits a day": {"min_instance_age": 86400},
        }
        scope = [{"host_aggregates": [{"name": "rack-1"}]}, *_NOT_BOB * (kind == "excludes")]
        parameters = {"cpu_free_percentage": 0, **terms.get(kind, {})}
        return self.watcher.create_audit(
            parameters, [{"compute": scope}], True, name="rack", auto_trigger=kind != "watches"
        )

    def _reserve(self, number, reserved):
        return self.watcher.create_reservation(
            str(number),
            [{"compute": [{"host_aggregates": [{"name": "rack-1"}]}]}] * reserved.in_rack,
            INTERVAL,
            flavor=reserved.flavor,
            count=reserved.count,
            starts=daily_at(START + reserved.start),
            seconds=reserved.seconds,
            options={"margin_seconds": MARGIN},
            **{"project": reserved.project} if reserved.project else {},
        )

    def _pause(self, seconds):
        with contextlib.suppress(PreemptibleError, DatabaseError):
            self.stoppages.append(pause(self.watcher.reader, self.loop, "admin", ""))
            self.checker.paused(self.stoppages[-1], undisturbed=not self.scenario.disturbances)
        if seconds:
            self.loop.pause(seconds)
            with contextlib.suppress(PreemptibleError):
                unpause(self.watcher.clients)

    def _calm_down(self):
        """A plan can fail or find its victim missing, and the next must then do better."""
        if any(each.task == "shelving" for each in self.world.guests.values()):
            self.loop.sleep(SAME_ORDER_SECONDS)  # Only then is a shelve known to be frozen.
        if any(each["state"] == "ONGOING" for each in self.watcher.plans.values()):
            # Watcher has dropped it, and a cycle counts on its victims until the timeouts.
            settings = self.watcher.reader.settings
            self.loop.sleep(max(settings.shelve_timeout, settings.delete_timeout))
        for _ in range(4 if self.audit else 0):
            if not self.cycle(self.audit) or self.scenario.blind_applier:
                break
        for wait in (0, SAME_ORDER_SECONDS):
            if any(self.checker.leftovers()):  # Any audit's cycle cleans up.
                self.loop.sleep(wait)
                self.cycle(self.watcher.create_audit({"cpu_free_percentage": 0}))

    def _disturb(self, name):
        thread = current()
        if getattr(thread, "action", None):  # A test's own thread has none.
            if self.scenario.blind_applier and not name.startswith("store."):
                raise _error(name)
            if name == "store.running_actions":  # With this, each verification begins.
                self.checker.reading(thread.action["input_parameters"]["plan_id"])
        if self.watcher.is_cut_off and name.startswith(("store.", "watcher.")):
            self.checker.excuses.note_failed_call()
            raise _error(name)
        self.calls[name] += 1
        match self._due.pop((name, self.calls[name]), None):
            case ("fail", when):
                self.checker.excuses.note_failed_call()
                if when == "before":
                    raise _error(name)
                return _error(name)
            case ("delay", seconds):
                self.checker.excuses.note_delay(seconds)
                self.loop.pause(seconds)
            case (verb, which):
                self._move(verb, which)
        return None

    def _boot(self, flavor, project=ALICE):
        self.boots.append(self.scheduler.boot(flavor, project))

    def _move(self, verb, which):
        if verb == "restart":
            (self.scheduler if which in SCHEDULERS else self.watcher).restart(which)
        elif verb == "kill":
            self.watcher.restart(which, missed_after=69)
        elif verb == "cut":
            self.watcher.is_cut_off = True
            self.loop.spawn(lambda: setattr(self.watcher, "is_cut_off", False), after=15)
        elif verb == "boot":
            self._boot(which)
        elif verb == "cancel":
            for plan in list(self.watcher.plans.values()):
                self.watcher.cancel(plan)
        elif verb == "pause":
            self.loop.spawn(functools.partial(self._pause, which))
        elif verb in ("set_audit", "suspend_rack"):
            audit = self.pool if verb == "set_audit" else self.rack
            if audit and audit["state"] in ("PENDING", "ONGOING"):
                self.watcher.update_audit(
                    audit, state=which or "SUSPENDED", ended_at=self.loop.time
                )
        elif verb == "cancel_reservation":
            for audit in (each for each in self.reservations[:1] if "ended_at" not in each):
                self.watcher.update_audit(audit, state="CANCELLED", ended_at=self.loop.time)
        elif verb == "give":
            if not self.world.owners_of(host := f"host-{which}"):
                self.world.give_hosts(CAROL, host)
                self.checker.owners.given_at[host] = self.loop.time
        elif verb == "exclude":
            if self.checker.excluded_at is None:
                self.watcher.update_audit(self.pool, scope=[{"compute": _NOT_BOB}])
                self.checker.excluded_at = self.loop.time
        elif verb == "outage":
            self.world.down.add(which)
            self.loop.spawn(lambda: self.world.down.discard(which), after=_OUTAGE_SECONDS)
        elif verb == "silence":
            hosts = list(self.world.generations)
            self.world.fall_silent(hosts[which % len(hosts)])
        else:
            everyone = self.servers + self.boots
            self._tenant_move(verb, everyone[which % len(everyone)])

    def _tenant_move(self, verb, guest):
        if guest.id not in self.world.guests or not guest.mapped:
            return
        if verb == "unmap":
            # That happens as a server is created, so before anything else has.
            guest.mapped = bool(self.watcher.plans or guest.orders or not guest.host)
        elif verb == "break_snapshot":
            guest.snapshot_fails = True
        elif verb == "rename":
            self.world.change(guest, name=250 * "n")
        else:
            with contextlib.suppress(ClientException):
                self._ask_nova(verb, guest)

    def _ask_nova(self, verb, guest):
        if verb in ("ready", "unready"):
            self.world.say(guest, "true" if verb == "ready" else None)
        elif verb in ("power_off", "admin_stop"):
            self.world.order("stop", guest, NOVA if verb == "power_off" else ADMIN)
        else:
            self.world.order("force_delete" if verb == "delete" else verb, guest, OWNER)


def _error(call):
    if call.startswith("store."):
        return DatabaseError()
    return (
        ConnectFailure("no answer")
        if call.startswith(_ORDERS)
        else CloudUnreadable(f"{call} fails")
    )


@contextlib.contextmanager
def _bugs_as(violations):
    """The workflow survives any exception, and logs it. Only those that we raised are no bug."""

    class Handler(logging.Handler):
        def emit(self, record):
            if record.exc_info and not isinstance(
                error := record.exc_info[1], DatabaseError | CloudUnreadable
            ):
                violations.append(f"bug: {error!r}\n{logging.Formatter().format(record)}")

    logger = logging.getLogger("watcher_preemptible")
    before = logger.level, logger.propagate, logger.handlers
    logger.setLevel(logging.ERROR)
    logger.propagate, logger.handlers = False, [Handler()]
    try:
        yield
    finally:
        level, logger.propagate, logger.handlers = before
        logger.setLevel(level)


def _ids_from(seed):
    """Ids break ties between requests and between plans, so a replay needs the same ones."""
    chance = random.Random(seed)
    return mock.patch.object(uuid, "uuid4", lambda: uuid.UUID(int=chance.getrandbits(128)))


def explore(count, seed=0, shrink=True, settings=SETTINGS, words="", examples=(), among=scenarios):
    """Play that many scenarios. Fail on a violation with those words, or return what they did.

    The ``examples`` are played besides.
    """
    tally = Counter()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[
            hypothesis.Phase.explicit,
            hypothesis.Phase.generate,
            *[hypothesis.Phase.shrink] * shrink,
        ],
    )
    @hypothesis.given(among)
    def holds(scenario):
        simulation = Simulation(scenario, settings).play()
        tally["schedules"] += 1
        tally.update(v for g in simulation.servers for v, _at, by in g.orders if by == US)
        ends = (row.record.notice_ended_by for row in simulation.watcher.actions.values())
        tally.update(f"ended by {each}" for each in ends if each)
        tally.update(simulation.checker.counts)
        found = [each for each in simulation.checker.violations if words in each]
        assert not found, found

    for each in examples:
        holds = hypothesis.example(each)(holds)
    holds()
    return tally
