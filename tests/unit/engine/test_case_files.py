"""Runs a folder of cases, each a JSON file with ``snapshot``, ``parameters`` and ``expect``.

The folders are ``cases`` and ``move-cases`` in ``shared`` beside the checkout.
``WATCHER_PREEMPTIBLE_CASES`` names one in place of the first.
"""

import json
import os
from pathlib import Path

import testtools

from tests.unit.engine.clouds import decided
from watcher_preemptible.common.errors import PreemptibleError

NAMED = os.environ.get("WATCHER_PREEMPTIBLE_CASES")
SHARED = Path(__file__).resolve().parents[4] / "shared"
FOLDER, OF_MOVES = Path(NAMED or SHARED / "cases"), SHARED / "move-cases"


def gives_expected(case):
    try:
        decision = decided(case["snapshot"], **case["parameters"])
    except PreemptibleError as error:
        words = case["expect"].get("error_mentions")
        return words is not None and words in str(error)
    return case["expect"] == {
        "victims": [
            {"id": victim.instance.id, "host": victim.instance.host, "action": victim.action}
            for victim in sorted(decision.victims, key=lambda each: each.instance.id)
        ],
        "indicators": decision.indicators,
        "satisfied": decision.satisfied,
    }


class CaseFilesTest(testtools.TestCase):
    @testtools.skipUnless(NAMED or FOLDER.is_dir(), f"there is no folder {FOLDER}")
    def test_every_case(self):
        self.assertAllHold(FOLDER)

    @testtools.skipUnless(OF_MOVES.is_dir(), f"there is no folder {OF_MOVES}")
    def test_every_case_of_moves(self):
        self.assertAllHold(OF_MOVES)

    def assertAllHold(self, folder):
        paths = sorted(folder.rglob("*.json"))
        self.assertNotEqual([], paths, f"{folder} holds no case")
        wrong = [path.name for path in paths if not gives_expected(json.loads(path.read_bytes()))]
        self.assertEqual([], wrong)
