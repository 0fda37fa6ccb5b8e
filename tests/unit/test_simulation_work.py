"""What a replay counts as work, and what groups, retries, GPUs and added spot do to it."""

from dataclasses import replace

import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import sampling
from tests.unit.engine.clouds import HOUR, flavor, host, provider, snapshot
from tests.unit.test_simulation import (
    FULL_THEN_DEMAND,
    MOVABLE,
    ONE_HOST,
    SHELVING,
    paying,
    replay,
    spot,
    with_ram,
)
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.model.flavor import APART, GROUP, POLICY, SHELVE, TOGETHER
from watcher_preemptible.ops.simulation import devices
from watcher_preemptible.ops.simulation.added_spot import SpotDemand, with_added_spot
from watcher_preemptible.ops.simulation.replay import Replay
from watcher_preemptible.ops.simulation.setting import ALL, BY_FLAVOR, Setting
from watcher_preemptible.readers.snapshot import parse_snapshot

SEEDED = settings(derandomize=True, max_examples=sampling.cases(45), deadline=None, database=None)
AT_BOOT = Setting.parse({"min_instance_age": 0}, boot_time_limit=120)
GOING_TOGETHER = {GROUP: TOGETHER}


def run(jobs, setting=AT_BOOT, cloud=ONE_HOST, **changes):
    return Replay(cloud, jobs, replace(setting, **changes)).run()


def work(outcome):
    return round(outcome.lost_work, 2), round(outcome.finished_work, 2)


def seen_at_the_last_arrival(jobs, setting):
    """Return the servers that the engine would be shown then."""
    replayed, seen = Replay(ONE_HOST, jobs, setting), []
    replayed.run(lambda: seen.append(replayed._datacenter.cloud(0).instances))
    return seen[-1]


class WorkTest(testtools.TestCase):
    def test_a_deleted_victim_loses_what_it_had_run(self):
        columns = run(FULL_THEN_DEMAND).columns()
        self.assertEqual((4 * 2, 4 * 10), (columns["Lost Work"], columns["Finished Work"]))

    def test_a_shelved_victim_loses_nothing_and_finishes_only_if_resumed(self):
        jobs = [spot(0, 10, 2), paying(0, 3)]
        self.assertEqual((0, 0), work(replay(jobs, SHELVING)))
        self.assertEqual((0, 2 * 10), work(replay(jobs, SHELVING, resume=True)))

    def test_age_asc_loses_the_least_work(self):
        values = {"min_instance_age": 0, "preemption_preference": "age:asc"}
        jobs = [spot(0, 10, 2), spot(1, 10, 6), paying(2, 1, 2)]
        self.assertEqual(2 * 2, replay(jobs, values, boot_time_limit=120).lost_work)

    def test_the_engine_weighs_work_from_the_last_start(self):
        resumed = [spot(0, 10, 2), paying(0, 3), paying(5, 1, 1)]
        first, _last = seen_at_the_last_arrival(resumed, Setting.parse(SHELVING, resume=True))
        self.assertEqual((0, 2 * 2 * HOUR), (first.created, first.work_at(5 * HOUR)))
        late = [paying(0, 3, 8), spot(1, 10, 2), paying(5, 1, 1)]
        first, _last = seen_at_the_last_arrival(late, Setting(retry_for=9 * HOUR))
        self.assertEqual((None, 2 * 2 * HOUR), (first.resumed, first.work_at(5 * HOUR)))

    @SEEDED
    @given(
        st.lists(
            st.tuples(
                st.sampled_from([spot, paying]),
                st.tuples(st.integers(0, 6), st.integers(1, 6), st.integers(1, 5)),
                st.integers(1, 3),
                st.sampled_from([None, "a", "b"]),
            ),
            min_size=1,
            max_size=12,
        ),
        st.sampled_from([0, 2 * HOUR]),
    )
    def test_all_that_spot_servers_ran_is_finished_or_lost(self, drawn, retry_for):
        # Only spot servers hold disk, a GB for each vCPU, so its use tells what they have run.
        hosts = (host(name, VCPU=8, DISK_GB=50) for name in "ab")
        jobs = [spot(99, 1, 9, **{"resources:DISK_GB": "1"})]  # It only sets the period.
        for kind, (arrival, duration, vcpus), count, group in drawn:
            specs = {**GOING_TOGETHER, "resources:DISK_GB": str(vcpus * (kind is spot))}
            jobs.append(replace(kind(arrival, duration, vcpus, **specs), count=count, group=group))
        outcome = run(jobs, cloud=parse_snapshot(snapshot(*hosts)), retry_for=retry_for)
        percent_of_100_gb_for_100_hours = outcome.utilisation["DISK_GB"]
        self.assertAlmostEqual(
            100 * percent_of_100_gb_for_100_hours, outcome.lost_work + outcome.finished_work
        )


