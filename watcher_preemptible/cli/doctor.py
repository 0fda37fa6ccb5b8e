"""``openstack preemptible doctor``."""

import argparse

from watcher_preemptible.cli.base import Command
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.common.text import counted


class Doctor(Command):
    """Check the installation, say what to fix, and exit non-zero on a fault."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.ops.doctor.examine import examine

        faults = 0
        for result in examine(self.clients):
            for fault in result.faults:
                label = "warning" if fault.is_warning else "FAULT"
                self.say(f"{label:8} {result.check}: {fault.problem}")
                self.say(f"         {fault.fix}")
            if result.skipped:
                self.say(f"skipped  {result.check}: {result.skipped}")
            elif not result.faults:
                self.say(f"ok       {result.check}")
            faults += sum(not fault.is_warning for fault in result.faults)
        if faults:
            raise PreemptibleError(f"Found {counted(faults, 'fault')}.")
