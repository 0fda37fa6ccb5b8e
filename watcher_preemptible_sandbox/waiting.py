"""Wait on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

from watcher_preemptible_sandbox.errors import SandboxError

T = TypeVar("T")
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 0.5


def wait_for(
    condition: Callable[[], T | None], what: str = "a condition", timeout: float = 120
) -> T:
    """Return the first true value of ``condition()``, asking less often as time passes."""
    deadline = time.monotonic() + timeout
    pause = _FIRST_PAUSE
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        answered = time.monotonic()
        if answered >= deadline:
            raise SandboxError(f"Waited {timeout:g} s in vain for {what}")
        # A costly question takes CPU time from the very work that is waited for.
        time.sleep(min(_LONGEST_PAUSE, max(pause, 4 * (answered - asked))))
        pause = min(_LONGEST_PAUSE, 1.4 * pause)
