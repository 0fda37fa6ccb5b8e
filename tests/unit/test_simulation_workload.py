import csv
import io

import fixtures
import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import sampling
from tests.unit.engine.clouds import host, provider, snapshot
from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import FLAG, Flavor
from watcher_preemptible.model.request import flavor_resources
from watcher_preemptible.ops.simulation.devices import holds_device
from watcher_preemptible.ops.simulation.doubts import doubts
from watcher_preemptible.ops.simulation.workload import MAX_BYTES, read_workload
from watcher_preemptible.readers.snapshot import parse_snapshot

FLAVORS = {
    "cheap": Flavor("cheap", 2, 2048, 0, extra_specs={FLAG: "true"}),
    "dear": Flavor("dear", 1, 512, 0, id="7"),
    "roomy": Flavor("roomy", 1, 512, 80, ephemeral=5),
}
NO_HOSTS = Cloud(0, [], flavors=FLAVORS)
SEEDED = settings(derandomize=True, max_examples=sampling.cases(60), deadline=None, database=None)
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
    "```\n|arrival|end|flavor|\n|---|--:|---|\n|10|5410|cheap|\n|70|70.5|'dear|\n```",
    "Start|End|NCPUS|ReqMem|Spot\n2026-01-01T00:00:00|2026-01-01T01:30:00|2|2G|y\n"
    "2026-01-01T00:01:00|2026-01-01T00:01:00.500|1|512M|n\n",
    "arrival,start,duration,end,flavor\n0,x,5400,x,cheap\n60,x,,60.5,dear\n",
    HEADER + "0,5400,2,2048,yes\n" + HEADER + "60,0.5,1,512,no",
    "name," + HEADER + "a,0,5400,2,2048,1\nb,60,0.5,1,512,0\nSum,60,5400.5,3,2560,1",
    "name," + HEADER + "a,0,5400,2,2048,yes\nb,60,0.5,1,512,no\nGrand Total,,5400.5,3,2560,",
    "flavor,arrival,duration\ncheap,0,5400\ndear,60,0.5\nTotal,60,5400.5",
    HEADER + "0,5400,2,2048,yes\n60,0.5,1,512,no\nTotal,5400.5,3,2560,",
    'arrival,duration,note,flavor\n0,5400,"two\nlines, ""too""",cheap\n60,0.5,3" disk,dear',
    b"arrival,duration,flavor,r\xe9f\n0,5400,cheap,Andr\xe9\n60,0.5,dear,",
]

