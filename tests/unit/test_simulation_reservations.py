"""Replays with reservations. Each host has 8 vCPUs, and time 0 is a midnight."""

import json
import random
from dataclasses import astuple, replace
from pathlib import Path

import fixtures
import testtools

from tests import sampling
from tests.unit.engine.clouds import HOUR, flavor, host, snapshot
from tests.unit.engine.clouds import spot as spot_flavor
from tests.unit.test_simulation import MOVABLE, paying, spot, with_ram
from tests.unit.test_simulation_pools import NO_HEADROOM, pool
from watcher_preemptible.common.errors import InvalidFile, InvalidParameters
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model.flavor import MIGRATE
from watcher_preemptible.ops.simulation.dates import first_date
from watcher_preemptible.ops.simulation.doubts import doubts
from watcher_preemptible.ops.simulation.pools import SimulatedPools
from watcher_preemptible.ops.simulation.replay import Replay
from watcher_preemptible.ops.simulation.setting import ALL, Setting
from watcher_preemptible.ops.simulation.workload import Job, Workload
from watcher_preemptible.readers.snapshot import parse_snapshot

FLAVORS = {"lab": flavor(4), "ondemand.large": flavor(8), "cheap": spot_flavor(4)}
FULL = [spot(0, 20)] * 4
AUDITS = Path(__file__).parents[2] / "etc" / "audits"


def cloud_of(names, **owners):
    hosts = [
        host(name, VCPU=8, MEMORY_MB=8, aggregates=[name, "general"], owners=owners.get(name))
        for name in names
    ]
    return parse_snapshot(snapshot(*hosts, flavors=FLAVORS))


TWO, FOUR = cloud_of("ab"), cloud_of("abcd")


def everywhere(**terms):
    return pool("general", {**NO_HEADROOM, **terms})


def course(name="course", mode="act", scope=None, **parameters):
    """Two servers of 4 vCPUs, each day from 9:00 to 11:00."""
    asked = {"flavor": "lab", "count": 2, "starts": "0 9 * * *", "seconds": "2h", **parameters}
    entry = {"name": name, "strategy": "workload_reservation", "interval": 60, "mode": mode}
    return {**entry, "scope": scope or {}, "parameters": asked}


def student(arrival, duration=1, project=None):
    return Job(arrival * HOUR, duration * HOUR, TWO.flavors["lab"], project)


def of(project, job):
    return replace(job, project=project)


def fared(outcome):
    """Return the occurrences, those not ready, and the servers that waited and were refused."""
    return astuple(outcome.reservations)


def recording(replay):
    """Return a list that gets the time and the instance of each of a replay's victims."""
    taken, preempt = [], replay._servers.preempt

    def record(victims):
        taken.extend((replay._timeline.now, each.instance) for each in victims)
        preempt(victims)

    replay._servers.preempt = record
    return taken


class ReservationCase(testtools.TestCase):
    def setting(self, *audits, cloud=TWO, values=None, boot_time_limit=120, **options):
        file = Path(self.useFixture(fixtures.TempDir()).join("audits.yaml"))
        file.write_text(json.dumps({"audits": audits}))
        pools = SimulatedPools(str(file), lambda: cloud)
        return pools.setting(values or {}, boot_time_limit=boot_time_limit, **options)

    def replay(self, jobs, *audits, cloud=TWO, **options):
        """Leaves the victims in ``self.taken``."""
        replay = Replay(cloud, jobs, self.setting(*audits, cloud=cloud, **options))
        self.taken = recording(replay)
        return replay.run()

    def seconds_before_nine(self):
        return [9 * HOUR - time for time, _victim in self.taken]


