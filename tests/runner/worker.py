"""A process that runs one batch of tests after another, and so keeps its sandbox between them.

It imports only the tests that it is given, so another release's environment can run it too.
"""

import json
import socket
import subprocess
import sys
import unittest
import warnings
from pathlib import Path

from tests.runner import outcomes

ROOT = Path(__file__).parents[2]
_END_OF_BATCH = None


class Worker:
    """Starts the process, and waits for its end when used as a context."""

    def __init__(self, python, environment):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._channel = ours.makefile("rw")
            self._process = subprocess.Popen(
                [python, "-m", __name__, str(theirs.fileno())],
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()
        self._process.wait()

    def run(self, test_ids):
        """Yield each test's outcome. Raise ``ConnectionError`` if the process has died."""
        _send(self._channel, test_ids)
        for message in map(json.loads, self._channel):
            if message is _END_OF_BATCH:
                return
            yield outcomes.Outcome(*message)
        raise ConnectionError(f"The process ended with status {self._process.wait()}")


def _send(channel, message):
    print(json.dumps(message), file=channel, flush=True)


def _serve(descriptor):
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)  # Or a test's child would hide this process's death.
    with connection, connection.makefile("rw") as channel:
        for test_ids in map(json.loads, channel):
            # Nova's libraries warn of their own deprecations as they are imported.
            with warnings.catch_warnings(record=True):
                tests = unittest.TestLoader().loadTestsFromNames(test_ids)
            outcomes.run(tests, lambda outcome: _send(channel, outcome))
            _send(channel, _END_OF_BATCH)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
