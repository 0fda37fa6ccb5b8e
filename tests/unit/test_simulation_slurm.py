"""Workloads in the forms that Slurm's sacct writes."""

from hypothesis import given
from hypothesis import strategies as st

from tests.unit.engine.clouds import HOUR, host, snapshot
from tests.unit.test_simulation_workload import SEEDED, WorkloadCase
from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.readers.snapshot import parse_snapshot

CLOUD = parse_snapshot(snapshot(host("h", VCPU=64, PGPU=8)))
RAN = "2026-05-04T06:00:00|01:00:00"
SMALL = {"VCPU": 4, "MEMORY_MB": 8192}


class SlurmTest(WorkloadCase):
    def sizes(self, titles, *rows):
        """Return the count and the size of each job's servers."""
        jobs = self.jobs("\n".join([f"Start|Elapsed|{titles}", *rows]), cloud=CLOUD)
        return [(job.count, flavor_resources(job.flavor)) for job in jobs]

    def test_spellings_of_one_job(self):
        for titles, cells in (
            ("NCPUS|ReqMem", "4|8G"),
            ("AllocCPUS|ReqMem|", "4|2048Mc|"),
            ("NCPUS|AllocCPUS|ReqMem|NNodes", "4|4|8Gn|1"),
            ("AllocTRES", "billing=9,cpu=4,mem=8G,node=1"),
            ("NCPUS|ReqMem|AllocTRES", "4|500Mc|cpu=4,mem=8192M,node=1"),
            ("NCPUS|ram|AllocTRES", "4|8G|cpu=2,mem=1G"),
        ):
            self.assertEqual([(1, SMALL)], self.sizes(titles, f"{RAN}|{cells}"), titles)
            self.assertEqual([], self.warnings)

    def test_gpus(self):
        for tres in (
            "gres/gpu=2",
            "gres/gpu:a100=2,gres/gpu=2",
            "gres/gpu:a100=1,gres/gpu:v100=1,gres/gpumem=40G",
        ):
            sizes = self.sizes("AllocTRES", f"{RAN}|cpu=4,{tres},mem=8G")
            self.assertEqual([(1, {**SMALL, "PGPU": 2})], sizes, tres)

    def test_steps_are_skipped(self):
        ids = "7 7.batch 7.extern 7.0 7.inte+ 8_1 8_1.batch 8_1.12 9+0 9+0.0 6.batch"
        rows = [f"{RAN}|{each}|4|8G" for each in ids.split()]
        for title in "JobID", "JobIDRaw", "Job ID":
            self.assertEqual([(1, SMALL)] * 3, self.sizes(f"{title}|NCPUS|ReqMem", *rows))
        rows = [f"{RAN}|{name}|4|8G" for name in ("batch", "batch", "extern", "sum")]
        self.assertEqual(2, len(self.sizes("JobName|NCPUS|ReqMem", *rows)))

    def test_an_id_with_a_dot_need_not_be_a_step(self):
        rows = [f"{RAN}|{each}|4|8G" for each in ("7.0", "8.0", "9.server")]
        self.assertEqual(3, len(self.sizes("JobID|NCPUS|ReqMem", *rows)))

    def test_jobs_that_never_started_are_counted_in_a_note(self):
        sizes = self.sizes(
            "NCPUS|ReqMem|AllocTRES",
            f"{RAN}|4|8G|cpu=4",
            "None|00:00:00|0|8G|",
            "Unknown|00:00:00|4|8G|",
            "2026-05-04T05:00:00|00:00:00|4|8G|",
        )
        self.assertEqual([(1, SMALL)], sizes)
        self.assertEqual(["Skipped 3 jobs that never started (lines 3, 4, 5)."], self.warnings)

    def test_nodes_share_the_sizes_of_their_job(self):
        for titles, cells in (
            ("NNodes|NCPUS|ReqMem", "3|12|24G"),
            ("NNodes|NCPUS|ReqMem", "3|12|8Gn"),
            ("NNodes|NCPUS|ReqMem", "3|12|2Gc"),
            ("AllocTRES", "cpu=10,mem=24G,node=3"),
        ):
            self.assertEqual([(3, SMALL)], self.sizes(titles, f"{RAN}|{cells}"), cells)
        self.assertEqual(2048, self.sizes("NNodes|NCPUS|ReqMem", f"{RAN}|2K|2048|1Gn")[0][0])

    @SEEDED
    @given(st.integers(1, 50), st.integers(1, 64), st.integers(1, 9999), st.integers(1, 8))
    def test_each_node_gets_its_part(self, nodes, cpus, megabytes, gpus):
        tres = f"cpu={nodes * cpus},gres/gpu={nodes * gpus},mem={nodes * megabytes}M,node={nodes}"
        self.assertEqual(
            [(nodes, {"VCPU": cpus, "MEMORY_MB": megabytes, "PGPU": gpus})],
            self.sizes("AllocTRES", f"{RAN}|{tres}"),
        )

    def test_the_account_is_the_project_and_a_unix_group_is_no_server_group(self):
        (job,) = self.jobs(f"Start|Elapsed|Account|Group|AllocTRES\n{RAN}|lab|staff|cpu=1,mem=1G")
        self.assertEqual(("lab", None, HOUR), (job.project, job.group, job.duration))

    def test_refusals(self):
        for titles, cells, words in (
            ("NNodes|NCPUS|ReqMem", "10001|4|8G", "line 2: nnodes is '10001': write a number from"),
            ("AllocTRES", "cpu=4,mem+", "line 2: alloctres is 'cpu=4,mem+': write it as sacct"),
            ("AllocTRES", "cpu=4", "line 2: ram is empty"),
        ):
            error = self.assertRaises(InvalidFile, self.sizes, titles, f"{RAN}|{cells}")
            self.assertIn(words, str(error))