class ReservationTest(ReservationCase):
    def test_victims_go_as_late_as_their_terms_allow_and_no_server_waits(self):
        jobs = [*FULL, student(9), student(9)]
        outcome = self.replay(jobs, everywhere(notice_seconds=600), course())
        self.assertEqual((1, 0, 0, 0), fared(outcome))
        self.assertEqual([60 + 2 * 60] * 2, self.seconds_before_nine())
        self.replay(jobs, everywhere(), course(options={"margin_seconds": 0}))
        self.assertEqual([2 * 60] * 2, self.seconds_before_nine())

    def test_the_notice_of_a_flavor_that_only_the_workload_has_is_served_in_time(self):
        jobs = [spot(0, 20, **{"lifecycle:preempt_notice": "1800"})] * 4
        self.assertEqual((1, 0, 0, 0), fared(self.replay(jobs, everywhere(), course())))
        self.assertEqual([180, 180], self.seconds_before_nine())

    def test_one_that_watches_is_only_counted(self):
        jobs = [*FULL, student(9), student(9), student(9)]
        outcome = self.replay(jobs, everywhere(notice_seconds=60), course(mode="watch"))
        self.assertEqual((1, 1, 2, 0), fared(outcome))
        self.assertEqual([-60] * 3, self.seconds_before_nine())
        outcome = self.replay(jobs, everywhere(), course(mode="watch"), boot_time_limit=None)
        self.assertEqual((1, 1, 0, 3), fared(outcome))

    def test_one_that_cannot_be_met_takes_nobody(self):
        for audits in (
            (everywhere(), course(count=5)),
            (pool("general", mode="watch"), course()),
            (everywhere(), course(scope={"exclude": {"projects": "bob"}})),
        ):
            outcome = self.replay([of("bob", job) for job in FULL], *audits)
            self.assertEqual(((1, 1, 0, 0), 0), (fared(outcome), outcome.preempted))

    def test_a_victim_is_spared_if_room_comes_during_its_notice(self):
        jobs = [spot(0, 20)] * 3 + [paying(0, 8.9)]
        self.assertEqual(1, self.replay(jobs, everywhere(notice_seconds=600), course()).preempted)

    def test_a_plan_counts_on_a_later_one_for_room_that_was_taken_during_its_notice(self):
        jobs = [*[spot(0, 20)] * 3, paying(9 - 750 / HOUR, 5)]
        outcome = self.replay(jobs, everywhere(notice_seconds=600), course(count=3))
        self.assertEqual([180, 180, 120], self.seconds_before_nine())
        self.assertEqual((1, 0, 0, 0), fared(outcome))

    def test_spot_is_kept_out_from_when_it_would_be_too_young_until_the_end(self):
        for arrival, refused in (7.9, 0), (8, 2), (10.9, 2), (11, 0):
            outcome = self.replay([spot(arrival, 9)] * 4, everywhere(), course())
            self.assertEqual((refused, 0), (outcome.spot_refused, outcome.reservations.not_ready))

    def test_a_stock_scheduler_needs_the_filter_for_that(self):
        for is_on, expected in (False, (0, 1)), (True, (2, 0)):
            options = {"boot_time_limit": None, "headroom_filter": is_on}
            outcome = self.replay([spot(8.5, 9)] * 4, everywhere(), course(), **options)
            self.assertEqual(expected, (outcome.spot_refused, outcome.reservations.not_ready))

    def test_only_the_servers_that_are_created_during_it_and_still_run_count(self):
        late = [spot(10, 1)] * 4
        for came, refused in (student(9, 2), 2), (student(9, 0.5), 2), (student(8, 3), 3):
            outcome = self.replay([came, *late], everywhere(), course())
            self.assertEqual(refused, outcome.spot_refused)

    def test_room_that_others_take_during_it_is_made_again(self):
        outcome = self.replay(
            [*FULL, paying(9.5, 5), student(10), student(10)], everywhere(), course()
        )
        self.assertEqual(((1, 0, 0, 0), 3), (fared(outcome), outcome.preempted))

    def test_several_add_up_unless_they_follow_each_other(self):
        for starts, victims in ("0 9 * * *", 3), ("0 10 * * *", 3), ("0 11 * * *", 2):
            other = course("other", count=1, starts=starts)
            outcome = self.replay(FULL, everywhere(), course(), other)
            self.assertEqual(((2, 0, 0, 0), victims), (fared(outcome), outcome.preempted))
        outcome = self.replay(FULL, everywhere(), course(), course("other", count=3))
        self.assertEqual(((2, 1, 0, 0), 2), (fared(outcome), outcome.preempted))

    def test_an_hourly_limit_holds_it_back_for_that_hour(self):
        limited = everywhere(max_preemptions_per_hour=2)
        jobs = [*FULL, paying(8.5, 0.01), spot(8.6, 20)]
        outcome = self.replay(jobs, limited, course(count=3))
        self.assertEqual((1, 1, 0, 0), fared(outcome))
        self.assertEqual([1800, -1800, -1800], self.seconds_before_nine())

    def test_servers_move_where_they_can(self):
        jobs = with_ram(spot(0, 20, **MOVABLE), spot(0, 20, **MOVABLE))
        outcome = self.replay(jobs, everywhere(), course(flavor="ondemand.large", count=1))
        self.assertEqual(((1, 0, 0, 0), 0, 1), (fared(outcome), outcome.preempted, outcome.moved))

    def test_no_move_takes_its_room(self):
        only_b = course(scope={"aggregates": "b"})
        jobs = [spot(0, 20, **{MIGRATE: "true", "lifecycle:min_age": "0"})]
        draining = everywhere(drain_hosts="a")
        for arrival, expected in (1, (1, 0)), (9.5, (0, 1)):
            outcome = self.replay(
                [replace(jobs[0], arrival=arrival * HOUR, duration=HOUR)], draining, only_b
            )
            self.assertEqual(expected, (outcome.moved, outcome.preempted))

    def test_shelved_servers_come_back_when_it_ends(self):
        shelving = {**everywhere(preemption_mode="shelve"), "resume": True}
        outcome = self.replay(FULL, shelving, course(), values={"margin_percentage": 0})
        self.assertEqual((2, 2), (outcome.preempted, outcome.resumed))
        self.assertAlmostEqual(2 * (2 + 7 / 60), outcome.shelved_hours)

    def test_with_a_project_others_are_kept_from_its_room(self):
        jobs = [of("bob", paying(9, 5))] * 3 + [student(9.5, project="alice")] * 2
        outcome = self.replay(jobs, everywhere(), course(project="alice"))
        self.assertEqual(((1, 0, 0, 0), 1), (fared(outcome), outcome.on_demand_refused))
        self.assertEqual((1, 0, 0, 1), fared(self.replay(jobs, everywhere(), course())))

    def test_others_preempt_for_room_of_their_own_beside_it(self):
        # The second comes while the reservation's own victims are under notice.
        for arrival in 9, 8.9:
            jobs = [*FULL, of("bob", paying(arrival, 5)), *[student(9.5, project="alice")] * 2]
            outcome = self.replay(jobs, everywhere(notice_seconds=600), course(project="alice"))
            self.assertEqual(
                ((1, 0, 0, 0), 3, 0), (fared(outcome), outcome.preempted, outcome.on_demand_refused)
            )
            self.assertAlmostEqual(600 / HOUR, outcome.waited_hours)

    def test_it_cannot_count_on_the_room_that_is_being_made_for_another_boot(self):
        others = [of("bob", paying(arrival, 5)) for arrival in (9.1, 9.11)]
        jobs = [*[spot(0, 20)] * 8, *others, *[student(9.5, project="alice")] * 2]
        audits = everywhere(notice_seconds=600), course(project="alice")
        outcome = self.replay(jobs, *audits, cloud=FOUR)
        self.assertEqual(((1, 0, 0, 0), 4), (fared(outcome), outcome.preempted))
        self.assertAlmostEqual(2 * 600 / HOUR, outcome.waited_hours)

    def test_it_keeps_to_the_hosts_that_its_project_may_use(self):
        cloud = cloud_of("ab", a=["alice"])
        for project, hosts in ({"project": "alice"}, "aa"), ({"project": "bob"}, "bb"), ({}, "bb"):
            self.replay(FULL, everywhere(), course(**project), cloud=cloud)
            self.assertEqual(hosts, "".join(victim.host for _time, victim in self.taken))

    def test_it_follows_its_zone_through_a_change_of_the_clocks(self):
        setting = self.setting(everywhere(), course(timezone="Europe/Berlin"))
        jobs = [*FULL, *[spot(21, 20)] * 4]
        replay = Replay(TWO, jobs, replace(setting, begins=to_seconds("2026-03-28")))
        taken = recording(replay)
        replay.run()
        self.assertEqual([8, 8, 24 + 7, 24 + 7], [(time + 180) / HOUR for time, _victim in taken])

    def test_nobody_goes_for_a_start_after_the_workload(self):
        outcome = self.replay([spot(0, 8.99)] * 4, everywhere(), course())
        self.assertEqual(((0, 0, 0, 0), 0), (fared(outcome), outcome.preempted))

    def test_cycles_far_from_a_start_are_left_out(self):
        jobs = [paying(hour, 0.5) for hour in range(90 * 24)]
        replay = Replay(TWO, jobs, self.setting(course(starts="0 9 * * tue")))
        cycles, reserve_for = [], replay._reserve_for
        replay._reserve_for = lambda *given: cycles.append(given) or reserve_for(*given)
        self.assertEqual((13, 0, 0, 0), fared(replay.run()))
        self.assertLess(len(cycles), 13 * 10)

    def test_given_values_win(self):
        self.assertEqual(
            3, self.replay(FULL, everywhere(), course(), values={"count": 3}).preempted
        )

    def test_mistakes(self):
        for name, words in (
            ("nope", "no flavor has the name or id nope"),
            ("cheap", "cheap is a spot flavor"),
        ):
            error = self.assertRaises(InvalidFile, self.setting, course(flavor=name))
            self.assertIn(f"audits[0].parameters: flavor: {words}", str(error))
        error = self.assertRaises(
            InvalidParameters, self.setting, everywhere(), values={"count": 1}
        )
        self.assertIn("count: needs a workload_reservation audit", str(error))

    def test_doubts(self):
        jobs = [*FULL, student(9, project="alice")]
        for setting, words in (
            (self.setting(course(flavor="ondemand.large")), "has the flavor ondemand.large, so"),
            (self.setting(course(project="bob")), "of lab has the project bob, so"),
            (self.setting(course(starts="0 9 2 * *")), "first starts at Fri 1970-01-02 09:00 UTC"),
            (self.setting(course(), boot_time_limit=None), "Without --at-boot"),
        ):
            self.assertIn(words, *doubts(TWO, jobs, [setting, setting]))
        self.assertEqual([], [*doubts(TWO, jobs, [self.setting(course(project="alice"))])])

    def test_dates(self):
        berlin, told = self.setting(course(timezone="Europe/Berlin")).reservations, []
        date = to_seconds("2026-03-02 08:00")
        for has_dates in True, False:
            self.assertEqual(date, first_date(Workload(FULL, date, has_dates), berlin, told.append))
        self.assertEqual([], told)
        relative = first_date(Workload(FULL, 2 * HOUR, False), berlin, told.append)
        self.assertEqual(to_seconds("2024-01-01 02:00+01:00"), relative)
        self.assertIn("count from Mon 2024-01-01 00:00 CET", *told)
        endless = Workload([spot(0, 10**8)], date, True)
        self.assertRaises(InvalidParameters, first_date, endless, berlin, told.append)


