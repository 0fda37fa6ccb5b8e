import fixtures
import testtools

from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.model.flavor import FLAG, Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.ops.simulation.workload import read_workload

FLAVORS = {
    "cheap": Flavor("cheap", 2, 2048, 0, extra_specs={FLAG: "true"}),
    "dear": Flavor("dear", 1, 512, 0, id="7"),
    "roomy": Flavor("roomy", 1, 512, 80, ephemeral=5),
}
HEADER = "arrival,duration,vcpus,ram,spot\n"
EXPECTED = [
    (0, 5400, {"VCPU": 2, "MEMORY_MB": 2048}, True),
    (60, 0.5, {"VCPU": 1, "MEMORY_MB": 512}, False),
]

SAME = [
    HEADER + "100,5400,2,2048,yes\n160,0.5,1,512,no",
    HEADER + '160,.5,1.0,512,\n\n,,,,\n100,1:30:00,2,"2,048",x\n',
    "\ufeffArrival;Duration;vCPUs;RAM MB;Spot\r\n0;1:30;2;2 048;TRUE\r\n60;0,5;1;512;FALSE\r\n",
    "March\n\nname\tarrival\tduration\tsize\nA\t0\t5400\tcheap\nB\t60\t5E-01\t7\nTotal\t60\t5400.5\n",
    "arrival,duration,flavor\n2026-01-31 23:59,5400,cheap\n2026-02-01T01:00:00+01:00,0.5,dear\n",
    HEADER + "0,0-01:30:00,2,2G,yes\n1m,0.5s,1,0.5 GiB,no",
    HEADER + "0 days 00:00:00,0 days 01:30:00,2,2gb,1\n0 days 00:01:00,0 days 00:00:00.5,1,512M,0",
    "|arrival|end|flavor|\n|---|--:|---|\n|10|5410|cheap|\n|70|70.5|'dear|\n",
    "Start|End|NCPUS|ReqMem|Spot\n2026-01-01T00:00:00|2026-01-01T01:30:00|2|2G|y\n"
    "2026-01-01T00:01:00|2026-01-01T00:01:00.500|1|512M|n\n",
    "arrival,start,duration,end,flavor\n0,x,5400,x,cheap\n60,x,,60.5,dear\n",
]

REFUSED = [
    ("", "no row names the columns arrival and duration"),
    (HEADER, "no rows"),
    ("arrival,duration,vcpus,ram\n", "line 1: add the column flavor"),
    ("arrival,duration,flavor,size\n", "flavor is repeated"),
    (
        "arrival,duration,flavor\n" + "0,1,huge\n" * 7 + "0,1,dear\n0,1,tiny\n",
        "huge (lines 2, 3, 4, 5, 6 and 2 more), tiny (line 10). If it is retired, give",
    ),
    ("arrival,end,flavor\n5,4,dear\n", "line 2: end is before arrival"),
    (HEADER + "0,2 months,1,1,no\n", "2-02:00:00"),
    (HEADER + "0,-2 days,1,1,no\n", "duration is '-2 days'"),
    (HEADER + "0,1,1G,1,no\n", "vcpus is '1G'"),
    (HEADER + "0,1,1,4Gc,no\n", "ram is '4Gc'"),
    ("arrival;duration;vcpus;ram;spot\n0;1;1;1.500M;no\n", "for thousands or for decimals"),
    ("arrival;duration;flavor\n0;1.500;dear\n", "for thousands or for decimals"),
    (HEADER + "01/02/2026 08:00,1,1,1,no\n", "--date-format"),
    (HEADER + "0,1,1,1,no\n2026-01-01,1,1,1,no\n", "line 3: arrival"),
    (HEADER + "46036.25,1,1,1,no\n", "day numbers"),
    (HEADER + "0,-1,1,1,no\n", "duration is '-1'"),
    (HEADER + "0,nan,1,1,no\n", "duration is 'nan'"),
    (HEADER + "0,1,1.5,1,no\n", "whole number"),
    (HEADER + "0,1,1,1,maybe\n", "yes or no"),
    (HEADER + "0,1,0,0,no\n", "asks for no resources"),
    (HEADER + "0,1,1\n", "ram is empty"),
    (HEADER + "0,1,1,2,048,no\n", "more cells"),
    ("arrival,duration,vcpus,ram,spot,resources:GPU\n0,1,1,1,no,1\n", "resource class"),
]


