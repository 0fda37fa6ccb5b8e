"""Replays short workloads whose outcome can be worked out on paper."""

import random
from dataclasses import replace

import testtools

from tests.unit.engine.clouds import HOUR, host, provider, snapshot
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.model.flavor import FLAG, MIGRATE, Flavor
from watcher_preemptible.ops.simulation.doubts import doubts
from watcher_preemptible.ops.simulation.replay import Replay
from watcher_preemptible.ops.simulation.setting import ALL, NONE, PACK, Setting
from watcher_preemptible.ops.simulation.workload import Job
from watcher_preemptible.readers.snapshot import parse_snapshot

ONE_HOST = parse_snapshot(snapshot(host("h", VCPU=8)))
HALF_FREE = {"cpu_free_percentage": 50}
SHELVING = {**HALF_FREE, "preemption_mode": "shelve"}


def paying(arrival, duration, vcpus=4, **specs):
    return Job(arrival * HOUR, duration * HOUR, Flavor("f", vcpus, 0, 0, extra_specs=specs))


def spot(arrival, duration, vcpus=4, **specs):
    return paying(arrival, duration, vcpus, **{FLAG: "true"}, **specs)


def replay(jobs, values=None, cloud=ONE_HOST, **options):
    setting = Setting() if values is None else Setting.parse(values, **options)
    return Replay(cloud, jobs, setting).run()


def counts(outcome):
    return outcome.on_demand_refused, outcome.preempted, round(outcome.lost_hours, 2)


FULL_THEN_DEMAND = [spot(0, 10), spot(0, 10), paying(2, 2)]


