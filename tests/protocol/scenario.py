"""One schedule of the simulation: a cloud, what people do to it, and what goes wrong."""

import itertools
import random
from dataclasses import dataclass, field, replace

from hypothesis import strategies as st

from tests.protocol import clients, scheduler, watcher  # noqa: F401 (they declare the calls)
from tests.protocol.loop import CALLS
from tests.protocol.world import ALICE, BOB, CAROL, MOVE_FATES, Timing

#: A process that is killed stays away, and another of its kind takes over.
LOSSES = (
    *(("restart", process) for process in ("applier", "engine", "scheduler-0", "scheduler-1")),
    *(("kill", "applier"), ("cut", "database")),
)
#: Those with a number apply to that server, or host, counted round. A pause lasts that long,
#: or for ever.
MOVES = (
    *(("delete", n) for n in range(6)),
    *((verb, n) for verb in ("shelve", "stop", "unmap", "break_snapshot") for n in (0, 1)),
    *(("soft_delete", 1), ("restore", 1), ("rename", 0)),
    *(("outage", service) for service in ("glance", "neutron")),
    *(("unshelve", 0), ("boot", "spot.4"), ("boot", "ondemand.4")),
    *(("cancel", 0), ("exclude", 0), ("silence", 1), ("silence", 2)),
    *(("pause", 0), ("pause", 5), ("set_audit", "SUSPENDED"), ("set_audit", "CANCELLED")),
    ("suspend_rack", 0),
    *(("power_off", 0), ("ready", 0)),
    *LOSSES,
)
RACK_POOLS = ("watches", "excludes", "shelves", "waits a day")
FAULTS = (("fail", "before"), ("fail", "after"), ("delay", 1), ("delay", 11))
#: Of every reservation, in seconds.
INTERVAL, MARGIN = 20, 20


@dataclass(frozen=True)
class Reserved:
    """A reservation. Its times are in seconds from the beginning, and it starts on a minute."""

    flavor: str = "ondemand.4"
    count: int = 1
    project: str | None = None
    start: int = 120
    seconds: int = 60
    in_rack: bool = False
    """Whether its scope is only the first host."""

    @property
    def end(self):
        return self.start + self.seconds

    def reach(self, world):
        return world.aggregates["rack-1"] if self.in_rack else list(world.generations)


@dataclass(frozen=True)
class Scenario:
    hosts: tuple
    """The flavors on each. Bob owns the first server.

    One that ends in "!" is young, and one that ends in "#" has an admin's lock, which only a fresh
    read shows. Nova's filters refuse a host that has "filtered" among them.
    """
    percentage: int = 0
    """The vCPUs that a continuous audit keeps free, if there is one."""
    boots: tuple = ()
    """Each boot's time and flavor, and its project unless that is Alice's."""
    notice: int = 0
    shutdown: int = 0
    resumes: bool = False
    timing: Timing = field(default_factory=Timing)
    moves: tuple = ()
    """Each with its time."""
    disturbances: tuple = ()
    """A call's name, which of those calls it is, and the fault or move that comes with it."""
    blind_applier: bool = False
    rack: str | None = None
    """How a pool of the first host alone differs, if there is one. See ``RACK_POOLS``."""
    order: tuple = (0,)
    move_fates: tuple = ()
    """How the moves of the first servers go wrong."""
    time_limit: int = scheduler.TIME_LIMIT
    tenants: tuple = (ALICE,)
    """They have the other servers in turn."""
    owners: tuple = ()
    """Those of the first hosts. One with ``None`` is shared."""
    reservations: tuple = ()

    @property
    def is_calm(self):
        """Whether nothing happens but boots and cycles, under one pool."""
        is_disturbed = self.moves or self.disturbances or self.blind_applier
        return not (is_disturbed or any(self.move_fates) or self.rack) and self.timing == Timing()


