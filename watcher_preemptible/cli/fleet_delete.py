"""``openstack preemptible fleet delete``."""

import argparse

from watcher_preemptible.cli.fleet_base import FleetCommand
from watcher_preemptible.engine.errors import PreemptibleError
from watcher_preemptible.engine.text import counted

_WAIT_SECONDS = 600


class FleetDelete(FleetCommand):
    """Delete all of a fleet's servers, and wait until they are gone."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from watcher_preemptible.fleet.journal import Event, Memory
        from watcher_preemptible.fleet.nova import FleetServers, Refused
        from watcher_preemptible.waiting import wait_until

        fleet, journal = self.open_fleet(parsed_args)
        nova = FleetServers(self.clients, fleet.name)
        deleted, problems = set(), []
        with journal.exclusive():
            journal.remember(Memory())  # Or the next run would count them as lost.
            for server in nova.read():
                try:
                    nova.delete(server)
                except Refused as refusal:
                    problems.append(str(refusal))
                else:
                    deleted.add(server.id)
                    journal.record(Event("removed", server.provider, server.name, "fleet delete"))
            if not wait_until(lambda: deleted.isdisjoint(s.id for s in nova.read()), _WAIT_SECONDS):
                raise PreemptibleError(f"Nova is still deleting servers after {_WAIT_SECONDS} s")
        self.say(f"Deleted {counted(len(deleted), 'server')}.")
        if problems:
            raise PreemptibleError(f"{counted(len(problems), 'server')} left: {problems[0]}")
