"""Replays under an audit file. Each host has 8 vCPUs, and servers fill ``a`` first."""

import json
from dataclasses import replace
from pathlib import Path

import fixtures
import testtools

from tests.unit.engine.clouds import host, snapshot
from tests.unit.test_simulation import HALF_FREE, SHELVING, counts, paying, spot
from watcher_preemptible.common.errors import InvalidFile, InvalidParameters
from watcher_preemptible.model.flavor import GROUP, TOGETHER
from watcher_preemptible.ops.simulation.doubts import doubts
from watcher_preemptible.ops.simulation.pools import SimulatedPools
from watcher_preemptible.ops.simulation.replay import Replay
from watcher_preemptible.ops.simulation.setting import ALL
from watcher_preemptible.readers.snapshot import parse_snapshot

CLOUD = parse_snapshot(snapshot(*(host(name, VCPU=8, aggregates=[name]) for name in "ab")))
FULL = [spot(0, 10)] * 4
NO_HEADROOM = {"cpu_free_percentage": 0}


def pool(aggregate, parameters=NO_HEADROOM, exclude=None, **fields):
    scope = {"aggregates": aggregate, "exclude": exclude or {}}
    entry = {"name": aggregate, "interval": 60, "mode": "act", "scope": scope}
    return {**entry, "parameters": parameters, **fields}


class SimulatedPoolsTest(testtools.TestCase):
    def setting(self, *audits, values=None, **options):
        file = Path(self.useFixture(fixtures.TempDir()).join("audits.yaml"))
        file.write_text(json.dumps({"audits": audits}))
        return SimulatedPools(str(file), lambda: CLOUD).setting(values or {}, **options)

    def replay(self, jobs, *audits, **options):
        return Replay(CLOUD, jobs, self.setting(*audits, **options)).run()

    def test_each_pool_keeps_its_own_headroom_at_its_own_interval(self):
        slow = pool("b", {"cpu_free_percentage": 100}, interval="4h")
        self.assertEqual((0, 3, 9 + 6 + 6), counts(self.replay(FULL, pool("a", HALF_FREE), slow)))

    def test_given_values_win(self):
        outcome = self.replay(FULL, pool("a"), pool("b"), values=HALF_FREE)
        self.assertEqual(2, outcome.preempted)

    def test_a_watching_pool_preempts_for_nobody(self):
        watching = pool("a", HALF_FREE, mode="watch")
        jobs = [*FULL, paying(2, 1, 8), paying(2, 1, 8)]
        outcome = self.replay(jobs, watching, pool("b"), boot_time_limit=120)
        self.assertEqual((1, 2, 16), counts(outcome))
        self.assertEqual((2, 0, 0), counts(self.replay(jobs, watching, boot_time_limit=120)))

    def test_one_pools_terms_bind_the_cycles_of_another(self):
        everywhere = pool(["a", "b"], {"cpu_free_percentage": 100}, name="all")
        patient = pool("a", {**NO_HEADROOM, "min_instance_age": "6h"})
        self.assertEqual((0, 4, 4 + 4 + 9 + 9), counts(self.replay(FULL, everywhere, patient)))

    def test_a_boot_gives_the_notice_of_the_victims_pool(self):
        pools = [pool(name, {**NO_HEADROOM, "notice_seconds": 72}) for name in "ab"]
        outcome = self.replay([*FULL, paying(2, 1)], *pools, boot_time_limit=120)
        self.assertEqual((0, 1, 7.98), counts(outcome))

    def test_a_cycle_takes_a_group_whole_from_every_pool_that_acts(self):
        members = [replace(spot(0, 10, 8, **{GROUP: TOGETHER}), group="g")] * 2
        for mode, victims in ("act", 2), ("watch", 1):
            outcome = self.replay(members, pool("a", HALF_FREE), pool("b", mode=mode))
            self.assertEqual(victims, outcome.preempted)

    def test_no_move_leaves_its_pool(self):
        jobs = [spot(0, 10), paying(0, 1), spot(0, 10), paying(2, 1, 8)]
        for pools, expected in (
            ([pool(["a", "b"], name="all")], (0, 1)),
            ((pool("a"), pool("b")), (1, 0)),
        ):
            setting = replace(self.setting(*pools, boot_time_limit=120), moves=ALL)
            outcome = Replay(CLOUD, jobs, setting).run()
            self.assertEqual(expected, (outcome.preempted, outcome.moved))

    def test_an_excluded_project_is_spared_by_cycles_and_boots(self):
        pools = [pool(name, HALF_FREE, {"projects": "bob"}) for name in "ab"]
        jobs = [*(replace(job, project="bob") for job in FULL), paying(2, 1)]
        self.assertEqual((1, 0, 0), counts(self.replay(jobs, *pools)))
        booting = [{**each, "parameters": NO_HEADROOM} for each in pools]
        self.assertEqual((1, 0, 0), counts(self.replay(jobs, *booting, boot_time_limit=120)))
        self.assertIn("excluded project bob", *doubts(CLOUD, FULL, [self.setting(*pools)]))

    def test_the_headroom_filter_closes_only_the_pool_that_is_short(self):
        outcome = self.replay(FULL, pool("a", HALF_FREE), pool("b"), headroom_filter=True)
        self.assertEqual((1, 0), (outcome.spot_refused, outcome.preempted))

    def test_a_resumption_audit_brings_back_only_its_own(self):
        jobs = [spot(0, 10, 2), paying(0, 3)]
        for aggregate, resumed in ("a", 1), ("b", 0):
            back = pool(aggregate, HALF_FREE, name="back", strategy="workload_resumption")
            self.assertEqual(resumed, self.replay(jobs, pool("a", SHELVING), back).resumed)

    def test_resumption_leaves_every_pool_its_headroom(self):
        eager = {**NO_HEADROOM, "margin_percentage": 0}
        back = pool("a", eager, name="back", strategy="workload_resumption")
        outcome = self.replay([spot(0, 10), spot(0, 10)], pool("a", SHELVING), back)
        self.assertEqual((1, 1), (outcome.preempted, outcome.resumed))

    def test_mistakes(self):
        for audit, words in (
            (pool("c"), "scope.aggregates: the simulated hosts have no aggregate named c"),
            (pool("a", exclude={"hosts": "x"}), "scope.exclude.hosts: the simulated hosts have no"),
        ):
            self.assertIn(words, str(self.assertRaises(InvalidFile, self.setting, audit)))
        values = {"margin_percentage": 1}
        self.assertRaises(InvalidParameters, self.setting, pool("a"), values=values)