_HOSTS = (
    ("spot.4", "spot.4"),
    ("shelve.4", "shelve.4"),
    ("spot.2", "shelve.2", "ondemand.4"),
    ("spot.4!", "spot.2"),
    ("ondemand.8",),
    (),
)
_WORK = (
    {"percentage": 50},
    {"percentage": 25},
    {"percentage": 50, "resumes": True},
    {"boots": ((0, "ondemand.4"),)},
    {"boots": ((0, "ondemand.8"),)},
    {"boots": ((0, "ondemand.4"), (0, "ondemand.4"))},
    {"boots": ((0, "ondemand.4"), (32, "ondemand.4"))},
    {"boots": ((0, "ondemand.4"),), "percentage": 25},
    {"boots": ((0, "numa.4"),)},
    {"boots": ((0, "numa.4"), (0, "ondemand.2"))},
    {"boots": 4 * ((0, "ondemand.2"),)},
    {"boots": ((0, "ondemand.4"), (1, "ondemand.4"), (2, "ondemand.2"))},
)
# Drawn as whole values: each draw costs as much as a dozen simulated calls.
_CLOUDS = [
    (first, *rest)
    for first in _HOSTS[:3]
    for n in (1, 2)
    for rest in itertools.product(_HOSTS, repeat=n)
]
_CLOUDS += [cloud for cloud in _CLOUDS if len(cloud) == 2] * 5
_FRAGMENTED = [
    (first, *rest)
    for first in (("move.2", "ondemand.4"), ("move.4!", "move.2"), ("move.2", "spot.2", "move.4"))
    for n in (1, 2)
    for rest in itertools.product((("ondemand.4", "move.2"), ("spot.4", "shelve.2")), repeat=n)
]
_CLOUDS += _FRAGMENTED * 4
_FULL_HOSTS = (
    4 * ("spot.2",),
    ("spot.2", "spot.2", "spot.2", "ondemand.2"),
    ("spot.4", "spot.2", "spot.2"),
    *3 * [("spot.4#", "spot.2", "spot.2"), ("spot.8#",), ("filtered", "spot.4", "spot.4")],
    *3 * [("ondemand.4", "spot.2", "spot.2"), ("ondemand.8",)],
    ("filtered", "ondemand.4"),
)
_LARGE = [tuple(random.Random(seed).choices(_FULL_HOSTS, k=20)) for seed in range(100)]
_CLOUDS += _LARGE
_FATES = list(itertools.product(3 * (None,) + MOVE_FATES, repeat=2))
_TERMS = list(itertools.product((0, 0, 0, 8, 20), (0, 20), 8 * (None,) + RACK_POOLS))
_TIMINGS = [
    Timing(*values)
    for values in itertools.product(
        (1, 14), (0, 5), (1, 70), (0, 25), (0, 6), (0, 20), (True, False)
    )
]
# These matter only at the right moment, so they come up more often.
_TIMELY = 4 * (
    ("pause", 5),
    ("cancel", 0),
    ("restart", "applier"),
    ("silence", 1),
    ("silence", 2),
    *MOVES[:4],
)
_TIMINGS += 32 * [Timing(applier=6, conductor=25, closing=20)]
_TIMINGS += 16 * [Timing(slow_hosts=("host-0",))]
_MOVES = list(itertools.product((0, 1, 3, 9), MOVES + _TIMELY))
_DISTURBANCES = st.tuples(
    st.sampled_from(list(itertools.product(CALLS, (1, 2, 3, 5)))),
    st.sampled_from(FAULTS * 8 + MOVES),
)
_ORDERS = list(itertools.product(range(3), repeat=5))


def _scenario(hosts, work, terms, timing, moves, disturbances, blind, order, fates):
    return Scenario(
        hosts,
        **work,
        notice=terms[0],
        shutdown=terms[1],
        rack=terms[2],
        timing=timing,
        moves=tuple(moves),
        disturbances=tuple((*when, what) for when, what in disturbances),
        blind_applier=blind == 19,
        order=order,
        move_fates=fates,
    )