class GroupTest(testtools.TestCase):
    def test_a_group_is_known_within_its_project_and_where_the_flavor_has_a_rule(self):
        member = replace(spot(0, 1, 1, **GOING_TOGETHER), group="g", project="p")
        jobs = [member, member, replace(member, project="q"), replace(spot(0, 1, 1), group="g")]
        first, second, other, plain = (
            i.goes_with for i in seen_at_the_last_arrival(jobs, Setting())
        )
        self.assertEqual((first, None), (second, plain))
        self.assertNotIn(other, (first, None))

    def test_the_servers_of_a_job_go_together(self):
        job = replace(spot(0, 1, 1), count=2)
        groups = [each.goes_with for each in seen_at_the_last_arrival([job, job], Setting())]
        self.assertEqual([2, 2, 0], [groups.count(each) for each in (groups[0], groups[3], None)])

    def test_a_boot_takes_one_of_two_interleaved_groups_whole(self):
        members = [replace(spot(0, 10, 2, **GOING_TOGETHER), group=name) for name in "abab"]
        for vcpus in 2, 4:
            outcome = run([*members, paying(2, 1, vcpus)])
            self.assertEqual((2, (2 * 2 * 2, 2 * 2 * 10)), (outcome.preempted, work(outcome)))

    def test_a_boot_takes_one_member_of_a_group_that_is_kept_apart(self):
        worker = replace(spot(0, 10, 2, **{GROUP: APART}), group="workers")
        outcome = run([worker, worker, worker, spot(1, 10, 2), paying(2, 1)])
        self.assertEqual(2 * 2 + 2 * 1, outcome.lost_work)

    def test_a_job_starts_whole_or_not_at_all(self):
        outcome = run([replace(spot(0, 1, 3), count=3), spot(0, 1, 8)])
        self.assertEqual((3, (0, 8)), (outcome.spot_refused, work(outcome)))

    def test_a_boot_makes_room_for_a_whole_job_or_takes_nobody(self):
        for count, expected in (2, (0, 2)), (3, (3, 0)):
            outcome = run([spot(0, 10), spot(0, 10), replace(paying(2, 1), count=count)])
            self.assertEqual(expected, (outcome.on_demand_refused, outcome.preempted))

    def test_a_job_that_loses_one_server_loses_all_its_work(self):
        limited = Setting.parse({"max_preemptions_per_hour": 1}, boot_time_limit=120)
        outcome = run([replace(spot(0, 10), count=2), paying(2, 1)], limited)
        self.assertEqual(
            (1, (2 * 4 * 2, 0), 2 * 8), (outcome.preempted, work(outcome), outcome.lost_hours)
        )

    def test_a_group_is_resumed_whole_or_not_at_all(self):
        values = {"min_instance_age": 0, "margin_percentage": 0}
        setting = Setting.parse(values, boot_time_limit=120, resume=True)
        member = replace(spot(0, 10, **GOING_TOGETHER, **{POLICY: SHELVE}), group="g")
        for group in [member, member], [replace(member, count=2)]:
            # From 3:00 there is room for one of them, and from 5:00 for both.
            outcome = run([*group, paying(2, 1), paying(2, 3)], setting)
            self.assertEqual((2, 2 * 3), (outcome.resumed, outcome.shelved_hours))
            self.assertEqual((0, 2 * 4 * 10), work(outcome))

    def test_a_group_that_does_not_fit_holds_up_no_other_server(self):
        values = {"min_instance_age": 0, "margin_percentage": 0}
        setting = Setting.parse(values, boot_time_limit=120, resume=True)
        single = spot(0, 10, 2, **{POLICY: SHELVE})
        # From 3:00 there is room for one server, and from 5:00 for all.
        jobs = [replace(single, count=2), single, paying(2, 3, 6), paying(2, 1, 2)]
        self.assertEqual(2 * 3 + 1, run(jobs, setting).shelved_hours)