REFUSED = [
    ("", "no row names the columns arrival and duration"),
    (HEADER, "no rows"),
    ("arrival,duration,vcpus,spot\n", "line 1: add the column flavor"),
    ("arrival,duration,flavor,size\n", "flavor is repeated"),
    (
        "arrival,duration,flavor\n" + "0,1,huge\n" * 7 + "0,1,dear\n0,1,tiny\n",
        "huge (lines 2, 3, 4, 5, 6 and 2 more), tiny (line 10). If it is retired, give",
    ),
    ("arrival,end,flavor\n5,4,dear\n", "line 2: end is before arrival"),
    (HEADER + "0,2 months,1,1,no\n", "2-02:00:00"),
    (HEADER + "0,-2 days,1,1,no\n", "duration is '-2 days'"),
    (HEADER + "0,1,1G,1,no\n", "vcpus is '1G'"),
    (HEADER + "0,1,1,4Gx,no\n", "ram is '4Gx'"),
    ('arrival,duration,flavor,name\n0,1,dear,a\n0,1,dear,"b\n0,1,dear,c\n', "line 3: a quote is"),
    ('arrival,duration,flavor,name\n0,1,dear,"a\n0,1,dear,b"\n0,1,dear,c', "line 2: a quote is"),
    ('arrival,duration,flavor,name\n0,1,dear,"a\n0,1,dear\n0,1,dear,"c"', "line 2: a quote is"),
    ('arrival,duration,flavor,name,spot\n0,1,dear,"a,yes', "line 2: a quote is"),
    ('arrival,duration,flavor\n0,1,"dear\n' + "0,1,dear\n" * 20_000, "line 2: a quote is"),
    ('"March\narrival,duration,flavor\n0,1,dear\n', "line 1: a quote is"),
    (b"arrival,duration,flavor,project\n0,1,dear,a\n0,1,dear,\xe9", "line 3: project is not UTF-8"),
    (b"arrival,duration,flavor,group\n0,1,dear,\xe9", "line 2: group is not UTF-8"),
    (b"arrival,duration,flavor\n0,1,d\xe9ar", "line 2: flavor is not UTF-8"),
    ("arrival,duration,flavor,is_spot\n0,1,dear,maybe", "line 2: is_spot is 'maybe'"),
    ("arrival,duration,flavor,spot,is_spot\n0,1,dear,no,1", "line 2: spot and is_spot disagree"),
    ("project," + HEADER + "Total,0,soon,1,1,no", "line 2: duration is 'soon'"),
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


class WorkloadCase(testtools.TestCase):
    def jobs(self, text, date_format=None, cloud=NO_HOSTS):
        path = self.useFixture(fixtures.TempDir()).join("workload.csv")
        with open(path, "wb") as file:
            file.write(text if isinstance(text, bytes) else text.encode())
        self.warnings = []
        return read_workload(path, cloud, date_format, self.warnings.append).jobs

    def read(self, *arguments, **options):
        return [
            (job.arrival, job.duration, flavor_resources(job.flavor), job.flavor.preemptible)
            for job in self.jobs(*arguments, **options)
        ]


class WorkloadTest(WorkloadCase):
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
        self.read("arrival,duration,flavor,Cores,program,score,members\n0,1,dear,1,a,2,3\n")
        self.assertIn("The column cores is ignored", *self.warnings)

    def test_local_dates(self):
        text = "arrival,duration,flavor\n1/2/2026 23:59,5400,cheap\n2/2/2026 0:00,0.5,dear\n"
        self.assertEqual(EXPECTED, self.read(text, "%d/%m/%Y %H:%M"))

    def test_other_classes(self):
        (job,) = self.read("arrival,duration,vcpus,ram,spot,resources:pgpu\n0,1,1,0,no,4\n")
        self.assertEqual({"VCPU": 1, "PGPU": 4}, job[2])

    def test_the_spot_column_overrides_the_flavor(self):
        jobs = self.read("arrival,duration,flavor,spot\n0,1,cheap,no\n1,1,dear,yes\n")
        self.assertEqual([False, True], [job[3] for job in jobs])

    def test_other_titles_of_the_spot_column(self):
        for title in "is_spot", "IsSpot", "Is Preemptible?", "Spot (y/n)", "spot instance":
            jobs = self.read(f"arrival,duration,flavor,{title}\n0,1,cheap,no\n1,1,dear,yes\n")
            self.assertEqual(([False, True], []), ([job[3] for job in jobs], self.warnings), title)

    def test_an_ignored_column_that_may_say_what_is_spot(self):
        for title in "on_demand", "spot_price":
            self.read(f"arrival,duration,flavor,{title}\n0,1,dear,1\n")
            self.assertIn(f"The column {title} is ignored", *self.warnings)

    def test_a_history_needs_no_spot_column(self):
        (job,) = self.read("arrival,duration,vcpus,ram\n0,1,2,512")
        self.assertEqual((0, 1, {"VCPU": 2, "MEMORY_MB": 512}, False), job)

    def test_a_project_may_be_named_like_a_total(self):
        for header, rest in ("arrival,duration,flavor\n", "dear"), (HEADER, "1,1,no"):
            rows = "".join(f"{name},0,1,{rest}\n" for name in ("Total", "sum", "totals"))
            jobs = self.jobs(f"project,{header}{rows}")
            self.assertEqual(["Total", "sum", "totals"], [job.project for job in jobs])

    def test_a_flavor_may_be_named_like_a_total(self):
        cloud = Cloud(0, [], flavors={"sum": FLAVORS["dear"]})
        self.assertEqual(1, len(self.jobs("flavor,arrival,duration\nsum,0,1", cloud=cloud)))

    @SEEDED
    @given(
        st.lists(st.text('ab",;| \né', min_size=1, max_size=4) | st.just("Total"), min_size=1),
        st.sampled_from(",;\t|"),
        st.integers(0, 3),
    )
    def test_every_row_that_a_csv_writer_wrote_is_read(self, names, delimiter, place):
        writer = csv.writer(text := io.StringIO(), delimiter=delimiter)
        rows = [(["0", "1", "dear"], name) for name in names]
        for cells, name in [(["arrival", "duration", "flavor"], "project"), *rows]:
            writer.writerow([*cells[:place], name, *cells[place:]])
        jobs = self.jobs(text.getvalue())
        self.assertEqual([name.strip() or None for name in names], [job.project for job in jobs])

    @SEEDED
    @given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 1), st.booleans()), max_size=3))
    def test_stray_quotes_never_drop_a_row_in_silence(self, strays):
        names = [["a", "b"] for _ in range(5)]
        for row, column, in_front in strays:
            old = names[row][column]
            names[row][column] = f'"{old}' if in_front else f'{old}"'
        rows = "".join(f"{first},0,1,dear,{last}\n" for first, last in names)
        try:
            self.assertEqual(5, len(self.jobs(f"name,arrival,duration,flavor,note\n{rows}")))
        except InvalidFile as error:
            self.assertRegex(str(error), r": line [2-6]: ")
            self.assertTrue(strays)

    def test_a_file_past_the_limit_is_not_read(self):
        with open(path := self.useFixture(fixtures.TempDir()).join("huge.csv"), "wb") as file:
            file.truncate(MAX_BYTES + 1)
        error = self.assertRaises(InvalidFile, read_workload, path, NO_HOSTS)
        self.assertEqual(f"{path}: is larger than the limit of 1024 MiB", str(error))

    def test_groups(self):
        jobs = self.jobs("arrival,duration,flavor,group\n0,1,cheap,a\n0,1,cheap,\n0,1,dear,b")
        self.assertEqual(["a", None, "b"], [job.group for job in jobs])
        self.assertIn("group of 1 spot server has no effect", [*doubts(NO_HOSTS, jobs, [])][-1])

    def test_gpus_are_counted_in_the_class_that_the_hosts_have(self):
        for parts, name in (
            ([host("h", VCPU=8, PGPU=2, VGPU=2)], "PGPU"),
            ([host("h", VCPU=8), provider("card", "h", VGPU=2)], "VGPU"),
            ([host("h", VCPU=8, CUSTOM_GPU_A100=2)], "CUSTOM_GPU_A100"),
        ):
            rows = "".join(f"0,1,1,0,{gpus}\n" for gpus in ("2", "0.5", "a100:2", "0", "none", ""))
            cloud = parse_snapshot(snapshot(*parts))
            jobs = self.read("arrival,duration,vcpus,ram,GPUs\n" + rows, cloud=cloud)
            self.assertEqual([2, 1, 2, 0, 0, 0], [job[2].get(name, 0) for job in jobs])

    def test_gpus_that_cannot_be_counted_still_tie_a_server_to_its_host(self):
        jobs = self.jobs("arrival,duration,flavor,gpu\n0,1,cheap,2\n0,1,cheap,A100\n0,1,cheap,0")
        self.assertEqual([True, True, False], [holds_device(job.flavor) for job in jobs])
        self.assertIn("GPUs of 2 servers take no room", [*doubts(NO_HOSTS, jobs, [])][-1])

    def test_refusals(self):
        for text, words in REFUSED:
            self.assertIn(words, str(self.assertRaises(InvalidFile, self.read, text)))
