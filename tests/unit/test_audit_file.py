"""Reading an audit file, before any cloud is asked."""

import pathlib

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

    def test_a_mistake_gets_one_line_that_names_the_key(self):
        resuming = "mode: act\n    strategy: workload_resumption"
        for text, words in [
            (TEXT.replace("60", "1"), "audits[0].interval: 1 is not valid: must be at least 10"),
            (TEXT.replace("60", "'* * * * *'"), "audits[0].interval: "),
            (TEXT.replace("act", "yes"), "audits[0].mode: True is not valid"),
            (TEXT.replace("    mode: act\n", ""), "audits[0].mode: is missing"),
            (TEXT.replace("pool", "a:b"), "audits[0].name: 'a:b' is not valid"),
            (TEXT.replace("[b, a]", "[]"), "audits[0].scope.aggregates: [] is not valid"),
            (TEXT.replace("aggregates", "aggregate"), "did you mean aggregates?"),
            (TEXT.replace("a]", "a], exclude: {aggregates: c}"), "scope.exclude.aggregates: "),
            (TEXT.replace("cpu_free", "cpu_fre"), "did you mean cpu_free_percentage?"),
            (TEXT.replace("20", "120"), "audits[0].parameters: cpu_free_percentage: 120"),
            (TEXT.replace("cpu_free_percentage", "notice_seconds"), "parameters: no target"),
            (
                TEXT.replace("mode: act", resuming).replace("20", "20, notice_seconds: 5"),
                "notice_seconds: no such parameter",
            ),
            (TEXT + ENTRY.replace("pool", "Pool"), "audits[1].name: Pool is the name of an"),
            ("audits:\n", "audits: an empty value is not valid"),
        ]:
            message = str(self.assertRaises(InvalidFile, self.load, text))
            self.assertIn(words, message)
            self.assertNotIn("\n", message)