class WorkloadTest(testtools.TestCase):
    def read(self, text, date_format=None):
        path = self.useFixture(fixtures.TempDir()).join("workload.csv")
        with open(path, "wb") as file:
            file.write(text.encode())
        self.warnings = []
        return [
            (job.arrival, job.duration, flavor_resources(job.flavor), job.flavor.preemptible)
            for job in read_workload(path, FLAVORS, date_format, self.warnings.append)
        ]

    def test_spellings_of_one_workload(self):
        for text in SAME:
            self.assertEqual(EXPECTED, self.read(text), text)
            self.assertEqual([], self.warnings)

    def test_durations_of_days(self):
        for text in ("2-02:00:00", "2 days 02:00:00", '"2 days, 2:00:00"', "50:00", "2d 2h"):
            (job,) = self.read(f"arrival,duration,flavor\n0,{text},dear\n")
            self.assertEqual(50 * 3600, job[1], text)

    def test_a_size_with_a_unit_is_read_in_its_columns_unit(self):
        (job,) = self.read("arrival,duration,vcpus,ram,disk,spot\n0,1,1,8G,1.5T,no\n")
        self.assertEqual({"VCPU": 1, "MEMORY_MB": 8192, "DISK_GB": 1536}, job[2])

    def test_a_server_without_an_end_runs_until_the_last_time(self):
        for rows, durations in (
            ("5,,dear\n10,90,dear\n20,,dear", [95, 90, 80]),
            ("5,,dear\n10,1,dear\n20,,dear", [15, 1, 0]),
        ):
            jobs = self.read("arrival,duration,flavor\n" + rows)
            self.assertEqual(durations, [job[1] for job in jobs])
            self.assertIn("2 servers without an end", *self.warnings)

    def test_a_row_of_a_retired_flavor_has_its_own_size(self):
        jobs = self.read("flavor," + HEADER + "old,0,5400,2,2048,yes\ndear,60,0.5,9,9,no")
        self.assertEqual(EXPECTED, jobs)
        self.assertIn("old (line 2)", *self.warnings)

    def test_a_root_volume_takes_no_disk_of_the_host(self):
        jobs = self.read("arrival,duration,flavor,boot_from_volume\n0,1,roomy,no\n1,1,roomy,yes")
        self.assertEqual([85, 5], [job[2]["DISK_GB"] for job in jobs])

    def test_an_ignored_column_that_looks_like_a_resource(self):
        self.read("arrival,duration,flavor,GPUs,program,score,members\n0,1,dear,1,a,2,3\n")
        self.assertIn("The column gpus is ignored", *self.warnings)

    def test_local_dates(self):
        text = "arrival,duration,flavor\n1/2/2026 23:59,5400,cheap\n2/2/2026 0:00,0.5,dear\n"
        self.assertEqual(EXPECTED, self.read(text, "%d/%m/%Y %H:%M"))

    def test_other_classes(self):
        (job,) = self.read("arrival,duration,vcpus,ram,spot,resources:pgpu\n0,1,1,0,no,4\n")
        self.assertEqual({"VCPU": 1, "PGPU": 4}, job[2])

    def test_the_spot_column_overrides_the_flavor(self):
        jobs = self.read("arrival,duration,flavor,spot\n0,1,cheap,no\n1,1,dear,yes\n")
        self.assertEqual([False, True], [job[3] for job in jobs])

    def test_refusals(self):
        for text, words in REFUSED:
            self.assertIn(words, str(self.assertRaises(InvalidFile, self.read, text)))
