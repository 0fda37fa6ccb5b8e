"""A few hundred schedules, and proof that the simulation can fail."""

import dataclasses

import fixtures
import testtools

from tests.functional.base import only_with_all
from tests.protocol.scenario import AT_A_UNIVERSITY, Reserved, Scenario, scenarios
from tests.protocol.simulation import Simulation, explore
from tests.protocol.test_faults import BOOT, FULL, SHELVED
from tests.protocol.watcher import SETTINGS, FakeStore
from tests.protocol.world import ALICE, BOB, CAROL, Timing
from tests.sampling import cases, is_quick
from watcher_preemptible.engine import candidates, decide
from watcher_preemptible.engine.forecast import Forecast
from watcher_preemptible.engine.moving.destinations import Destinations
from watcher_preemptible.model import cloud
from watcher_preemptible.model.occurrence import Occurrence
from watcher_preemptible.policy.reservations import ResolvedReservation
from watcher_preemptible.readers import reservations
from watcher_preemptible.readers.live import LiveReader
from watcher_preemptible.records.audits import AuditRecord
from watcher_preemptible.records.inputs import EarlyEnd
from watcher_preemptible.scheduler.preemption import dry_run
from watcher_preemptible.scheduler.preemption.chooser import Chooser
from watcher_preemptible.scheduler.preemption.reserved import ReservedRoom
from watcher_preemptible.scheduler.preemption.waiter import Waiter
from watcher_preemptible.workflow import cleanup, lookout, notice, owner_removal, readiness, verify

MIXED = ("spot.2", "shelve.2", "ondemand.4")
# Hypothesis draws other schedules whenever the source changes, and may then miss a rare order.
RARE = (
    Scenario((MIXED,), 50, shutdown=20, timing=Timing(stop=14), moves=((3, ("pause", 5)),)),
    Scenario((("move.2", "ondemand.4"), ("ondemand.4", "spot.2")), boots=((0, "ondemand.4"),)),
    Scenario((("shelve.4", "spot.4"),), 50, resumes=True, moves=((20, ("delete", 1)),)),
    *(
        Scenario((FULL,), 50, notice=20, resumes=True, moves=((3, (verb, 0)),))
        for verb in ("power_off", "ready", "shelve", "delete")
    ),
    # The boot counts on the victims of the later reservation, which are then spared.
    Scenario(
        (("spot.2", "shelve.2", "ondemand.4"), ("spot.4", "spot.2", "spot.2")),
        boots=((121, "ondemand.4", CAROL),),
        notice=8,
        reservations=(Reserved("ondemand.8", 1, None, 180), Reserved("ondemand.4", 1, ALICE)),
    ),
)


class SimulationTest(testtools.TestCase):
    def test_the_invariants_hold_in_schedules_that_do_everything(self):
        tally = explore(cases(540), examples=RARE)
        self.assertEqual(cases(540) + len(RARE), tally["schedules"])
        if is_quick():
            return  # So few need not do everything.
        for order in (
            "delete",
            "shelve",
            "shelve_offload",
            "unshelve",
            "stop",
            "start",
            "live_migrate",
            "victims of reservations",
            "victims on owned hosts",
            *(f"ended by {way}" for way in EarlyEnd.ALL),
        ):
            self.assertGreater(tally[order], 0, order)


class WithoutAFixTestCase(testtools.TestCase):
    """Each test takes one safeguard out of the product, and gives a schedule that needs it."""

    def assertFinds(self, violation, *hosts, settings=SETTINGS, **fields):
        played = Simulation(Scenario(hosts, **fields), settings).play()
        self.assertIn(violation, "\n".join(played.checker.violations))


