"""``openstack preemptible spare release``."""

import argparse
import os
from dataclasses import asdict
from typing import Any

from watcher_preemptible.cli.spare_base import COLUMNS, SpareCommand, add_which_arguments, row
from watcher_preemptible.engine.errors import CloudUnreadable

_VARIABLE = "OS_PREEMPTIBLE_NOTIFY_CONFIG"


class SpareRelease(SpareCommand):
    """Enable spare hosts again, and warn if few empty hosts are left."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add_which_arguments(parser, "This many spares, those with the least RAM first")
        parser.add_argument(
            "--notify-config",
            metavar="<file>",
            default=os.environ.get(_VARIABLE),
            help="Send the warning as a notification too, as set in this file, such as nova.conf "
            f"(Env: {_VARIABLE})",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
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
        return COLUMNS, list(map(row, released))
