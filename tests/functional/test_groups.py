"""Server groups and ranks on the real services."""

from tests.functional import scheduling
from tests.functional.preempting import OLD, RACK
from watcher_preemptible_sandbox import layout

RANK = "lifecycle:preempt_rank"


class GroupsTest(scheduling.SchedulingTestCase):
    def flavor_with(self, rule):
        specs = {**layout.SPOT, "lifecycle:preempt_group": rule}
        self.cloud.create_flavor(f"spot.{rule}", vcpus=2, extra_specs=specs)
        return f"spot.{rule}"

    def boot_in_turn(self, flavor, *places):
        """Boot one server for each pair of host and group. Return them, the oldest first."""
        servers = [self.cloud.boot(flavor, host, group=group, wait=False) for host, group in places]
        for younger, server in enumerate(reversed(servers)):
            self.cloud.wait_for_status(server, "ACTIVE")
            self.cloud.backdate(server, 2 * OLD + 10 * younger)
        return servers

    def test_of_two_interleaved_jobs_a_boot_takes_one_whole(self):
        self.only("compute-1", "compute-2")
        jobs = [self.cloud.create_group("soft-anti-affinity") for _ in range(2)]
        places = [(host, job) for host in ("compute-1", "compute-2") for job in jobs * 2]
        servers = self.boot_in_turn(self.flavor_with("together"), *places)
        first, second = servers[::2], servers[1::2]

        self.cloud.boot("ondemand.large")

        self.wait_for_plans_to_end()
        self.assertDeleted(*first)
        self.assertUntouched(*second)
        history = self.cloud.openstack("preemptible", "history", "-f", "value", "-c", "Reason")
        self.assertEqual(2, history.stdout.count("goes together with"), history.stdout)

    def test_a_plan_takes_one_of_three_workers_and_a_job_beyond_its_scope(self):
        cluster, job = (self.cloud.create_group("soft-anti-affinity") for _ in range(2))
        workers = self.boot_in_turn(self.flavor_with("apart"), *[("compute-1", cluster)] * 3)
        places = ("compute-1", job), ("compute-2", job)
        batch = self.boot_in_turn(self.flavor_with("together"), *places)
        for server in workers:
            self.cloud.backdate(server, 3 * OLD - workers.index(server))

        self.preempt(RACK, cpu_free_percentage=50)

        self.assertDeleted(workers[0], *batch)
        self.assertUntouched(*workers[1:])

    def test_a_rank_changes_nothing_for_another_project(self):
        self.only("compute-1", "compute-2")
        (dear,) = self.old(1, "spot.large", age=4 * OLD, metadata={RANK: "10"})
        (bobs,) = self.old(1, "spot.large", age=3 * OLD, user="bob", metadata={RANK: "none"})
        cheap = self.old(1, "spot.large", "compute-2")
        self.cloud.boot("ondemand.large", "compute-2")

        self.cloud.boot("ondemand.large")
        self.assertDeleted(*cheap)
        self.assertUntouched(dear, bobs)

        self.cloud.boot("ondemand.large")
        self.assertDeleted(dear)
        self.assertUntouched(bobs)
