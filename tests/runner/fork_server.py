"""Imports ``openstack`` and its plugins once, and forks for each such command of a test.

``startup/sitecustomize.py`` is its client.
"""

import contextlib
import fcntl
import gc
import json
import logging
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

STARTUP = Path(__file__).parent / "startup"


@contextlib.contextmanager
def quick_starts():
    """Within this context, new Python processes run our ``sitecustomize``, and find the server."""
    path = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
    with (
        tempfile.TemporaryDirectory(prefix="forks-") as folder,
        mock.patch.dict(os.environ, PYTHONPATH=path, TESTS_FORK_SERVER=folder),
        subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,  # It ends when this closes.
            stdout=subprocess.DEVNULL,
        ),
    ):
        yield


def _serve():
    """Return when standard input closes, or, in a fork, when its command has run."""
    import sitecustomize

    sys.path.pop(0)  # This script's folder.
    listener = socket.create_server(sitecustomize.address(), family=socket.AF_UNIX)
    complaints = None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if complaints is None:
            complaints = _import_plugins()
        signal.signal(signal.SIGCHLD, _reap)  # Only now, or it would take the imports' children.
        if os.fork() == 0:
            listener.close()
            return _supervise(connection, complaints)
        connection.close()
    _reap()


def _reap(*_):
    """Ignoring SIGCHLD would do too, but then ``time`` would not count the commands' CPU time."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _import_plugins():
    """Import what each command does, and return what that writes to standard error."""
    with tempfile.TemporaryFile() as written:
        ours = os.dup(2)
        os.dup2(written.fileno(), 2)
        for name in [name for name in os.environ if name.startswith("OS_")]:
            del os.environ[name]
        sys.argv = ["openstack"]  # Cliff takes its name from this, as it is imported.
        from openstackclient import shell

        shell.main(["command", "list", "--group", "none"])
        sys.stdout.flush()
        sys.stderr.flush()
        logging.root.handlers.clear()  # Each run of the shell adds its own.
        gc.freeze()
        os.dup2(ours, 2)
        os.close(ours)
        written.seek(0)
        return written.read()


def _supervise(connection, complaints):
    """Run the client's command in a child, and tell the client its id, then its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 4)
    channel = connection.makefile("rw")
    request = json.loads(channel.readline())
    command = os.fork()
    if command == 0:
        channel.close()
        connection.close()
        return _become_command(descriptors, complaints, **request)
    for descriptor in descriptors:
        os.close(descriptor)
    with contextlib.suppress(ConnectionError):  # The client was killed.
        print(command, file=channel, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]), file=channel, flush=True)
    os._exit(0)


def _become_command(descriptors, complaints, arguments, environment, directory):
    *streams, lifeline = descriptors
    _die_when_closed(lifeline)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.write(2, complaints)  # Tests check that a command says nothing needless.
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.exit(sys.modules["openstackclient.shell"].main(arguments[2:]))
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def _die_when_closed(pipe):
    """Have the kernel kill us with the client, so that nothing is done after a test's kill."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    # The client may have died before that.
    if select.select([pipe], [], [], 0)[0]:
        os._exit(1)


if __name__ == "__main__":
    _serve()
