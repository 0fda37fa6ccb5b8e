"""Reading an audit file, before any cloud is asked."""

import pathlib
from dataclasses import replace

import fixtures
import testtools

from watcher_preemptible.common.errors import InvalidFile
from watcher_preemptible.ops.audit_file.entries import load_entries

ENTRY = """\
  - name: pool
    mode: act
    interval: 60
    scope: {aggregates: [b, a]}
    parameters: {cpu_free_percentage: 20}
"""
TEXT = "# Größe\naudits:\n" + ENTRY
COURSE = """\
audits:
  - name: course
    strategy: workload_reservation
    mode: act
    interval: 1m
    parameters:
      flavor: 42
      count: 40
      starts: 0 9 * * tue
      seconds: 2h
      timezone: europe/berlin
      options: {margin_seconds: 5m}
"""


class AuditFileTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.path = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "audits.yaml")

    def load(self, text, encoding="utf-8"):
        self.path.write_bytes(text.encode(encoding))
        return load_entries(self.path)

    def test_it_reads_the_same_however_it_was_saved_or_ordered(self):
        (entry,) = self.load(TEXT)
        self.assertEqual({"aggregates": ["a", "b"]}, entry.included)
        self.assertEqual(3600, entry.parameters["min_instance_age"])
        self.assertEqual([entry], self.load(TEXT.replace("\n", "\r\n"), "utf-8-sig"))
        self.assertEqual([entry], self.load(TEXT.replace("act", "Act"), "utf-16"))
        self.assertEqual([entry], self.load(TEXT.replace("b, a]", "a, b], exclude: {hosts: []}")))

    def test_a_lone_or_numeric_name_is_a_list_of_one(self):
        (entry,) = self.load(TEXT.replace("[b, a]", "2024"))
        self.assertEqual({"aggregates": ["2024"]}, entry.included)

    def test_names_stay_as_written(self):
        text = TEXT.replace("pool", "007").replace("[b, a]", "[1.10, no], exclude: {projects: 1e3}")
        (entry,) = self.load(text.replace("20}", "20, request_flavor: 010, drain_hosts: [01, 2]}"))
        self.assertEqual(
            ("007", {"aggregates": ["1.10", "no"]}, {"projects": ["1e3"]}, "010", ["01", "2"]),
            (
                *(entry.name, entry.included, entry.excluded),
                *(entry.parameters["request_flavor"], entry.parameters["drain_hosts"]),
            ),
        )

    def test_parameters_have_the_types_that_an_applied_audit_has_stored(self):
        for written, stored in {
            "request_flavor: 42": "42",
            "request_flavor: '42'": "'42'",
            "skip_locked: yes": "True",
            "skip_locked: off": "False",
            "skip_locked: 'yes'": "'yes'",
            "max_preemptions: 010": "10",
            "ram_free_percentage: 12.5": "12.5",
            "preemption_preference: [[age, asc], cpu_time:dec]": "[['age', 'asc'], 'cpu_time:dec']",
        }.items():
            (entry,) = self.load(TEXT.replace("20}", f"20, {written}}}"))
            self.assertEqual(stored, repr(entry.parameters[written.partition(":")[0]]))

    def test_watcher_gets_percentages_as_numbers(self):
        written = "'12.5', margin_percentage: 5 %, resource_free_percentage: {VGPU: 20%}"
        (entry,) = self.load(TEXT.replace("20", written) + "    strategy: workload_resumption")
        self.assertEqual(
            {
                "cpu_free_percentage": 12.5,
                "margin_percentage": 5,
                "resource_free_percentage": {"VGPU": 20},
                "min_shelved_seconds": 300,
            },
            entry.parameters,
        )

    def test_resume_makes_an_audit_with_the_pools_scope_mode_interval_and_percentages(self):
        more = "20%, resource_free_percentage: {VGPU: 25}, notice_seconds: 2m}"
        text = TEXT.replace("20}", more).replace("a]", "a], exclude: {projects: bob}")
        by_hand = ENTRY.replace("pool", "pool-return") + "    strategy: workload_resumption\n"
        by_hand = by_hand.replace("20}", "20, resource_free_percentage: {VGPU: 25}}")
        by_hand = by_hand.replace("a]", "a], exclude: {projects: bob}")
        for mode in "act", "watch":
            pool, written = self.load((text + by_hand).replace("act", mode))
            for word in "true", "True", "yes", "'on'":
                made = self.load(f"{text.replace('act', mode)}    resume: {word}\n")
                self.assertEqual([pool, replace(written, index=0)], made)
        self.assertEqual(self.load(text), self.load(text + "    resume: no\n"))

    def test_a_pool_without_a_percentage_resumes_with_only_the_margin_free(self):
        text = TEXT.replace("cpu_free_percentage", "request_flavor") + "    resume: true\n"
        self.assertEqual(
            {"cpu_free_percentage": 0, "margin_percentage": 5, "min_shelved_seconds": 300},
            self.load(text)[1].parameters,
        )

    def test_the_longest_name_that_can_resume_gives_the_longest_that_a_file_can_have(self):
        _pool, made = self.load(TEXT.replace("pool", 33 * "p") + "    resume: true\n")
        self.assertEqual(40, len(self.load(TEXT.replace("pool", made.name))[0].name))

    def test_a_reservation_is_read_as_people_type_it(self):
        (entry,) = self.load(COURSE)
        self.assertEqual(
            {
                "flavor": 42,
                "count": 40,
                "starts": "0 9 * * tue",
                "seconds": 7200,
                "timezone": "europe/berlin",
                "options": {"margin_seconds": 300},
            },
            entry.parameters,
        )

    def test_a_mistake_gets_one_line_that_names_the_key(self):
        resuming = "mode: act\n    strategy: workload_resumption"
        resume, taken = "    resume: true\n", ENTRY.replace("pool", "Pool-Return")
        for text, words in [
            (TEXT + "    resume: later", "audits[0].resume: 'later' is not valid"),
            (TEXT + "    resumes: true", "did you mean resume?"),
            (TEXT.replace("mode: act", resuming) + resume, "audits[0].resume: belongs on a pool"),
            (TEXT.replace("pool", 34 * "p") + resume, "audits[0].name: with resume, use up to 33"),
            (TEXT + resume + taken, "[0].resume: makes the audit pool-return, but audits[1] has"),
            (f"audits:\n{taken}{ENTRY}{resume}", "[1].resume: makes the audit pool-return, but"),
            (TEXT.replace("60", "1"), "audits[0].interval: 1 is not valid: must be at least 10"),
            (TEXT.replace("60", "'* * * * *'"), "audits[0].interval: "),
            (TEXT.replace("act", "yes"), "audits[0].mode: 'yes' is not valid"),
            (TEXT.replace("    mode: act\n", ""), "audits[0].mode: is missing"),
            (TEXT.replace("pool", "a:b"), "audits[0].name: 'a:b' is not valid"),
            (TEXT.replace("[b, a]", "[]"), "audits[0].scope.aggregates: [] is not valid"),
            (TEXT.replace("aggregates", "aggregate"), "did you mean aggregates?"),
            (TEXT.replace("a]", "a], exclude: {aggregates: c}"), "scope.exclude.aggregates: "),
            (TEXT.replace("cpu_free", "cpu_fre"), "did you mean cpu_free_percentage?"),
            (TEXT.replace("20", "1:20"), "cpu_free_percentage: line 7: '1:20' is not valid"),
            (TEXT.replace("20", "120"), "audits[0].parameters: cpu_free_percentage: 120"),
            (TEXT.replace("cpu_free_percentage", "notice_seconds"), "parameters: no target"),
            (
                TEXT.replace("mode: act", resuming).replace("20", "20, notice_seconds: 5"),
                "notice_seconds: no such parameter",
            ),
            (TEXT + ENTRY.replace("pool", "Pool"), "audits[1].name: Pool is the name of an"),
            (COURSE.replace("0 9 *", "0 25 *"), "audits[0].parameters: starts: '0 25 * * tue'"),
            (COURSE.replace("berlin", "berln"), "did you mean Europe/Berlin?"),
            (COURSE.replace("2h", "2:00"), "parameters.seconds: line 10: '2:00' is not valid"),
            (COURSE.replace("5m", "2h"), "parameters: options: margin_seconds: 7200 is not valid"),
            (COURSE.replace("      count: 40\n", ""), "parameters: count: is missing"),
            (COURSE + resume, "audits[0].resume: belongs on a pool; put it on the pool of these"),
            ("audits:\n", "audits: an empty value is not valid"),
        ]:
            message = str(self.assertRaises(InvalidFile, self.load, text))
            self.assertIn(words, message)
            self.assertNotIn("\n", message)
