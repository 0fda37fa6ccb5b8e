"""Import Nova's libraries, then fork a launcher for each line of standard input."""

import contextlib
import gc
import importlib
import json
import os
import signal
import sys
import warnings

from watcher_preemptible_sandbox.launch import __main__ as launcher
from watcher_preemptible_sandbox.launch import compat

# Nova's own commands also import these before they parse the options. Its managers must wait.
_MODULES = (f"{__package__}.nova", "nova.service", "waitress")


def main() -> None:
    gc.disable()
    warnings.simplefilter("ignore")
    answers = os.dup(1)
    os.dup2(2, 1)  # Nova prints as it is imported.
    compat.choose_concurrency("nova")
    for module in _MODULES:
        importlib.import_module(module)
    signal.signal(signal.SIGCHLD, _reap)
    for line in sys.stdin:
        if os.fork() == 0:
            _become_service(answers, *json.loads(line))
    _reap()
    os._exit(0)  # Taking the modules apart would take longer than a start.


def _reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _become_service(
    answers: int, arguments: list[str], environment: dict[str, str], directory: str, log: str
) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    # Only now: whoever knows the id may signal its process group, which setsid() has just made.
    os.write(answers, f"{os.getpid()}\n".encode())
    os.close(answers)
    with open(os.devnull) as nothing, open(log, "ab") as output:
        for number, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), number)
    os.chdir(directory)
    os.environ.update(environment)
    launcher.run(arguments)


if __name__ == "__main__":
    main()
