"""Runs tests in this process, and counts how they end."""

import unittest
from collections import Counter
from typing import NamedTuple

import testtools


class Outcome(NamedTuple):
    test_id: str
    verdict: str
    """``passed``, ``skipped`` or ``failed``."""
    seconds: float
    details: list[str]


def run(tests, report):
    """Run the tests, and call ``report`` with the outcome of each as it ends."""

    def on_test(test):
        verdict = {"success": "passed", "skip": "skipped"}.get(test["status"], "failed")
        first, last = test["timestamps"]
        seconds = (last - first).total_seconds() if first and last else 0
        details = test["details"].values() if verdict != "passed" else ()
        texts = [b"".join(detail.iter_bytes()).decode(errors="replace") for detail in details]
        report(Outcome(test["id"], verdict, seconds, texts))

    result = testtools.ExtendedToStreamDecorator(testtools.StreamToDict(on_test))
    result.startTestRun()
    unittest.TestSuite(tests).run(result)
    result.stopTestRun()


class Tally:
    """The outcomes of one lane. Prints each as it is added."""

    def __init__(self, lane_name, tests):
        self._lane_name = lane_name
        self._expected = {test.id() for test in tests}
        self._verdicts = {}

    def add(self, outcome):
        test_id, verdict, seconds, details = outcome
        if test_id in self._expected or verdict == "failed":
            self._verdicts[test_id] = verdict
        heading = f"{verdict} on {self._lane_name}, {seconds:.1f} s: {test_id}"
        # In one write, or the lines of two workers would mix.
        print("\n".join([heading, *details, ""]), end="", flush=True)

    def close(self):
        """Name the failures again, and return the counts. A test that never ran has failed."""
        for test_id, verdict in self._verdicts.items():
            if verdict == "failed":
                print(f"FAILED on {self._lane_name}: {test_id}")
        for test_id in sorted(self._expected - self._verdicts.keys()):
            self._verdicts[test_id] = "failed"
            print(f"never ran on {self._lane_name}: {test_id}")
        return Counter(self._verdicts.values())
