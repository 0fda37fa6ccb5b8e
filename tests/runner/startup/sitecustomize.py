"""Runs at the start of each Python process that a test starts, and shortens that start.

``openstack`` takes seconds to import its plugins. So it has ``tests.runner.fork_server`` run the
command, and stands in for it: the streams, signals and exit status are those of the command.
"""

import gc
import os
import sys
import zlib

FOLDER_VARIABLE = "TESTS_FORK_SERVER"
# Python or a library reads these at its start, so a fork could not follow a change.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "HOME", "XDG_CONFIG", "XDG_CACHE")


def address():
    """Return the socket of a server that was started like this process. It may not exist."""
    variables = {name: text for name, text in os.environ.items() if name.startswith(_READ_AT_START)}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    likeness = zlib.crc32(ascii([sys.prefix, sorted(variables.items())]).encode())
    return os.path.join(os.environ[FOLDER_VARIABLE], str(likeness))


def _is_openstack(arguments):
    is_script = arguments[:1] and os.path.basename(arguments[0]) == "openstack"
    return is_script or arguments[:2] == ["-m", "openstackclient.shell"]


def _stand_in(arguments):
    """Have the server run the command, and end as that does. Return if there is no server."""
    import json
    import signal
    import socket

    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(address()):
        connection.close()
        return
    # SIGKILL cannot be passed on. So the command dies when this pipe closes.
    lifeline, _held_until_our_end = os.pipe()
    socket.send_fds(connection, [b"\n"], [0, 1, 2, lifeline])
    channel = connection.makefile("rw")
    request = {"arguments": arguments, "environment": dict(os.environ), "directory": os.getcwd()}
    print(json.dumps(request), file=channel, flush=True)

    command = int(channel.readline())
    passed_on = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in passed_on:
        signal.signal(number, lambda number, _frame: os.kill(command, number))
    status = int(channel.readline())
    if status < 0:
        for number in passed_on:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


# Nearly all that an import makes stays, so the default collects often and in vain.
gc.set_threshold(50_000)

if FOLDER_VARIABLE in os.environ and _is_openstack(sys.orig_argv[1:]) and not os.isatty(1):
    try:
        _stand_in(sys.orig_argv[1:])
    except Exception as error:  # Python would go on, and run the command a second time.
        print(f"The fork server has failed: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)
