"""The solver is loaded only by those who solve a program."""

import subprocess
import sys
from pathlib import Path

import testtools

SCRIPT = """
import sys
from tests.unit.engine.clouds import decided, host, snapshot, spot, vm
cloud = snapshot(host("h", vm("a", spot(2)), vm("b", spot(2)), VCPU=4))
for method in ("preference", "fewest"):
    decided(cloud, cpu_free_percentage=50, victim_selection=method)
    print("highspy" in sys.modules)
"""


class ImportsTest(testtools.TestCase):
    def test_highs_is_loaded_for_the_first_program(self):
        root = Path(__file__).parents[3]
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=root, text=True)
        self.assertEqual(["False", "True"], output.split())
