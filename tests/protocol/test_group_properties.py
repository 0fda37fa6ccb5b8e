"""Random clouds with groups and ranks, on which boots, a cycle and a drain come at once."""

import functools
import os
import random
from collections import Counter

import testtools

from tests.protocol.site import ALICE, Site
from tests.protocol.world import BOB, US, Group
from tests.sampling import cases
from watcher_preemptible.model.flavor import GROUP
from watcher_preemptible.model.rank import RANK_KEY

SEEDS = int(os.environ.get("WATCHER_PREEMPTIBLE_SEEDS", cases(60)))
HOSTS = "abcd"
FILLINGS = [(4, 4), (4, 2, 2), (2, 2, 2, 2)]
RULES = {"spot": "together", "shelve": "together", "move": "apart"}


class Run:
    """The same seed gives the same cloud and the same boots, with and without the keys."""

    def __init__(self, seed, with_keys, **terms):
        chance = random.Random(seed)
        self.site = site = Site(*HOSTS, delete=chance.choice((0, 3)), shelve=chance.choice((1, 4)))
        for kind, rule in RULES.items() if with_keys else ():
            for vcpus in (2, 4):
                site.set_property(f"{kind}.{vcpus}", GROUP, rule)
        members = {name: [] for name in ("job-1", "job-2", "job-3", "cluster")}
        for host in HOSTS:
            for vcpus in chance.choice(FILLINGS):
                kind = chance.choice([*RULES, "spot", "ondemand"])
                project, job = chance.choice((ALICE, BOB)), f"job-{chance.randint(1, 4)}"
                guest = site.server(host, f"{kind}.{vcpus}", project, chance.randint(100, 999))
                rank = chance.choice(("-1", "3", "x", "0"))
                if kind != "ondemand" and with_keys:
                    guest.metadata[RANK_KEY] = rank
                    members.get("cluster" if kind == "move" else job, []).append(guest)
        site.world.groups += [Group("soft-affinity", some) for some in members.values() if some]
        self.jobs = [some for name, some in members.items() if name != "cluster"]
        notice = chance.choice((0, 0, 8))
        self.pool = site.pool("all", min_instance_age=0, notice_seconds=notice, **terms)
        self.chance = chance

    def boot(self, count):
        for _ in range(count):
            flavor = f"ondemand.{self.chance.choice((2, 4, 4, 8))}"
            boot = functools.partial(self.site.scheduler.boot, flavor)
            self.site.loop.spawn(boot, after=self.chance.choice((0, 0, 1, 5)))

    def served(self):
        self.site.loop.run()
        return [answer is None for answer in self.site.scheduler.answers.values()]


class GroupPropertiesTest(testtools.TestCase):
    def test_a_job_goes_whole_or_not_at_all_and_nobody_twice(self):
        lost = 0
        for seed in range(SEEDS):
            run = Run(seed, with_keys=True, cpu_free_percentage=25)
            run.boot(run.chance.randint(1, 3))
            if (other_work := run.chance.choice(("cycle", "drain", None))) == "cycle":
                run.site.cycle(run.pool)
            elif other_work:
                run.site.drain("a")
            run.served()
            taken = run.site.taken()
            for job in run.jobs:
                gone = [each.id in taken for each in job]
                self.assertLess(len(set(gone)), 2, f"seed {seed}")
                lost += sum(gone) > 1
            for guest in run.site.servers:
                ours = Counter(verb for verb, _at, author in guest.orders if author == US)
                self.assertLessEqual(ours["delete"] + ours["shelve"], 1, f"seed {seed}")
        self.assertGreater(lost, SEEDS // 2)

    def test_no_key_fails_a_boot_that_is_served_without_it(self):
        served = 0
        for seed in range(SEEDS):
            cap = ({}, {"max_preemptions": 2}, {"max_preemptions_per_hour": 3})[seed % 3]
            plain, keyed = (Run(seed, with_keys, **cap) for with_keys in (False, True))
            plain.boot(1)
            keyed.boot(1)
            self.assertEqual(plain.served(), keyed.served(), f"seed {seed}")
            served += all(keyed.served())
        self.assertGreater(served, SEEDS // 2)
