"""Schedules of the protocol's simulation, with a process on each of two cores."""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from benchmarks.figures import Figure
from tests.protocol.simulation import explore

_SEEDS = (1, 2)
_SCHEDULES_EACH = 5000


def measure(options: argparse.Namespace) -> Iterator[Figure]:
    start = time.monotonic()
    with ProcessPoolExecutor(len(_SEEDS)) as pool:
        tally = sum(pool.map(explore, [_SCHEDULES_EACH] * len(_SEEDS), _SEEDS), Counter())
    minutes = (time.monotonic() - start) / 60
    detail = ", ".join(f"{count} {what}" for what, count in tally.most_common())
    yield Figure("schedules a minute", tally["schedules"] / minutes, at_least=10_000, detail=detail)
