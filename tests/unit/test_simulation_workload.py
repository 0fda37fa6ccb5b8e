import fixtures
import testtools

from watcher_preemptible.engine.demand import flavor_resources
from watcher_preemptible.engine.errors import InvalidFile
from watcher_preemptible.engine.flavor import FLAG, Flavor
from watcher_preemptible.simulation.workload import read_workload

FLAVORS = {
    "cheap": Flavor("cheap", 2, 2048, 0, extra_specs={FLAG: "true"}),
    "dear": Flavor("dear", 1, 512, 0, id="7"),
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
]

REFUSED = [
    ("", "no row names the columns arrival and duration"),
    (HEADER, "no rows"),
    ("arrival,duration,vcpus,ram\n", "line 1: add the column flavor"),
    ("arrival,duration,flavor,size\n", "flavor is repeated"),
    ("arrival,duration,flavor\n0,1,huge\n", "line 2: no flavor has the name or id huge"),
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
        return [
            (job.arrival, job.duration, flavor_resources(job.flavor), job.flavor.preemptible)
            for job in read_workload(path, FLAVORS, date_format)
        ]

    def test_spellings_of_one_workload(self):
        for text in SAME:
            self.assertEqual(EXPECTED, self.read(text), text)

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
