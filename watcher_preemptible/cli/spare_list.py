"""``openstack preemptible spare list``."""

import argparse
from typing import Any

from watcher_preemptible.cli.spare_base import COLUMNS, SpareCommand, row


class SpareList(SpareCommand):
    """List the hosts that are held in reserve."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return COLUMNS, [row(host) for host in self.hosts(parsed_args) if host.spare]
