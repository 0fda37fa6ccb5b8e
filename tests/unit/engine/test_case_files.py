"""Runs a folder of cases, each a JSON file with ``snapshot``, ``parameters`` and ``expect``."""

import json
import os
from pathlib import Path

import testtools

from tests.unit.engine.clouds import decided
from watcher_preemptible.engine.errors import PreemptibleError

FOLDER = os.environ.get("WATCHER_PREEMPTIBLE_CASES")


def gives_expected(case):
    try:
        decision = decided(case["snapshot"], **case["parameters"])
    except PreemptibleError as error:
        words = case["expect"].get("error_mentions")
        return words is not None and words in str(error)
    return case["expect"] == {
        "victims": [
            {"id": victim.instance.id, "host": victim.instance.host, "action": victim.action}
            for victim in decision.victims
        ],
        "indicators": decision.indicators,
        "satisfied": decision.satisfied,
    }


class CaseFilesTest(testtools.TestCase):
    @testtools.skipUnless(FOLDER, "WATCHER_PREEMPTIBLE_CASES names no folder")
    def test_every_case(self):
        paths = sorted(Path(FOLDER).rglob("*.json"))
        self.assertNotEqual([], paths)
        wrong = [path.name for path in paths if not gives_expected(json.loads(path.read_bytes()))]
        self.assertEqual([], wrong)
