"""Wait on a condition."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

from watcher_preemptible_sandbox.errors import SandboxError

T = TypeVar("T")


def wait_for(
    condition: Callable[[], T | None], what: str = "a condition", timeout: float = 120
) -> T:
    """Return the first true value of ``condition()``, asking less often as time passes."""
    poll = tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda value: not value),
        wait=tenacity.wait_exponential(multiplier=0.05, exp_base=1.4, max=0.5),
        stop=tenacity.stop_after_delay(timeout),
        retry_error_callback=lambda _: None,
    )
    if value := poll(condition):
        return value
    raise SandboxError(f"Waited {timeout:g} s in vain for {what}")
