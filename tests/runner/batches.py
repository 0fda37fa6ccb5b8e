"""Shares tests out among workers, so that their sandboxes seldom restart a service."""

import json
import threading
import unittest
from collections import defaultdict

from tests.runner.selection import is_marked


def by_class(tests):
    """Return a list of tests for each class."""
    classes = defaultdict(list)
    for test in tests:
        classes[type(test)].append(test)
    return list(classes.values())


def configuration_of(test):
    """Return what the test asks of each project's services. A change restarts that project's."""
    options = getattr(test, "options", {})
    asked = {project: json.dumps(own, sort_keys=True) for project, own in options.items()}
    if getattr(test, "scheduler", "stock") != "stock":
        asked["nova"] = test.scheduler + asked.get("nova", "")
    return asked


def restarts_between(old, new):
    """Return how many projects differ between two configurations."""
    return len({project for project, _ in old.items() ^ new.items()})


class Batches:
    """The tests that are still to run. Each worker takes the next when it is free."""

    def __init__(self, tests):
        self._waiting = []
        for own in by_class(tests):
            # One by one, so that the workers end together, unless they share a class's set-up.
            shares = type(own[0]).setUpClass.__func__ is not unittest.TestCase.setUpClass.__func__
            for batch in [own] if shares else [[test] for test in own]:
                self._waiting.append((configuration_of(batch[0]), batch))
        self._configurations = {}
        self._lock = threading.Lock()

    def __bool__(self):
        return bool(self._waiting)

    def take(self, worker):
        """Return the tests that this worker should run next; none when all are taken."""
        with self._lock:
            if not self._waiting:
                return []
            chosen = min(self._waiting, key=lambda each: self._reluctance(worker, *each))
            self._waiting.remove(chosen)
            self._configurations[worker], batch = chosen
            return batch

    def _reluctance(self, worker, wanted, batch):
        """Stay as configured, or else go where no other worker is, by the fewest restarts."""
        restarts = restarts_between(self._configurations.get(worker, {}), wanted)
        is_last = is_marked(batch[0], "stops_sandbox")
        is_first = is_marked(batch[0], "takes_long")
        return (
            is_last,
            not is_first,
            restarts > 0,
            wanted in self._configurations.values(),
            restarts,
        )
