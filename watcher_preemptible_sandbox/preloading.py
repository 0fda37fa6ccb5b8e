"""Start services as forks of a process that has imported their project's libraries.

That spares two thirds of a start of Nova. The process ends with ours, and never imports the plugin,
so a restart still loads the newest code. ``launch/preloader.py`` is its other side.
"""

import atexit
import functools
import json
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path


class Preloader:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-m", "watcher_preemptible_sandbox.launch.preloader"],
            cwd="/",  # Python would import from the working directory.
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        atexit.register(self._process.communicate)

    def fork(
        self, arguments: Sequence[str], environment: Mapping[str, str], directory: Path, log: Path
    ) -> int | None:
        """Run the launcher with these arguments, and return its process id.

        Return None if the preloader has ended. A plain start then logs what is wrong.
        """
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        request = [list(arguments), dict(environment), str(directory), str(log)]
        with self._lock:
            try:
                print(json.dumps(request), file=requests, flush=True)
                return int(answers.readline())
            except (BrokenPipeError, ValueError):
                return None


def preloader_for(environment: Mapping[str, str]) -> Preloader:
    """Return the one that was started in this environment, which decides what Python imports."""
    return _preloader(frozenset(environment.items()))


@functools.cache
def _preloader(environment: frozenset[tuple[str, str]]) -> Preloader:
    return Preloader(dict(environment))
