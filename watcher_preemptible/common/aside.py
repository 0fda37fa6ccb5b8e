"""Keeps a long computation from holding up a service's other threads."""

import sys
from collections.abc import Callable
from typing import TypeVar, cast

_Result = TypeVar("_Result")


def computed_aside(work: Callable[[], _Result]) -> _Result:
    """Under eventlet, threads take turns only at I/O, so use a real one. It must do no I/O."""
    patcher = sys.modules.get("eventlet.patcher")
    if not (patcher and patcher.is_monkey_patched("thread")):
        return work()
    from eventlet import tpool

    return cast(_Result, tpool.execute(work))
