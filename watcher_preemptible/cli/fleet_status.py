"""``openstack preemptible fleet status``."""

import argparse
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from watcher_preemptible.cli.base import Lister
from watcher_preemptible.cli.fleet_base import FleetCommand


class FleetStatus(FleetCommand, Lister):
    """Show how many servers each of a fleet's providers has, and which are left alone."""

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Iterable[Any]]:
        from watcher_preemptible.fleet.nova import FleetServers
        from watcher_preemptible.fleet.server import State

        fleet, journal = self.open_fleet(parsed_args)
        servers = FleetServers(self.clients, fleet.name).read()
        backoffs = journal.recall().backoffs
        ceilings = {provider.name: provider.max_servers for provider in fleet.providers}
        now = time.time()
        rows = []
        for name in dict.fromkeys([*ceilings, *(server.provider for server in servers)]):
            states = Counter(server.state for server in servers if server.provider == name)
            backoff, ceiling = backoffs[name], ceilings.get(name)
            if name not in ceilings:
                note = "no longer in the file"
            elif backoff.resting(now):
                note = f"{backoff.why}; tried again in {math.ceil(backoff.until - now)} s"
            elif ceiling is not None and states.total() - states[State.REFUSED] >= ceiling:
                note = "at its ceiling"
            else:
                note = None
            rows.append((name, *(states[state] for state in State), ceiling, note))
        return ("Provider", *(state.value.title() for state in State), "Ceiling", "Note"), rows
