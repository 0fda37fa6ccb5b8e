from pathlib import Path

import fixtures
import testtools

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
    },
}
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

    def test_a_mistake_gets_one_line_with_the_file_and_the_key(self):
        for text, message in {
            "# nothing": "is empty",
            "nmae: x": "nmae: no such key; did you mean name?",
            "zzz: x": "zzz: no such key; the keys are name, rates, modes",
            "rates: {}": "name: is missing",
            "name:": "name: an empty value is not valid: must be text",
            "name: a\nname: b": "name: is given again on line 2",
            "name: a\nrates: {x: -1}": "rates.x: -1 is not valid: must be at least 0",
            "name: a\nrates: {x: .nan}": "rates.x: must be a finite number",
            "name: a\nmodes: [a, c]": "modes[1]: 'c' is not valid: must be one of a, b",
            "name: {{ name }}": "name: line 1: a key must be plain text",
            "name: a\n  b: c": "line 2: not valid YAML: mapping values are not allowed here",
            "name: \xe9!": "not UTF-8 or UTF-16 text, at position 6",
            "name: a\nrates: {x: '-1'}": "rates.x: -1 is not valid: must be at least 0",
            "name:\xc2\xa0a\nb: c": "line 2: not valid YAML: mapping values are not allowed here; "
            "look for no-break spaces",
            "name: &a [*a]": "is nested too deeply",
            ALIAS_BOMB: "holds more than 100000 values",
            "#" * 2**20 + "\n": "is larger than 1 MiB",
        }.items():
            error = self.assertRaises(InvalidFile, self.load, text.encode("latin-1"))
            self.assertEqual(f"{self.file}: {message}", str(error))

    def test_a_missing_file(self):
        error = self.assertRaises(InvalidFile, load_yaml, "no-such.yaml", SCHEMA)
        self.assertEqual("no-such.yaml: No such file or directory", str(error))
