"""Lets threads that need the same slow read share one, without ever getting an old answer."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

_Result = TypeVar("_Result")


@dataclass
class _Line:
    turn: threading.Lock = field(default_factory=threading.Lock)
    upcoming: "Future[Any] | None" = None


class SharedReads:
    """Whoever comes while a read is under way shares the next, which begins after they asked."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[Hashable, _Line] = {}

    def read(self, key: Hashable, call: Callable[[], _Result]) -> _Result:
        """Return what ``call`` returns, or an equal call's result. Nobody may change that."""
        with self._lock:
            line = self._lines.setdefault(key, _Line())
            leads = line.upcoming is None
            result: Future[_Result] = line.upcoming or Future()
            line.upcoming = result
        if leads:
            with line.turn:
                with self._lock:
                    line.upcoming = None
                try:
                    result.set_result(call())
                except BaseException as error:
                    result.set_exception(error)
                with self._lock:
                    if line.upcoming is None:
                        del self._lines[key]
        return result.result()