class ReplayTest(testtools.TestCase):
    def test_without_preemption_spot_instances_crowd_out_the_others(self):
        outcome = replay(FULL_THEN_DEMAND)
        self.assertEqual((1, 0, 0), counts(outcome))
        self.assertEqual({"VCPU": 100}, outcome.utilisation)

    def test_an_audit_keeps_headroom_once_instances_are_old_enough(self):
        outcome = replay(FULL_THEN_DEMAND, HALF_FREE)
        self.assertEqual((0, 2, 9 + 8), counts(outcome))
        self.assertEqual(25, outcome.columns()["VCPU %"])
        late = replay(FULL_THEN_DEMAND, {**HALF_FREE, "min_instance_age": 3 * HOUR})
        self.assertEqual((1, 1, 7), counts(late))

    def test_cycles_run_at_the_interval(self):
        self.assertEqual((1, 1, 6), counts(replay(FULL_THEN_DEMAND, HALF_FREE, interval=4 * HOUR)))

    def test_a_notice_delays_the_victim_and_draws_no_substitute(self):
        outcome = replay([spot(0, 10), spot(0, 10)], {**HALF_FREE, "notice_seconds": 1800})
        self.assertEqual((0, 1, 8.5), counts(outcome))

    def test_a_victim_is_spared_if_room_comes_during_its_notice(self):
        outcome = replay([spot(0, 10), paying(0, 1.25)], {**HALF_FREE, "notice_seconds": 1800})
        self.assertEqual((0, 0, 0), counts(outcome))

    def test_a_shelved_instance_resumes_with_the_margin_free(self):
        jobs = [spot(0, 10, 2), paying(0, 3)]
        self.assertEqual((0, 1, 9), counts(replay(jobs, SHELVING)))
        outcome = replay(jobs, SHELVING, resume=True)
        self.assertEqual(
            ((0, 1, 0), 1, 2), (counts(outcome), outcome.resumed, outcome.shelved_hours)
        )
        self.assertEqual(
            0, replay(jobs, {**SHELVING, "margin_percentage": 26}, resume=True).resumed
        )

    def test_lifetime(self):
        outcome = replay([spot(0, 10)], {"max_instance_age": 4 * HOUR - 1})
        self.assertEqual((0, 1, 6), counts(outcome))

    def test_the_hourly_cap_spreads_victims_out(self):
        values = {"cpu_free_percentage": 100, "max_preemptions_per_hour": 1}
        self.assertEqual((0, 2, 9 + 8), counts(replay([spot(0, 10), spot(0, 10)], values)))

    def test_a_boot_takes_the_fewest_victims(self):
        jobs = [spot(0, 10, 2), spot(0, 10, 2), spot(0, 10, 4), paying(2, 2)]
        self.assertEqual((0, 1, 8), counts(replay(jobs, {}, boot_time_limit=120)))

    def test_waiting_boots_each_get_their_own_room(self):
        jobs = [*FULL_THEN_DEMAND, paying(2, 2), paying(2, 2)]
        outcome = replay(jobs, {"notice_seconds": 36}, boot_time_limit=120)
        self.assertEqual((1, 2, 15.98), counts(outcome))

    def test_a_boot_waits_out_any_notice_that_novas_conductor_would(self):
        for notice, expected in (360, (0, 1, 7.9)), (1800, (1, 0, 0)):
            outcome = replay(FULL_THEN_DEMAND, {"notice_seconds": notice}, boot_time_limit=120)
            self.assertEqual(expected, counts(outcome))

    def test_our_scheduler_keeps_the_headroom_without_the_filter(self):
        outcome = replay([spot(0, 9), spot(2, 9)], HALF_FREE, boot_time_limit=120)
        self.assertEqual((1, 0), (outcome.spot_refused, outcome.preempted))

    def test_the_headroom_filter_refuses_spot_boots_only(self):
        outcome = replay([spot(0, 1), spot(0, 1), paying(0, 1)], HALF_FREE, headroom_filter=True)
        self.assertEqual((1, 0), (outcome.spot_refused, outcome.on_demand_refused))

    def test_a_server_takes_a_class_from_one_provider(self):
        cards = provider("a", "h", VGPU=1), provider("b", "h", VGPU=1)
        cloud = parse_snapshot(snapshot(host("h", VCPU=8), *cards))
        jobs = [paying(0, 1, 1, **{"resources:VGPU": count}) for count in "211"]
        outcome = replay(jobs, cloud=cloud)
        self.assertEqual((1, 100), (outcome.on_demand_refused, outcome.utilisation["VGPU"]))

    def test_the_headroom_filter_sums_a_class_over_request_groups(self):
        jobs = [spot(0, 1, **{"resources1:VCPU": "3", "resources2:VCPU": "3"})]
        self.assertEqual(1, replay(jobs, HALF_FREE, headroom_filter=True).spot_refused)

    def test_devices_that_no_snapshot_describes_are_left_out_with_a_warning(self):
        job = paying(2, 2, **{"pci_passthrough:alias": "a100:1"})
        jobs = [spot(0, 10), spot(0, 10), job]
        self.assertEqual((0, 1, 8), counts(replay(jobs, {}, boot_time_limit=120)))
        self.assertIn("f has pci_passthrough:alias", *doubts(ONE_HOST, jobs, []))
        cloud, jobs = replace(ONE_HOST, flavors={"f": job.flavor}), jobs[:2]
        setting = Setting.parse({"request_flavor": "f"})
        self.assertEqual(1, Replay(cloud, jobs, setting).run().preempted)
        self.assertIn("f has pci_passthrough:alias", *doubts(cloud, jobs, [setting]))

    def test_a_workload_shorter_than_the_interval_is_doubted(self):
        settings = [Setting.parse(HALF_FREE)]
        self.assertIn("lasts 36 seconds", *doubts(ONE_HOST, [spot(0, 0.01)], settings))
        self.assertEqual([], [*doubts(ONE_HOST, [spot(0, 1)], settings)])

    def test_rates(self):
        jobs = [spot(0, 10), spot(0, 10), spot(0, 10), paying(2, 2), paying(2, 2, 9)]
        columns = replay(jobs, {}, boot_time_limit=120).columns()
        names = "On-Demand Refused %", "Spot Refused %", "Preempted %"
        self.assertEqual([50, 33.33, 50], [columns[name] for name in names])

    def test_a_setting_needs_a_target_or_preemption_at_boot(self):
        self.assertRaises(InvalidParameters, Setting.parse, {"min_instance_age": 0})
        self.assertRaises(InvalidParameters, Setting.parse, {**HALF_FREE, "margin_percentage": 1})

    def test_leaving_idle_cycles_out_changes_nothing(self):
        cloud = parse_snapshot(snapshot(*(host(name, VCPU=8) for name in "abc")))
        values = {**SHELVING, "notice_seconds": 60, "max_preemptions_per_hour": 2}
        setting = Setting.parse(values, interval=900, boot_time_limit=120, resume=True)
        for seed in range(5):
            chance = random.Random(seed)
            jobs = [
                chance.choice([spot, paying])(n / 2, chance.uniform(1, 8), chance.randint(1, 4))
                for n in range(60)
            ]
            restless = Replay(cloud, jobs, setting)
            for time in range(0, 200 * HOUR, 900):
                restless._wake_in(time)
            outcome = Replay(cloud, jobs, setting).run()
            self.assertEqual(restless.run().columns(), outcome.columns())
            self.assertGreater(outcome.resumed, 0)


