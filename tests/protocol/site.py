"""A cloud with pools on the fakes, and each way in which its people can have a server preempted."""

import functools
from dataclasses import replace

import testtools

from tests.protocol.loop import Loop
from tests.protocol.scheduler import FakeScheduler
from tests.protocol.watcher import EAGER_RESUMPTION, SETTINGS, FakeWatcher, daily_at
from tests.protocol.world import ALICE, BOB, OLD, US, Timing, World
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.ops.drain import HostDrain
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.clearing import Clearing
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.records.runner import AuditRunner
from watcher_preemptible.tenants.service.outlook import CloudOutlook
from watcher_preemptible.tenants.service.terms import Guarantees
from watcher_preemptible.workflow.delete import Delete

NOT_BOB = {"projects": [{"uuid": BOB}]}
EVERYONE = {"cpu_free_percentage": 100, "min_instance_age": 0}


class Site:
    """Each host has 8 vCPUs, and an aggregate of its own name."""

    def __init__(self, *hosts, settings=SETTINGS, **timing):
        self.loop = Loop()
        self.world = World(self.loop, hosts, Timing(**timing))
        self.world.aggregates = {host: [host] for host in hosts}
        self.watcher = FakeWatcher(self.world, settings)
        self.scheduler, self.reader = FakeScheduler(self.watcher), self.watcher.reader
        self.servers = []

    def server(self, host, flavor="spot.8", project=ALICE, age=OLD):
        self.servers.append(self.world.create(flavor, host, project, age))
        return self.servers[-1]

    def set_property(self, flavor, key, value):
        old = self.world.flavors[flavor]
        self.world.flavors[flavor] = replace(old, extra_specs={**old.extra_specs, key: value})

    def pool(self, name, *hosts, state="acts", exclude=(), **parameters):
        """Without hosts, it has the whole cloud."""
        parameters = {"cpu_free_percentage": 0, **parameters}
        audit = self.watcher.create_audit(
            parameters,
            _scope(hosts, exclude),
            True,
            name=name,
            auto_trigger=state != "watches",
        )
        if state in ("suspended", "cancelled"):
            self.watcher.update_audit(audit, state=state.upper())
        return audit

    def reservation(self, name, start, *hosts, **fields):
        """Make one that starts daily at that time. Without hosts, it has the whole cloud."""
        usual = {"flavor": "ondemand.4", "count": 1, "starts": daily_at(start), "seconds": 300}
        return self.watcher.create_reservation(name, _scope(hosts), **usual | fields)

    def live_until(self, moment, *audits):
        """Let the time pass, while those audits have their cycles."""
        for audit in audits:
            self.watcher.repeat(audit, moment)
        self.loop.run(until=moment)

    def taken(self):
        """Return each server that we had Nova delete or shelve, with the order and its time."""
        return {
            guest.id: (verb, at)
            for guest in self.servers
            for verb, at, author in guest.orders
            if author == US and verb in ("delete", "shelve")
        }

    def warned(self):
        """Return when each server first got a notice."""
        return dict(reversed(self.notified("notice")))

    def shown(self):
        """Return what the tenants' API says of each server."""
        cloud, now = self.reader.read(), self.loop.now()
        audits = ApiRecords(self.watcher.clients).continuous()
        guarantees = Guarantees(self.reader.policy(cloud.flavors), audits, now)
        outlook = CloudOutlook(now, cloud, guarantees, {}, {}, (), {}, (), True)
        return {row["id"]: row for project in (ALICE, BOB) for row in outlook.servers_of(project)}

    def boot(self, flavor="ondemand.8", project=ALICE, count=1):
        """Return the fault, or None once there are hosts. Keep the servers in ``booted``."""
        self.booted = self.scheduler.boot_many(count, flavor, project)
        self.loop.run()
        return self.scheduler.answers[self.booted[0].id]

    def cycle(self, audit):
        """Run an audit once, and have a person start its plan if nothing else does."""
        earlier = set(self.watcher.plans)
        self.loop.spawn(functools.partial(self.watcher.cycle, audit), "engine")
        self.loop.run()
        for key, plan in list(self.watcher.plans.items()):
            if key not in earlier and plan["state"] == "RECOMMENDED":
                self.watcher.launch(plan)
        self.loop.run()
        return audit["status_message"]

    def recommend(self, **parameters):
        """Return the plan of a one-shot audit, which nobody has started."""
        return self.watcher.cycle(self.watcher.create_audit(parameters))

    def run(self, plan, meanwhile=lambda: None, after=1):
        """Start a plan. Return the state and the message of each server's action at its end."""
        self.watcher.launch(plan)
        self.loop.spawn(meanwhile, after=after)
        self.loop.run()
        records = (row.record for row in plan["actions"])
        return {each.server_id: f"{each.state}: {each.message}" for each in records}

    def notified(self, event):
        """Return the server and the time of each notification of that kind."""
        sent = self.watcher.notifications
        return [(server, at) for kind, server, at in sent if kind == f"preemptible.{event}"]

    def one_shot(self, scope=(), **parameters):
        return self.cycle(self.watcher.create_audit(parameters or EVERYONE, scope))

    def resume(self, scope=()):
        """Run a resumption audit that keeps nothing free itself. Return its plan's summary."""
        self.cycle(self.watcher.create_audit(EAGER_RESUMPTION, scope, resumes=True))
        return [*self.watcher.plans.values()][-1]["status_message"]

    def plan(self, **values):
        """Return the action for each server that ``plan`` names, by way of a snapshot."""
        parameters = Parameters.parse(values or EVERYONE)
        cloud = parse_snapshot(snapshot_of(self.reader.read(parameters=parameters)))
        return {each.instance.id: each.action for each in decide(cloud, parameters).victims}

    def drain(self, *hosts, force=False, wait=False):
        """Return the drain, and keep what it said in ``said``."""
        drain, self.said = HostDrain(self.reader, hosts, force, self.loop), []
        show = self.said.append
        list(drain.run_and_wait(show, show) if wait else drain.run(show))
        self.loop.run()
        return drain

    def reserve_spares(self, *hosts, **parameters):
        """Ask as ``spare reserve --preempt`` does."""
        audits = AuditRunner(self.watcher.clients, Initiator.DRAIN)
        parameters["drain_hosts"] = list(hosts)
        list(Clearing(audits, "reserve-spares", parameters, clock=self.loop).run(len(self.servers)))
        self.loop.run()

    def delete_by_hand(self, guest):
        """Run a ``preempt_delete`` that no audit of ours planned. Return why it was skipped."""
        step = Delete(self.watcher.applier, ActionInputs(resource_id=guest.id))
        try:
            step.prepare()
        except PreemptibleError as why:
            return str(why)
        step.run()
        return None


def _scope(hosts, exclude=()):
    scope = [{"host_aggregates": [{"name": each} for each in hosts]}] if hosts else []
    scope += [{"exclude": list(exclude)}] if exclude else []
    return scope and [{"compute": scope}]


class SiteTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.site = Site("a", "b")

    def orders(self):
        """Return what became of each server, in the order in which they were made."""
        taken = self.site.taken()
        return [taken[guest.id][0] if guest.id in taken else "" for guest in self.site.servers]
