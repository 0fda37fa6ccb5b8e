"""Data that a thread of its own keeps fresh, so that no request waits for a service."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from prometheus_client.core import Metric

from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.ops.exporter.families import counter, gauge

LOG = logging.getLogger(__name__)

_T = TypeVar("_T")
_RETRY_SECONDS = 60


class Source(Generic[_T]):
    """``value`` is the last good answer, or at first the seed."""

    def __init__(self, name: str, read: Callable[[], _T], seed: _T, interval: float) -> None:
        self.name = name
        self.value = seed
        self.interval = interval
        self.last_success: float | None = None
        self.outcomes = {"success": 0, "failure": 0}
        self._read = read

    def start(self) -> None:
        threading.Thread(target=self._run, name=self.name, daemon=True).start()

    def refresh(self) -> bool:
        try:
            self.value = self._read()
        except Exception as error:  # Whatever it is, this thread must live to try again.
            self.outcomes["failure"] += 1
            LOG.warning(
                "%s: not refreshed; %s: %s",
                *(self.name, self._age(), error),
                exc_info=not isinstance(error, PreemptibleError),
            )
            return False
        LOG.info("%s: refreshed; until now %s", self.name, self._age())
        self.last_success = time.time()
        self.outcomes["success"] += 1
        return True

    def _run(self) -> None:
        while True:
            time.sleep(self.interval if self.refresh() else min(self.interval, _RETRY_SECONDS))

    def _age(self) -> str:
        if self.last_success is None:
            return "there is no live data"
        return f"the data is {time.time() - self.last_success:.0f} s old"


def freshness(sources: Sequence[Source[Any]]) -> Iterator[Metric]:
    yield counter(
        "refresh",
        "Background refreshes.",
        ("source", "outcome"),
        [(each.name, *outcome) for each in sources for outcome in each.outcomes.items()],
    )
    yield gauge(
        "refresh_last_success_timestamp_seconds",
        "When the source was last read, or 0.",
        ("source",),
        [(each.name, each.last_success or 0) for each in sources],
    )
    yield gauge(
        "refresh_interval_seconds",
        "How often the source is read.",
        ("source",),
        [(each.name, each.interval) for each in sources],
    )