TWO_HOSTS = parse_snapshot(snapshot(*(host(name, VCPU=8, MEMORY_MB=8) for name in "ab")))
AT_BOOT = Setting.parse({}, boot_time_limit=120)
MOVABLE = {MIGRATE: "true"}


def with_ram(*jobs):
    """Placement goes by RAM, so give each as much of it as it has vCPUs."""
    return [replace(job, flavor=replace(job.flavor, ram=job.flavor.vcpus)) for job in jobs]


class MovingReplayTest(testtools.TestCase):
    def outcome(self, jobs, setting=AT_BOOT, **changes):
        result = Replay(TWO_HOSTS, with_ram(*jobs), replace(setting, **changes)).run()
        return result.on_demand_refused, result.preempted, result.moved

    def test_a_move_saves_the_victim(self):
        fixed, movable = (
            [spot(0, 10, **specs), spot(0, 10, **specs), paying(2, 2, 8)] for specs in ({}, MOVABLE)
        )
        self.assertEqual((0, 1, 0), self.outcome(fixed))
        self.assertEqual((0, 0, 1), self.outcome(fixed, moves=ALL))
        self.assertEqual((0, 0, 1), self.outcome(movable))
        self.assertEqual((0, 1, 0), self.outcome(movable, moves=NONE))

    def test_packing_needs_neither(self):
        jobs = [spot(0, 10), spot(0, 10), paying(2, 2, 8)]
        self.assertEqual((0, 0, 0), self.outcome(jobs, placement=PACK, moves=ALL))

    def test_a_server_is_not_moved_again_at_once(self):
        # The spot instance leaves a for b, where the second boot needs it gone again.
        jobs = [spot(0, 10, 3, **MOVABLE), paying(0, 10, 2), paying(2, 0.01, 8)]
        for arrival, expected in ((2.02, (0, 1, 1)), (3, (0, 0, 2))):
            later = [paying(arrival, 1, 5), paying(arrival, 1, 6)]
            self.assertEqual(expected, self.outcome(jobs + later))

    def test_a_drain_moves(self):
        draining = Setting.parse({"drain_hosts": "a"})
        self.assertEqual((0, 0, 1), self.outcome([spot(0, 10, **MOVABLE)], draining))

    def test_no_host_is_ever_overfilled(self):
        cloud = parse_snapshot(snapshot(*(host(name, VCPU=8, MEMORY_MB=8) for name in "abcd")))
        values = {"min_instance_age": 0, "notice_seconds": 100}
        setting = replace(Setting.parse(values, boot_time_limit=300), moves=ALL)
        for seed in range(5):
            chance = random.Random(seed)
            jobs = [
                chance.choice([spot, paying])(n / 60, chance.uniform(0, 0.3), chance.randint(1, 6))
                for n in range(150)
            ]
            run = Replay(cloud, with_ram(*jobs), setting)

            def check(datacenter=run._datacenter):
                used = [each.inventories["VCPU"].used for each in datacenter.cloud(0).hosts]
                self.assertLessEqual(max(used), 8)
                # What admission is shown, by the running totals and by a sum over the hosts.
                for usage in datacenter.usage, datacenter.usage.after(()):
                    self.assertEqual((32, 32 - sum(used)), usage.totals("VCPU"))

            self.assertGreater(run.run(check).moved, 0)
