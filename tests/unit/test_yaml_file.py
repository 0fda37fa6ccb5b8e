from pathlib import Path

import fixtures
import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from watcher_preemptible.common import documents
from watcher_preemptible.common.documents import load_yaml
from watcher_preemptible.common.errors import InvalidFile

SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "required": ["name"],
    "properties": {
        "name": {"type": "string"},
        "rates": {"type": "object", "additionalProperties": {"type": "number", "minimum": 0}},
        "modes": {"type": "array", "items": {"enum": ["a", "b"]}},
        "count": {"type": "integer"},
        "flag": {"type": "boolean"},
        "labels": {"type": "object", "additionalProperties": {"type": "string"}},
    },
}
SEEDED = settings(derandomize=True, max_examples=60, deadline=None, database=None)
# What one version of YAML or another takes for a number, a boolean, a date or a default.
LOOKALIKES = (
    "007 010 1.10 1.0 no Yes off true 1e3 2026-01-01 2026-13-45 0x10 0o7 1_000 24:00 .inf ="
)
ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


class LoadYamlTest(testtools.TestCase):
    def load(self, data):
        self.file = Path(self.useFixture(fixtures.TempDir()).path, "f.yaml")
        self.file.write_bytes(data)
        return load_yaml(self.file, SCHEMA)

    def test_reads_files_as_editors_save_them(self):
        text = "---\r\nname: 2026-01-01 # é\r\nrates: {<<: {42: 1, no: 2}, 42: 4e-3}\r\n"
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            self.assertEqual(
                {"name": "2026-01-01", "rates": {"42": 0.004, "no": 2}},
                self.load(text.encode(encoding)),
            )

    def test_a_number_may_be_quoted_and_a_keyword_in_capitals(self):
        self.assertEqual(
            {"name": "7", "rates": {"x": 0.5}, "modes": ["b"]},
            self.load(b"{name: '7', rates: {x: '0.5'}, modes: [B]}"),
        )

    def assertStaysText(self, text):
        content = self.load(f"name: {text}\nlabels:\n  {text}: {text}\n".encode())
        self.assertEqual({"name": text, "labels": {text: text}}, content)

    def test_text_stays_text_as_a_value_and_as_a_key(self):
        for text in LOOKALIKES.split():
            self.assertStaysText(text)

    @SEEDED
    @given(st.from_regex(r"[-+]?[0-9.][0-9._:xobeE+-]{0,6}[0-9]", fullmatch=True))
    def test_whatever_looks_like_a_number_stays_text(self, text):
        self.assertStaysText(text)

    @SEEDED
    @given(st.integers(0, 10**12), st.integers(0, 3), st.sampled_from(["", "%YAML 1.1\n---\n"]))
    def test_leading_zeros_are_decimal(self, number, zeros, directive):
        text = f"{directive}name: a\ncount: {'0' * zeros}{number}"
        self.assertEqual(number, self.load(text.encode())["count"])

    def test_every_other_form_of_a_whole_number(self):
        for text in ("1_000", "+1000", "1000.0", "1e3", "0x3E8", "0o1750", "'01000'", "!!int 1000"):
            self.assertEqual("1000", repr(self.load(f"name: a\ncount: {text}".encode())["count"]))

    def test_a_boolean_may_be_yes_or_on(self):
        for words, meant in (("true True yes YES on", True), ("false FALSE no No off", False)):
            for word in words.split():
                self.assertIs(meant, self.load(f"name: a\nflag: {word}".encode())["flag"])

    def test_an_alias_is_read_as_its_place_wants(self):
        self.assertEqual({"name": "010", "count": 10}, self.load(b"name: &n 010\ncount: *n"))

    def test_own_keys_win_over_merged_ones_and_among_those_the_first(self):
        text = b"name: n\nrates: {a: 1, <<: [{a: 2, b: 2}, {b: 3, <<: {b: 4, c: 4}}]}"
        self.assertEqual({"a": 1, "b": 2, "c": 4}, self.load(text)["rates"])

    def test_what_the_parser_refuses_is_a_mistake_too(self):
        for text in (b"%YAML 1.3\n---\nname: a", b'name: "\\UFFFFFFFF"', b"name: *a", b"a\n---\nb"):
            self.assertIn("not valid YAML", str(self.assertRaises(InvalidFile, self.load, text)))

    def test_a_cron_expression_that_needs_quotes_is_told_so(self):
        for text in (b"name: */30 9 * * *", b"name: * 9 * * *", b"name: @daily"):
            self.assertIn("in quotes", str(self.assertRaises(InvalidFile, self.load, text)))

    def test_a_mistake_gets_one_line_with_the_file_and_the_key(self):
        for text, message in {
            "# nothing": "is empty",
            "nmae: x": "nmae: no such key; did you mean name?",
            "zzz: x": "zzz: no such key; the keys are name, rates, modes, count, flag, labels",
            "rates: {}": "name: is missing",
            "name:": "name: an empty value is not valid: must be text",
            "name: a\nname: b": "name: is given again on line 2",
            "name: a\nrates: {x: -1}": "rates.x: -1 is not valid: must be at least 0",
            "name: a\nrates: {x: .nan}": "rates.x: line 2: '.nan' is not valid: "
            "must be a finite number",
            "name: a\n\ncount: 1:30": "count: line 3: '1:30' is not valid: "
            "a number cannot have a colon; write a plain number",
            "name: a\ncount: 1.5": "count: 1.5 is not valid: must be a whole number",
            "name: a\nflag: 1": "flag: '1' is not valid: must be true or false",
            "name: !secret a": "name: line 1: !secret is a YAML tag; "
            "put text that starts with ! in quotes",
            "name: a\n<<: b": "line 2: << takes a mapping, or a list of them",
            "name: a\nmodes: [a, c]": "modes[1]: 'c' is not valid: must be one of a, b",
            "name: {{ name }}": "name: line 1: a key must be plain text",
            "name: a\n  b: c": "line 2: not valid YAML: mapping values are not allowed here",
            "name: \xe9!": "not UTF-8 or UTF-16 text, at position 6",
            "name: a\nrates: {x: '-1'}": "rates.x: -1 is not valid: must be at least 0",
            "name:\xc2\xa0a\nb: c": "line 2: not valid YAML: mapping values are not allowed here; "
            "look for no-break spaces",
            "name: &a [*a]": "is nested too deeply",
            ALIAS_BOMB: "holds more than 100000 values",
            "#" * 2**20 + "\n": "is larger than the limit of 1 MiB",
        }.items():
            error = self.assertRaises(InvalidFile, self.load, text.encode("latin-1"))
            self.assertEqual(f"{self.file}: {message}", str(error))

    def test_a_list_is_read_no_further_than_the_limit(self):
        self.patch(documents, "_MAX_VALUES", 4)
        self.assertEqual({"name": "n", "modes": ["a", "b"]}, self.load(b"{name: n, modes: [a, b]}"))
        error = self.assertRaises(InvalidFile, self.load, b"[a, a, a, a, a, a, a, a, }")
        self.assertIn("holds more than", str(error))

    def test_a_file_without_a_size_or_an_end(self):
        error = self.assertRaises(InvalidFile, load_yaml, "/dev/zero", SCHEMA)
        self.assertEqual("/dev/zero: is larger than the limit of 1 MiB", str(error))

    def test_a_lack_of_memory_names_the_file(self):
        self.useFixture(
            fixtures.MockPatchObject(documents.YAML, "compose", side_effect=MemoryError)
        )
        error = self.assertRaises(InvalidFile, self.load, b"name: n")
        self.assertEqual(f"{self.file}: does not fit into this process's memory", str(error))

    def test_a_missing_file(self):
        error = self.assertRaises(InvalidFile, load_yaml, "no-such.yaml", SCHEMA)
        self.assertEqual("no-such.yaml: No such file or directory", str(error))
