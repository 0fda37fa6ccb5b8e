"""Runs tests in this process, and counts how they end."""

import re
import unittest
from collections import Counter
from typing import NamedTuple

import testtools

_PLACE = re.compile(r'^  File "(?:.*/)?(test_\w+\.py)", line (\d+)', re.MULTILINE)
# The first line after a traceback's last frame that is not indented.
_ERROR = re.compile(r"^  File .*\n(?:    .*\n)*(\S.*)", re.MULTILINE)
_LONGEST_CAUSE = 400


class Outcome(NamedTuple):
    test_id: str
    verdict: str
    """``passed``, ``skipped`` or ``failed``."""
    seconds: float
    details: list[str]

    @property
    def cause(self):
        """The error of a failed test, and the last line of the tests' own code that led to it."""
        text = "\n".join(self.details)
        places = [f"{file}:{line}:" for file, line in _PLACE.findall(text)]
        return " ".join([*places[-1:], *_ERROR.findall(text)[-1:]])[:_LONGEST_CAUSE]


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
        self._causes = {}

    def add(self, outcome):
        test_id, verdict, seconds, details = outcome
        if test_id in self._expected or verdict == "failed":
            self._verdicts[test_id] = verdict
        if verdict == "failed":
            self._causes[test_id] = outcome.cause
        heading = f"{verdict} on {self._lane_name}, {seconds:.1f} s: {test_id}"
        # In one write, or the lines of two workers would mix.
        print("\n".join([heading, *details, ""]), end="", flush=True)

    def close(self):
        """Name the failures again, and return the counts. A test that never ran has failed."""
        # With their causes, since a CI service may keep only the end of the output.
        for test_id, cause in self._causes.items():
            print(f"FAILED on {self._lane_name}: {test_id}\n    {cause}")
        for test_id in sorted(self._expected - self._verdicts.keys()):
            self._verdicts[test_id] = "failed"
            print(f"never ran on {self._lane_name}: {test_id}")
        return Counter(self._verdicts.values())
