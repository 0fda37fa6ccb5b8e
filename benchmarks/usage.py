"""What some work costs a whole sandbox."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

from watcher_preemptible_sandbox.control import Sandbox


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of every service, of this process, and of the commands that it has run."""


def cost_of(sandbox: Sandbox, work: Callable[[], object]) -> Cost:
    """No service may end meanwhile, since its time would go with it."""
    before, start = _cpu_seconds(sandbox), time.perf_counter()
    work()
    return Cost(time.perf_counter() - start, _cpu_seconds(sandbox) - before)


def _cpu_seconds(sandbox: Sandbox) -> float:
    pids = filter(None, (sandbox.process(name).pid for name in sandbox.status()))
    leaders = list(map(psutil.Process, pids))
    processes = [*leaders, *(child for each in leaders for child in each.children(recursive=True))]
    return sum(sum(each.cpu_times()[:2]) for each in processes) + sum(os.times()[:4])
