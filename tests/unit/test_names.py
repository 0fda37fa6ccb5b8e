"""One name has one meaning."""

import re
from collections import Counter
from pathlib import Path

import testtools

ROOT = Path(__file__).parents[2]


class NamesTest(testtools.TestCase):
    def test_no_two_classes_share_a_name(self):
        source = "".join(path.read_text() for path in ROOT.glob("watcher_preemptible*/**/*.py"))
        names = Counter(re.findall(r"^class (\w+)", source, re.MULTILINE))
        self.assertIn("Cloud", names)
        self.assertEqual([], [name for name, count in names.items() if count > 1])
