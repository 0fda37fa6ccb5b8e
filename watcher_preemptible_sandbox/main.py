"""The watcher-preemptible-sandbox command."""

import argparse
import functools
import shlex
import shutil
import signal
import sys
from collections.abc import Sequence

from keystoneauth1.exceptions import ClientException

from watcher_preemptible_sandbox import layout, prerequisites, services
from watcher_preemptible_sandbox.control import Sandbox
from watcher_preemptible_sandbox.errors import SandboxError

_say = functools.partial(print, flush=True)


def _up(sandbox: Sandbox, arguments: argparse.Namespace) -> int:
    prerequisites.check_extra()
    if "horizon" in arguments.optional:
        prerequisites.check_extra("dashboard")
    sandbox.up(
        arguments.full, arguments.scheduler, arguments.page_size, arguments.optional, arguments.real
    )
    _say_how_to_use(sandbox)
    return 0


def _demo(sandbox: Sandbox, arguments: argparse.Namespace) -> int:
    prerequisites.check_extra()
    from watcher_preemptible_sandbox import demo  # Needs SQLAlchemy, which comes with the extra.

    sandbox.up(scheduler="preemptible")
    demo.run(sandbox.settings, _say)
    _say_how_to_use(sandbox, demo.WHAT_NEXT)
    return 0


def _say_how_to_use(sandbox: Sandbox, suggestions: str = "") -> None:
    _say(f"The sandbox is up. Its clouds are admin, {', '.join(layout.TENANTS)}. To use it:")
    clouds = shlex.quote(str(sandbox.settings.clouds_yaml))
    _say(f"  export OS_CLIENT_CONFIG_FILE={clouds} OS_CLOUD=admin")
    if shutil.which("openstack") != str(services.SCRIPTS / "openstack"):
        _say(f"  export PATH={shlex.quote(str(services.SCRIPTS))}:$PATH")
    if suggestions:
        _say(suggestions)
    if sandbox.process("horizon").pid:
        settings = sandbox.settings
        _say(f"Horizon is at {settings.url('horizon')}/admin/preemption/")
        _say(f"  Log in as admin, with the password {settings.password}")
    _say("To stop it:")
    _say(f"  watcher-preemptible-sandbox down --dir {shlex.quote(str(sandbox.directory))}")


def _down(sandbox: Sandbox, arguments: argparse.Namespace) -> int:
    sandbox.down()
    _say(f"The sandbox is down. Its data stays in {sandbox.directory}")
    return 0


def _status(sandbox: Sandbox, arguments: argparse.Namespace) -> int:
    states = sandbox.status()
    width = max(map(len, states))
    for name, state in states.items():
        _say(f"{name:{width}}  {state}  {sandbox.process(name).log}")
    return 0 if set(states.values()) == {"running"} else 1


def _page_size(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="watcher-preemptible-sandbox",
        description="Run a small real OpenStack cloud on loopback.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = {}
    for name, run, summary in (
        ("up", _up, "start the cloud, creating it if need be"),
        ("down", _down, "stop the cloud, keeping its data"),
        ("status", _status, "list the services; exit with 1 unless all are running"),
        ("demo", _demo, "start the cloud, fill it, and have Watcher make room"),
    ):
        command = parsers[name] = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        command.add_argument(
            "--dir", default=".sandbox", help="where the sandbox lives (default: %(default)s)"
        )
    up = parsers["up"]
    up.add_argument(
        "--full",
        action="store_true",
        default=None,
        help="use MariaDB, RabbitMQ, two cells and a process for each service",
    )
    up.add_argument(
        "--real",
        action="store_true",
        default=None,
        help="as --full, with Cinder, Neutron, and two libvirt hosts that run QEMU guests",
    )
    up.add_argument(
        "--scheduler", choices=services.SCHEDULERS, help="Nova's scheduler (at first: stock)"
    )
    up.add_argument(
        "--page-size", type=_page_size, metavar="N", help="Nova's max_limit (at first: 10)"
    )
    up.add_argument(
        "--dashboard",
        dest="optional",
        action="append_const",
        const="horizon",
        default=[],
        help="also start Horizon, with watcher-dashboard and our two panels",
    )
    up.add_argument(
        "--with",
        dest="optional",
        action="append",
        default=[],
        metavar="SERVICE",
        help="also start an optional service; may be repeated",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # A start that is cut short must still end the processes that it began.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(arguments.run(Sandbox(arguments.dir, report=_say), arguments))
    except (SandboxError, ClientException, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted", file=sys.stderr)
        return 130