def fleet(chance, hours, **specs):
    """Return spot servers that would keep four hosts full."""
    return [
        spot(n / 10, chance.uniform(0.5, 12), chance.randint(1, 4), **specs)
        for n in range(10 * hours)
    ]


def some_terms(chance):
    return {
        "min_instance_age": chance.choice([0, 600, 2 * HOUR]),
        "notice_seconds": chance.choice([0, 100, 900]),
        "preemption_mode": chance.choice(["delete", "shelve"]),
    }


def in_order(*jobs):
    return with_ram(*sorted(jobs, key=lambda job: job.arrival))


def seeded(count):
    return (random.Random(seed) for seed in range(sampling.cases(count)))


class ReservationPropertiesTest(ReservationCase):
    def busy(self, chance, mode="act"):
        """Return jobs of three projects, and a pool with two reservations that may overlap."""
        others = [
            of(
                chance.choice(["bob", "eve"]),
                paying(chance.uniform(0, 14), 1, chance.randint(1, 8)),
            )
            for _ in range(20)
        ]
        students = [student(chance.uniform(9, 11), 2, "alice") for _ in range(3)]
        audits = (
            {**everywhere(**some_terms(chance)), "resume": True},
            course(mode=mode, count=3, project="alice"),
            course("other", mode, count=1, starts=f"0 {chance.randint(8, 12)} * * *"),
        )
        return in_order(*fleet(chance, 14), *others, *students), audits

    def varied(self, chance, audits):
        setting = self.setting(*audits, cloud=FOUR)
        return replace(setting, moves=chance.choice([ALL, setting.moves]))

    def test_on_a_cloud_full_of_spot_the_room_is_ready_and_the_terms_hold(self):
        for chance in seeded(20):
            count, terms = chance.randint(1, 8), some_terms(chance)
            jobs = in_order(*fleet(chance, 12), *[student(9, 3)] * count)
            audits = {**everywhere(**terms), "resume": True}, course(count=count)
            replay = Replay(FOUR, jobs, self.varied(chance, audits))
            taken = recording(replay)
            self.assertEqual((1, 0, 0, 0), fared(replay.run()))
            for time, victim in taken:
                self.assertTrue(9 * HOUR - 300 - 2 * 60 <= time <= 9 * HOUR, time)
                warned = time - terms["notice_seconds"]
                self.assertGreaterEqual(warned - victim.born, terms["min_instance_age"])

    def test_room_that_is_ready_for_a_project_stays_so(self):
        ready = 0
        for chance in seeded(20):
            jobs, audits = self.busy(chance)
            outcome = Replay(FOUR, jobs, self.varied(chance, audits[:2])).run()
            if not outcome.reservations.not_ready:
                ready += 1
                self.assertEqual((0, 0), fared(outcome)[2:])
        self.assertGreater(ready, 0)

    def test_watch_mode_changes_nothing(self):
        for chance in seeded(6):
            jobs, audits = self.busy(chance, mode="watch")
            watched = self.replay(jobs, *audits, cloud=FOUR)
            without = self.replay(jobs, audits[0], cloud=FOUR)
            self.assertEqual(without.columns(), replace(watched, reservations=None).columns())

    def test_leaving_cycles_out_changes_nothing(self):
        for chance in seeded(6):
            jobs, audits = self.busy(chance)
            setting = self.varied(chance, audits)
            restless = Replay(FOUR, jobs, setting)
            restless._reservations.near = restless._reservations._current.__getitem__
            restless._reservations._current.update(course=[], other=[])
            for time in range(7 * HOUR, 15 * HOUR, 60):
                restless._wake_in(time)
            self.assertEqual(restless.run().columns(), Replay(FOUR, jobs, setting).run().columns())