class WithoutAFixTest(WithoutAFixTestCase):
    def test_it_finds_a_slow_shelve_that_does_not_count(self):
        def departure(instance, cloud, parameters, real=candidates._departure):
            reason = real(instance, cloud, parameters)
            slow = instance.task_state and cloud.taken_at - instance.updated > 20
            return candidates.Reason.LEAVING_LATE if reason and slow else reason

        self.useFixture(fixtures.MockPatchObject(candidates, "_departure", departure))
        boots = (0, "ondemand.4"), (32, "ondemand.4")
        self.assertFinds("needless victim", SHELVED, boots=boots, timing=Timing(shelve=70))

    def test_it_finds_victims_of_missed_heartbeats(self):
        self.assertFinds(
            "needless victim",
            MIXED,
            (),
            boots=((32, "ondemand.4"),),
            moves=((9, ("silence", 1)),),
            settings=dataclasses.replace(SETTINGS, host_grace_period=0),
        )

    def test_it_finds_a_boot_that_misses_room_elsewhere(self):
        self.useFixture(fixtures.MockPatchObject(Chooser, "is_outdated", return_value=False))
        fields = {"notice": 8, "timing": Timing(delete=15), "moves": ((1, ("delete", 3)),)}
        self.assertFinds("needless victim", FULL, FULL, boots=BOOT, **fields)

    def test_it_finds_the_order_reversed(self):
        def in_order(*arguments, real=decide.in_order):
            return real(*arguments)[::-1]

        self.useFixture(fixtures.MockPatchObject(decide, "in_order", in_order))
        self.assertFinds("out of order", FULL, FULL, boots=BOOT)

    def test_it_finds_a_dry_run_that_does_not_widen(self):
        self.useFixture(fixtures.MockPatchObject(dry_run, "MAX_REQUEST_HOSTS", 1))
        hosts = ("spot.4#", "spot.2", "spot.2"), FULL
        self.assertFinds("not the fewest", *hosts, boots=BOOT)

    def test_it_finds_a_boot_that_ignores_earlier_ones(self):
        self.useFixture(fixtures.MockPatchObject(Waiter, "others", return_value=[]))
        hosts = FULL, ("spot.2", "shelve.2", "ondemand.4")
        boots = (0, "ondemand.4"), (1, "ondemand.4"), (2, "ondemand.2")
        fields = {"boots": boots, "order": (1, 0, 1, 1, 0), "time_limit": 120}
        self.assertFinds("takes the room", *hosts, **fields)

    def test_it_finds_a_plan_that_is_not_verified(self):
        self.useFixture(fixtures.MockPatchObject(verify, "verify_whole", return_value={}))
        fields = {"timing": Timing(applier=1, delete=15), "moves": ((0.5, ("delete", 1)),)}
        self.assertFinds("needless victim", FULL, boots=BOOT, **fields)

    def test_it_finds_a_lease_that_is_ignored(self):
        self.useFixture(fixtures.MockPatchObject(AuditRecord, "has_lapsed", return_value=False))
        moves = ((1, ("restart", "scheduler-0")),)
        self.assertFinds("longer than a lease", FULL, boots=BOOT, notice=20, moves=moves)

    def test_it_finds_a_boot_that_ignores_the_pools(self):
        def only_the_widest(reader, real=LiveReader.pools):
            return [each for each in real(reader) if each.name == "cloud"]

        self.useFixture(fixtures.MockPatchObject(LiveReader, "pools", only_the_widest))
        self.assertFinds("wrong victim", FULL, boots=BOOT, rack="shelves")

    def test_it_finds_a_plan_that_ignores_the_pause(self):
        self.useFixture(fixtures.MockPatchObject(FakeStore, "pause", return_value=None))
        self.assertFinds("pause", MIXED, percentage=50, notice=8, moves=((0, ("pause", 0)),))

    def test_it_finds_a_plan_that_outlives_its_audit(self):
        self.useFixture(fixtures.MockPatchObject(AuditRecord, "called_off", ""))
        fields = {"timing": Timing(applier=6), "moves": ((1, ("set_audit", "CANCELLED")),)}
        self.assertFinds("its audit was called off", FULL, percentage=25, rack="shelves", **fields)

    def test_it_finds_a_move_out_of_a_pool(self):
        self.useFixture(fixtures.MockPatchObject(Destinations, "_realm", return_value=None))
        hosts = ("move.2", "ondemand.4"), ("ondemand.4", "move.2")
        self.assertFinds("it leaves its pool", *hosts, boots=BOOT, rack="shelves")

    def test_it_finds_a_key_from_before_that_ends_a_notice(self):
        def post(clients, server_id, action, at, _continues, real=notice.post_notice):
            return real(clients, server_id, action, at, continues=True)

        self.useFixture(fixtures.MockPatchObject(notice, "post_notice", post))
        fields = {"timing": Timing(applier=6), "moves": ((1, ("ready", 0)),)}
        self.assertFinds("did not get its notice", FULL, percentage=50, notice=20, **fields)

    def test_it_finds_an_admins_stop_that_ends_a_notice(self):
        def ready_by(clients, victim, server, _host_has_failed):
            return readiness.stop_under_notice(clients, victim, server) and EarlyEnd.POWER_OFF

        self.useFixture(fixtures.MockPatchObject(lookout, "ready_by", ready_by))
        moves = ((3, ("admin_stop", 0)),)
        self.assertFinds("did not get its notice", FULL, percentage=50, notice=20, moves=moves)

    def test_it_finds_a_notice_that_does_not_end_early(self):
        self.useFixture(fixtures.MockPatchObject(lookout, "ready_by", return_value=None))
        moves = ((3, ("power_off", 0)),)
        self.assertFinds("outlasted its ready victims", FULL, boots=BOOT, notice=20, moves=moves)

    def test_it_finds_an_owners_shelve_that_does_not_count(self):
        self.useFixture(fixtures.MockPatchObject(owner_removal, "_owners_order", return_value=None))
        moves = ((3, ("shelve", 0)),)
        self.assertFinds("is not in the history", FULL, boots=BOOT, notice=20, moves=moves)

    def test_it_finds_a_guest_that_powered_off_for_nothing(self):
        self.useFixture(fixtures.MockPatchObject(cleanup, "start_if_off_for_notice"))
        self.useFixture(fixtures.MockPatchObject(cleanup, "start_latecomers"))
        moves = (1, ("power_off", 0)), (9, ("pause", 0))
        self.assertFinds("is left off", FULL, percentage=100, notice=20, moves=moves)

    def test_it_finds_a_guest_that_stays_off(self):
        def restore(context, record, server, real=cleanup._restore):
            inputs = dataclasses.replace(record.inputs, stopped_at=None)
            return real(context, dataclasses.replace(record, inputs=inputs), server)

        self.useFixture(fixtures.MockPatchObject(cleanup, "_restore", restore))
        fields = {"percentage": 25, "shutdown": 20, "moves": ((1, ("silence", 2)),)}
        self.assertFinds("a stopped guest is left", FULL, **fields)


