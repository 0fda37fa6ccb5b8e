"""``openstack preemptible spare ...``."""

import argparse
import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from watcher_preemptible.cli.arguments import Arguments, parse_parameters
from watcher_preemptible.cli.base import Lister, Table
from watcher_preemptible.common.errors import CloudUnreadable, InvalidParameters

if TYPE_CHECKING:
    from watcher_preemptible.spares.hosts import ComputeHost

_COLUMNS = ("Host", "Zone", "Memory MB", "State")
_VARIABLE = "OS_PREEMPTIBLE_NOTIFY_CONFIG"


class SpareCommand(Lister):
    def add_arguments(self, add: Arguments) -> None:
        add("--aggregate <aggregate>", "Only hosts in this aggregate (name or id)")
        add("--availability-zone <zone>", "Only hosts in this zone")

    def hosts(self, parsed_args: argparse.Namespace) -> "list[ComputeHost]":
        from watcher_preemptible.spares.hosts import read_hosts

        return read_hosts(self.clients, parsed_args.aggregate, parsed_args.availability_zone)


class SpareList(SpareCommand):
    """List the hosts that are held in reserve."""

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        return _COLUMNS, [_row(host) for host in self.hosts(parsed_args) if host.spare]


class SpareReserve(SpareCommand):
    """Disable empty hosts, and hold them in reserve."""

    def add_arguments(self, add: Arguments) -> None:
        super().add_arguments(add)
        _add_which_arguments(add, "This many hosts, those with the most RAM first")
        add(
            "--preempt",
            "If too few hosts are empty, also drain hosts whose servers may all be preempted",
        )
        add(
            "--audit-template <template>",
            "Preempt only within this template's scope, and nothing that it excludes",
            type=_name,
        )
        add.parameters()

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.spares.reserve import Eviction, choose, take

        eviction = None
        if parsed_args.preempt:
            eviction = Eviction(
                parse_parameters(parsed_args.parameters), parsed_args.audit_template
            )
        elif parsed_args.parameters or parsed_args.audit_template:
            raise InvalidParameters("--parameter and --audit-template need --preempt")
        hosts = self.hosts(parsed_args)
        choices = choose(self.clients, hosts, parsed_args.host, parsed_args.count or 1, eviction)
        take(self.clients, choices, eviction)
        return (*_COLUMNS, "Preempted"), [(*_row(each.host), len(each.victims)) for each in choices]


class SpareRelease(SpareCommand):
    """Enable spare hosts again, and warn if few empty hosts are left."""

    def add_arguments(self, add: Arguments) -> None:
        super().add_arguments(add)
        _add_which_arguments(add, "This many spares, those with the least RAM first")
        notify = "Send the warning as a notification too, as set in this file, such as nova.conf"
        option = add("--notify-config <file>", f"{notify} (Env: {_VARIABLE})")
        option.default = os.environ.get(_VARIABLE)

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from watcher_preemptible.spares.notifier import SPARES_LOW, Notifier
        from watcher_preemptible.spares.release import release, shortage

        notifier = Notifier(parsed_args.notify_config) if parsed_args.notify_config else None
        hosts = self.hosts(parsed_args)
        released = release(self.clients, hosts, parsed_args.host, parsed_args.count or 1)
        try:
            low = shortage(self.clients, self.hosts(parsed_args))
        except CloudUnreadable as error:
            self.log.warning("Warning: the empty hosts cannot be counted: %s", error)
            low = None
        if low:
            hint = "" if notifier else " (no notification is sent without --notify-config)"
            self.log.warning("Warning: %s%s", low, hint)
        if low and notifier:
            where = {
                name: getattr(parsed_args, name) for name in ("aggregate", "availability_zone")
            }
            names = [host.name for host in released]
            notifier.warn(SPARES_LOW, {"released": names, **asdict(low), **where})
        return _COLUMNS, list(map(_row, released))


def _add_which_arguments(add: Arguments, count_help: str) -> None:
    which = add.one_of()
    which("<host>", "This compute host", nargs="?")
    # With a real default, argparse would let --count 1 stand beside a host.
    which("--count <count>", f"{count_help} (default: 1)", type=_count)


def _row(host: "ComputeHost") -> tuple[Any, ...]:
    return host.name, host.zone, host.ram, "up" if host.up else "down"


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _name(text: str) -> str:
    # An unset shell variable must not pass for "no template", which protects nobody.
    if not text.strip():
        raise argparse.ArgumentTypeError("the name is empty")
    return text