class RetryTest(testtools.TestCase):
    def test_a_server_is_refused_only_when_it_gives_up(self):
        for kind in spot, paying:
            for hours, expected in (0, (1, 0)), (1.9, (1, 0)), (2, (0, 2)), (9, (0, 2)):
                outcome = run([paying(0, 3, 8), kind(1, 5)], retry_for=hours * HOUR)
                refused = outcome.spot_refused + outcome.on_demand_refused
                self.assertEqual(expected, (refused, outcome.waited_hours))

    def test_it_runs_its_whole_time_from_a_later_try(self):
        outcome = run([paying(0, 3, 8), spot(0, 5)], retry_for=9 * HOUR, retry_interval=2 * HOUR)
        self.assertEqual((4, (0, 4 * 5)), (outcome.waited_hours, work(outcome)))

    def test_a_later_try_may_preempt(self):
        patient = Setting.parse({"min_instance_age": HOUR}, boot_time_limit=120)
        outcome = run([spot(0, 9, 8), paying(0.5, 1)], patient, retry_for=HOUR)
        self.assertEqual((0, (8, 0)), (outcome.on_demand_refused, work(outcome)))


class GpuTest(testtools.TestCase):
    def test_a_server_with_a_gpu_never_moves(self):
        own = {"PGPU": 2, "VGPU": 2, "CUSTOM_A100": 2}
        hosts = [host(name, VCPU=8, MEMORY_MB=8, **own) for name in "ab"]
        cards = [provider(f"card-{name}", name, CUSTOM_H100=2) for name in "ab"]
        cloud = parse_snapshot(snapshot(*hosts, *cards))
        flavors = [
            *(spot(0, 0, **{f"resources:{name}": "1"}).flavor for name in (*own, "CUSTOM_H100")),
            spot(0, 0, **{"resources_gpu:PGPU": "1"}).flavor,
            spot(0, 0, **{"pci_passthrough:alias": "a100:1"}).flavor,
            spot(0, 0, **{"accel:device_profile": "gpu"}).flavor,
            devices.with_gpus(spot(0, 0).flavor, 1, None),
        ]
        for each, expected in [(spot(0, 0).flavor, (0, 1)), *((each, (1, 0)) for each in flavors)]:
            specs = {**each.extra_specs, **MOVABLE}
            for asked, moves in (
                (each, ALL),
                (replace(each, extra_specs=specs), BY_FLAVOR),
                (replace(each, current_specs=specs), BY_FLAVOR),
            ):
                job = replace(spot(0, 10), flavor=asked)
                outcome = run(with_ram(job, job, paying(2, 2, 8)), cloud=cloud, moves=moves)
                self.assertEqual(expected, (outcome.preempted, outcome.moved), specs)


class AddedSpotTest(testtools.TestCase):
    flavors = {"four": flavor(4), "a=b": flavor(8), "vast": flavor(999)}
    cloud = parse_snapshot(snapshot(*(host(name, VCPU=82) for name in "abcde"), flavors=flavors))

    def added(self, *texts, hours=300, duration=6 * HOUR):
        demands = [SpotDemand.parse(text, self.cloud) for text in texts]
        history, self.notes = [paying(0, hours)], []
        first, *jobs = with_added_spot(history, demands, duration, self.notes.append)
        self.assertEqual(history, [first])
        return jobs

    def test_an_amount_is_a_count_or_a_share_of_what_the_hosts_hold(self):
        for text, count in ("four", 25), ("four=7", 7), ("four = 50 %", 50), ("a=b", 12.5):
            self.assertEqual(count, SpotDemand.parse(text, self.cloud).at_a_time, text)

    def test_the_servers_are_spot_and_keep_up_the_amount_within_the_history(self):
        jobs = self.added("four=40", "a=b=10")
        self.assertTrue(all(job.flavor.preemptible for job in jobs))
        self.assertAlmostEqual(300 * HOUR, max(job.arrival + job.duration for job in jobs))
        for name, wanted in ("four", 40), ("a=b", 10):
            own = [job.duration / HOUR for job in jobs if job.flavor.name == name]
            self.assertAlmostEqual(1, sum(own) / 300 / wanted, delta=0.15)
            self.assertAlmostEqual(1, sum(own) / len(own) / 6, delta=0.15)
            self.assertIn(
                f"Added {len(own)} spot servers of {name}, about {wanted}", str(self.notes)
            )

    def test_the_same_input_gives_the_same_servers(self):
        once, again = ([(j.arrival, j.duration) for j in self.added("four=3")] for _ in range(2))
        self.assertEqual(once, again)

    def test_refusals(self):
        for text, words in (
            ("five", "--add-spot: no flavor has the name or id five"),
            ("vast", "not even an empty host holds vast"),
            *((f"four={amount}", "give how many") for amount in ("", "0", "-1", "many", ".nan")),
            ("four=100000", "more than 1000000 servers"),
        ):
            self.assertIn(words, str(self.assertRaises(InvalidParameters, self.added, text)))
