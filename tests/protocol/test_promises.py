"""What the tenants' API promises at each step of a schedule, against what the applier then does."""

from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import hypothesis
import testtools
from hypothesis import strategies as st

from tests.protocol.scenario import Scenario, scenarios
from tests.protocol.simulation import Simulation
from tests.protocol.test_faults import FULL
from tests.protocol.world import ADMIN, US
from tests.sampling import cases
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.tenants.service import begun
from watcher_preemptible.tenants.service.outlook import CloudOutlook
from watcher_preemptible.tenants.service.terms import Guarantees

# The first boot is deleted, and the second takes its victim's notice over.
HANDED_OVER = Scenario(
    (FULL,), boots=((0, "ondemand.4"), (11, "ondemand.4")), notice=30, moves=((3, ("delete", 2)),)
)
# The applier hangs between the notice and the order, for longer than any decision counts on it.
HANGING = Scenario((FULL,), 50, notice=8, disturbances=(("store.action", 1, ("delay", 200)),))


class Promise(NamedTuple):
    guest: object
    earlier_orders: int
    safe_until: float


def promises_in(scenario):
    """Play it, and ask just before each change of a record, when a promise reaches furthest."""
    simulation, promises = Simulation(scenario), []
    watcher, loop = simulation.watcher, simulation.loop
    with loop.atomically():
        cloud, audits = watcher.reader.read(), ApiRecords(watcher.clients).continuous()
        guarantees = Guarantees(watcher.reader.policy(cloud.flavors), audits, loop.time)
    guests, update_action = {each.id: each for each in simulation.servers}, watcher.update_action

    def ask_and_update(row, **fields):
        records = [each.record for each in watcher.actions.values()]
        earliest = begun.earliest_orders(
            watcher.reader.settings.activity(records, loop.time), loop.time
        )
        outlook = CloudOutlook(loop.time, cloud, guarantees, {}, earliest, (), {}, (), True)
        for shown in outlook.servers_of(None):
            guest = guests[shown["id"]]
            promises.append(Promise(guest, len(guest.orders), to_seconds(shown["safe_until"])))
        update_action(row, **fields)

    watcher.update_action = ask_and_update
    simulation.play()
    return promises


def broken_in(scenario):
    """Return each order that came too soon, unless the server's tenant had a hand in it."""
    return {
        f"{verb} of {guest.id}, {safe_until - at:.0f} s early"
        for guest, earlier_orders, safe_until in promises_in(scenario)
        if not guest.said and all(author in (US, ADMIN) for *_, author in guest.orders)
        for verb, at, author in guest.orders[earlier_orders:]
        if author == US and verb in ("stop", "delete", "shelve") and at < safe_until
    }


class PromiseTest(testtools.TestCase):
    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=cases(150),
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.builds(replace, scenarios, notice=st.sampled_from((8, 30))))
    @hypothesis.example(HANDED_OVER)
    @hypothesis.example(HANGING)
    def test_no_server_goes_before_any_time_that_was_promised(self, scenario):
        self.assertEqual(set(), broken_in(scenario))

    def test_some_would_if_only_the_claims_of_a_decision_counted(self):
        earliest_orders = begun.earliest_orders

        def of_claims(activity, servers_read_at):
            return earliest_orders(replace(activity, records=activity.claims()), servers_read_at)

        with mock.patch.object(begun, "earliest_orders", of_claims):
            for scenario in HANDED_OVER, HANGING:
                self.assertNotEqual(set(), broken_in(scenario), scenario)
