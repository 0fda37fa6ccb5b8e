"""One schedule of the simulation: a cloud, what people do to it, and what goes wrong."""

import itertools
import random
from dataclasses import dataclass, field, replace

from hypothesis import strategies as st

from tests.protocol import clients, scheduler, watcher  # noqa: F401 (they declare the calls)
from tests.protocol.loop import CALLS
from tests.protocol.world import MOVE_FATES, Timing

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
    """Each on-demand boot's time and flavor."""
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
scenarios = st.one_of(_WITH_ANY_FAULT, _WITH_LOSSES, _WITH_ANSWERS)
