"""Wait on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

from watcher_preemptible.sandbox.errors import SandboxError

T = TypeVar("T")


def wait_for(
    condition: Callable[[], T | None], what: str = "a condition", timeout: float = 120
) -> T:
    """Return the first true value of ``condition()``, asking less often as time passes."""
    deadline = time.monotonic() + timeout
    pause = 0.05
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"Waited {timeout:g} s in vain for {what}")
        time.sleep(pause)
        pause = min(pause * 1.4, 0.5)
    return value