class StandingRequestTest(ReservationCase):
    def test_the_room_for_two_large_servers_stays(self):
        pools = SimulatedPools(str(AUDITS / "hpc-slurm.yaml"), lambda: FOUR)
        for chance in seeded(6):
            large = Job(chance.uniform(1, 8) * HOUR, HOUR / 2, FOUR.flavors["ondemand.large"])
            jobs = in_order(*fleet(chance, 12), large, large)
            replay, room = Replay(FOUR, jobs, pools.setting({}, boot_time_limit=120)), []

            def look(replay=replay, room=room, large=large):
                if not 0 <= replay._timeline.now - large.arrival <= large.duration:
                    room.append(replay._datacenter.room_for(large.flavor, 2))

            outcome = replay.run(look)
            self.assertGreaterEqual(min(room), 2)
            self.assertEqual((0, 0), (outcome.on_demand_refused, outcome.waited_hours))
            self.assertGreater(outcome.finished_work, 0)

    def test_resumption_leaves_it_alone(self):
        asking = {"request_flavor": "lab", "preemption_mode": "shelve"}
        audit = {**pool("general", asking), "resume": True}
        outcome = self.replay(FULL, audit, boot_time_limit=None, values={"margin_percentage": 0})
        self.assertEqual((1, 1, 19), (outcome.preempted, outcome.resumed, outcome.shelved_hours))

    def test_no_spot_boot_is_refused_for_cpu_time(self):
        setting = Setting.parse({"cpu_time_free_percentage": 50}, boot_time_limit=120)
        outcome = Replay(TWO, FULL, setting).run()
        self.assertEqual((0, 2), (outcome.spot_refused, outcome.preempted))
