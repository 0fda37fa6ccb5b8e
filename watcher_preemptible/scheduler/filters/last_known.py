"""What a filter reads from another service now and then."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from cachetools import TTLCache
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
        self._fresh = TTLCache[None, bool](1, FRESH_SECONDS)
        self._lock = threading.Lock()

    def get(self) -> _Value:
        with self._lock:  # Boots that come together share a read.
            if not self._fresh:
                try:
                    self._value = self._read()
                except CloudUnreadable as error:
                    LOG.warning("Keeping the %s that were last known: %s", self._name, error)
                self._fresh[None] = True
            return self._value