class UniversityWithoutAFixTest(WithoutAFixTestCase):
    def replace(self, owner, name, *new, **fields):
        self.useFixture(fixtures.MockPatchObject(owner, name, *new, **fields))

    def test_it_finds_a_guests_request_that_preempts_on_an_owned_host(self):
        self.replace(candidates, "hosts_of_others", return_value=frozenset())
        fields = {"owners": (CAROL,), "reservations": (Reserved(project=ALICE),)}
        self.assertFinds("its host is another project's", FULL, FULL, **fields)

    def test_it_finds_an_owner_who_goes_before_a_guest(self):
        self.replace(cloud, "OWN_HOST_LEVELS", 0)
        self.assertFinds("a guest's server would have served", FULL, owners=(BOB,), percentage=50)

    def test_it_finds_an_owners_boot_that_spares_its_own_hosts(self):
        self.replace(dry_run.DryRun, "_on_its_own_hosts", return_value=None)
        self.assertFinds("not on its own hosts", FULL, FULL, owners=(None, ALICE), boots=BOOT)

    def test_it_finds_a_reservation_that_makes_only_a_part_of_its_room(self):
        self.replace(LiveReader, "still_to_come", return_value=1)
        self.assertFinds("it goes in vain", FULL, reservations=(Reserved(count=3),))

    def test_it_finds_a_reservation_that_makes_too_much_room(self):
        self.replace(LiveReader, "still_to_come", lambda _reader, asked: asked.request_count + 1)
        self.assertFinds("has room without it", FULL, reservations=(Reserved(),))
        self.assertFinds("the reservations have room with", FULL, reservations=(Reserved(),))

    def test_it_finds_a_reservation_that_does_not_wait(self):
        self.replace(Forecast, "plan_at", 0)
        self.assertFinds("earlier than its terms require", FULL, reservations=(Reserved(),))

    def test_it_finds_a_reservation_that_forgets_the_notice(self):
        self.replace(ResolvedReservation, "lead_seconds", return_value=0)
        self.assertFinds("not ready at the start", FULL, notice=20, reservations=(Reserved(),))

    def test_it_finds_a_reservation_that_does_not_count_its_servers(self):
        self.replace(reservations, "still_to_come", lambda occurrences, _created: occurrences)
        fields = {"reservations": (Reserved(),), "boots": ((121, "ondemand.4"),)}
        self.assertFinds("servers have all come", FULL, **fields)

    def test_it_finds_a_spot_boot_in_the_reserved_room(self):
        self.replace(Occurrence, "keeps_out", return_value=False)
        fields = {"reservations": (Reserved(),), "boots": ((70, "spot.4"),)}
        self.assertFinds("takes a reservation's room", FULL, **fields)

    def test_it_finds_a_dry_run_that_takes_the_reserved_room(self):
        self.replace(ReservedRoom, "_place")
        fields = {"reservations": (Reserved(project=CAROL),), "boots": ((121, "ondemand.8"),)}
        self.assertFinds("takes a reservation's room", FULL, **fields)


class Exploring:
    """The drawn schedules find each of those faults too, without the hint."""

    among = scenarios

    def assertFinds(self, violation, *_hosts, settings=SETTINGS, **_fields):
        # It ends at the first violation, mostly within a few thousand schedules.
        options = {"words": violation, "settings": settings, "among": self.among}
        error = self.assertRaises(AssertionError, explore, 20_000, shrink=False, **options)
        self.assertIn(violation, str(error))


@only_with_all
class ExploringWithoutAFixTest(Exploring, WithoutAFixTest):
    pass


@only_with_all
class ExploringAUniversityTest(Exploring, UniversityWithoutAFixTest):
    among = AT_A_UNIVERSITY
