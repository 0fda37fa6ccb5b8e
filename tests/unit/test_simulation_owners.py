"""Replays on hosts that have owners. Each has 8 vCPUs, and servers fill ``a`` first."""

from dataclasses import replace

import testtools

from tests.unit.engine.clouds import HOUR
from tests.unit.test_simulation import AT_BOOT, HALF_FREE, paying, spot
from tests.unit.test_simulation_reservations import cloud_of, fleet, in_order, of, recording, seeded
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.ops.simulation.doubts import doubts
from watcher_preemptible.ops.simulation.projects import WorkloadProjects
from watcher_preemptible.ops.simulation.replay import Replay
from watcher_preemptible.ops.simulation.setting import ALL, Setting
from watcher_preemptible.policy.pools import PoolState
from watcher_preemptible.policy.reservations import Reservation

ALICES = cloud_of("a", a=["alice"])
SECOND_IS_ALICES = cloud_of("ab", b=["alice"])
ALICE, BOB, OTHER_BOB = "a" * 32, "b" * 32, "c" * 32
NAMES = {ALICE: "Alice", BOB: "bob", OTHER_BOB: "bob"}


def victims(cloud, jobs, setting=AT_BOOT):
    replay = Replay(cloud, jobs, setting)
    taken = recording(replay)
    replay.run()
    return [(victim.host, victim.project_id) for _time, victim in taken]


class OwnersTest(testtools.TestCase):
    def test_a_guest_runs_only_spot_there(self):
        for setting in Setting(), AT_BOOT:
            for project, refused in ("alice", 0), ("bob", 1), (None, 1):
                jobs = [of(project, job) for job in (spot(0, 9), paying(0, 9))]
                outcome = Replay(ALICES, jobs, setting).run()
                self.assertEqual((refused, 0), (outcome.on_demand_refused, outcome.spot_refused))

    def test_only_an_owner_preempts_there_and_guests_go_first(self):
        full = [of("alice", spot(0, 9)), of("bob", spot(0.5, 9))]
        for project, expected in ("alice", [("a", "bob")]), ("bob", []), (None, []):
            self.assertEqual(expected, victims(ALICES, [*full, of(project, paying(2, 1))]))

    def test_an_owner_prefers_its_own_hosts(self):
        for project, host in ("alice", "b"), ("bob", "a"):
            jobs = [*[spot(0, 9)] * 4, of(project, paying(2, 1))]
            self.assertEqual([(host, None)], victims(SECOND_IS_ALICES, jobs))

    def test_percentages_hold_there_too(self):
        full = [of("alice", spot(0, 9)), of("bob", spot(0, 9))]
        self.assertEqual([("a", "bob")], victims(ALICES, full, Setting.parse(HALF_FREE)))

    def test_a_guest_that_waits_holds_no_victim_there(self):
        jobs = [*[spot(0, 9)] * 4, of("bob", paying(2, 1, 8)), of("alice", paying(2, 1, 8))]
        setting = Setting.parse({"notice_seconds": 60}, boot_time_limit=120)
        outcome = Replay(cloud_of("ab", a=["alice"]), jobs, setting).run()
        self.assertEqual((0, 4), (outcome.on_demand_refused, outcome.preempted))
        self.assertAlmostEqual(2 * 60 / HOUR, outcome.waited_hours)

    def test_no_guests_on_demand_server_ever_lands_or_preempts_there(self):
        cloud = cloud_of("abcd", a=["alice"], b=["alice", "bob"])
        closed_to = {"alice": "", "bob": "a", "eve": "ab"}
        for chance in seeded(10):
            booting = chance.choice([["alice", "bob", "eve"], ["bob", "eve"], ["eve"]])
            on_demand = [
                of(chance.choice(booting), paying(chance.uniform(0, 8), 1, chance.randint(1, 8)))
                for _ in range(25)
            ]
            spots = [of(chance.choice([*closed_to]), job) for job in fleet(chance, 8)]
            values = {"notice_seconds": chance.choice([0, 100]), "min_instance_age": 0}
            setting = Setting.parse(values, boot_time_limit=300)
            setting = replace(setting, moves=chance.choice([ALL, setting.moves]))
            replay = Replay(cloud, in_order(*spots, *on_demand), setting)
            taken = recording(replay)

            def check(datacenter=replay._datacenter):
                for each in datacenter.cloud(0).instances:
                    if not each.flavor.preemptible:
                        self.assertNotIn(each.host, closed_to[each.project_id])

            self.assertGreater(replay.run(check).preempted, 0)
            for _time, victim in taken:
                self.assertNotIn(victim.host, closed_to[booting[0]])

    def test_owners_that_have_no_server_are_doubted(self):
        self.assertIn("no server of the owners of 1 host", *doubts(ALICES, [spot(0, 1)], []))
        self.assertEqual([], [*doubts(ALICES, [of("Alice", spot(0, 1))], [])])


def projects_of(*projects, read_names=lambda: NAMES.get):
    return WorkloadProjects([of(project, spot(0, 1)) for project in projects], read_names)


def matched(projects, project):
    reservation = Reservation("r", "r", PoolState.ACTS, 0, {"project": project}, [], 60)
    return projects.with_project_matched(reservation).parameters["project"]


class WorkloadProjectsTest(testtools.TestCase):
    def test_a_reservations_project_is_found_by_name_and_by_id(self):
        for in_file in "Alice", ALICE:
            for in_workload in "Alice", ALICE:
                self.assertEqual(in_workload, matched(projects_of(in_workload, BOB), in_file))
        self.assertEqual("eve", matched(projects_of(ALICE), "eve"))
        self.assertEqual("Alice", matched(projects_of(ALICE, read_names=None), "Alice"))

    def test_a_name_that_two_projects_have_is_refused(self):
        error = self.assertRaises(InvalidParameters, matched, projects_of(BOB, OTHER_BOB), "bob")
        self.assertIn("2 projects of the workload are named bob", str(error))

    def test_a_workload_may_name_the_owners(self):
        cloud = projects_of("Alice").with_owners_named(cloud_of("a", a=[ALICE]))
        jobs = [of(project, paying(0, 1)) for project in ("bob", "bob", "Alice")]
        self.assertEqual(2, Replay(cloud, jobs, Setting()).run().on_demand_refused)
        self.assertEqual(0, Replay(cloud, jobs[2:], Setting()).run().on_demand_refused)

    def test_keystone_is_not_asked_needlessly(self):
        projects = projects_of(ALICE, read_names=self.fail)
        self.assertEqual(ALICE, matched(projects, ALICE))
        self.assertIs(ALICES, projects.with_owners_named(ALICES))