_WITH_ANY_FAULT = st.builds(
    _scenario,
    *map(st.sampled_from, (_CLOUDS, _WORK, _TERMS, _TIMINGS)),
    st.lists(st.sampled_from(_MOVES), max_size=2),
    st.lists(_DISTURBANCES, max_size=3),
    st.integers(0, 19),
    st.sampled_from(_ORDERS),
    st.sampled_from(_FATES),
)
# In these, nothing excuses a boot that fails, or a set that is not the best.
_WITH_LOSSES = st.builds(
    Scenario,
    st.sampled_from(_LARGE + _CLOUDS[:100]),
    boots=st.sampled_from([work["boots"] for work in _WORK if "boots" in work]),
    notice=st.sampled_from((0, 8, 20)),
    moves=st.lists(
        st.sampled_from(list(itertools.product((0, 1, 3, 9), LOSSES + MOVES[:4]))), max_size=2
    ).map(tuple),
    order=st.sampled_from(_ORDERS),
    time_limit=st.just(120),
)
# In these, every victim is warned, and the oldest, which go first, mostly answer.
_ANSWERS = (
    *3 * ("power_off", "ready", "shelve"),
    *("stop", "delete", "soft_delete"),
    *("unready", "start", "admin_stop", "unshelve", "restore", "break_snapshot"),
)
_CROWDED = [
    (first, second)
    for first in (*_HOSTS[:3], ("shelve.2", "spot.2", "spot.4"))
    for second in (_HOSTS[0], _HOSTS[4])
]
_TENANTS_MOVES = list(itertools.product((0, 1, 3, 9, 12), itertools.product(_ANSWERS, (0, 0, 1))))


def _with_answers(scenario, hosts, notice, answers):
    return replace(scenario, hosts=hosts, notice=notice, moves=(*scenario.moves, *answers))


_WITH_ANSWERS = st.builds(
    _with_answers,
    _WITH_ANY_FAULT,
    st.sampled_from(_CROWDED),
    st.sampled_from((8, 20, 20)),
    st.lists(st.sampled_from(_TENANTS_MOVES), min_size=1, max_size=4),
)
# In these, hosts have owners, or room is reserved, or both.
_TENANTS = list(itertools.product((ALICE, CAROL), repeat=3))
_OWNERS = [*itertools.product((None, ALICE, CAROL), repeat=2), (f"{ALICE},{BOB}",), (ALICE,), ()]
_SHARED = [cloud for cloud in _CLOUDS if len(cloud) < 4]
_SHARED += 3 * list(itertools.product((*_HOSTS[:3], *_FULL_HOSTS[:3]), repeat=3))
_ROOMS = (
    *3 * [("ondemand.4", 1)],
    *2 * [("ondemand.8", 1)],
    *(("ondemand.2", 3), ("ondemand.4", 2), ("ondemand.4", 3), ("ondemand.8", 2)),
)
_RESERVED = [
    Reserved(flavor, count, project, start, seconds, in_rack)
    for flavor, count in _ROOMS
    for project in (None, None, ALICE, CAROL)
    for start, seconds in ((120, 60), (120, 60), (120, 120), (180, 60))
    for in_rack in (False, False, False, True)
]
_FLAVORS = (*3 * ["ondemand.4"], "ondemand.8", "ondemand.2", "spot.4", "spot.2")
_ARRIVALS = list(
    itertools.product((0, 45, 61, 70, 121, 121, 130, 181), _FLAVORS, (ALICE, ALICE, CAROL))
)
_CHANGES = (*(("give", n) for n in (0, 1)), ("cancel_reservation", 0))
_LATE_MOVES = list(itertools.product((1, 41, 45, 61, 65, 81, 125), MOVES + 4 * _CHANGES))


def _at_a_university(rough, is_calm, hosts, tenants, owners, reservations, boots, moves):
    calm = Scenario(hosts, notice=rough.notice, order=rough.order, time_limit=120)
    if not reservations:  # Nothing is worth waiting for.
        boots = [(at % 3, *rest) for at, *rest in boots]
    if rough.percentage:  # The other schedules have the boots that race with its cycles.
        boots = [(max(at, 32), *rest) for at, *rest in boots]
    return replace(
        calm if is_calm else replace(rough, hosts=hosts, moves=(*rough.moves, *moves)),
        tenants=tenants,
        owners=owners,
        reservations=tuple(reservations),
        boots=tuple(boots),
    )


AT_A_UNIVERSITY = st.builds(
    _at_a_university,
    _WITH_ANY_FAULT,
    st.booleans(),
    *map(st.sampled_from, (_SHARED, _TENANTS, _OWNERS)),
    st.lists(st.sampled_from(_RESERVED), max_size=2),
    st.lists(st.sampled_from(_ARRIVALS), min_size=1, max_size=3),
    st.lists(st.sampled_from(_LATE_MOVES), max_size=2),
)
scenarios = st.one_of(_WITH_ANY_FAULT, _WITH_LOSSES, _WITH_ANSWERS, AT_A_UNIVERSITY)
