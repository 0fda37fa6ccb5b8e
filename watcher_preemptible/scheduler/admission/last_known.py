"""What admission reads from another service now and then."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from oslo_log import log

from watcher_preemptible.common.errors import CloudUnreadable

LOG = log.getLogger(__name__)

_Value = TypeVar("_Value")

FRESH_SECONDS = 5
"""A read may take as long again, so a change takes hold within ten seconds."""


class LastKnown(Generic[_Value]):
    """Keeps its value while the service cannot be read."""

    def __init__(self, name: str, read: Callable[[], _Value], at_first: _Value) -> None:
        self._name, self._read, self._value = name, read, at_first
        self._read_at = -math.inf
        self._lock = threading.Lock()

    def get(self, max_age: float = FRESH_SECONDS) -> _Value:
        """Return the value, after reading it again if the last try is older than that."""
        asked_at = time.monotonic()
        with self._lock:  # Boots that come together share a read.
            if self._read_at < asked_at - max_age:
                try:
                    self._value = self._read()
                except CloudUnreadable as error:
                    LOG.warning("Keeping the %s that were last known: %s", self._name, error)
                self._read_at = time.monotonic()
            return self._value
