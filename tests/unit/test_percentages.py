"""Percentages as people write them after ``-p``."""

from fractions import Fraction

import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from watcher_preemptible.cli.arguments import parse_parameters
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.engine.resumption import ResumptionParameters
from watcher_preemptible.policy.parameters import Parameters


class PercentagesTest(testtools.TestCase):
    @settings(derandomize=True, max_examples=60, deadline=None, database=None)
    @given(st.integers(0, 10_000), st.sampled_from(["{}", "0{}", "{}%", "{} %", "{}\u202f%"]))
    def test_each_spelling_is_the_exact_number(self, hundredths, spelling):
        text = spelling.format(f"{hundredths // 100}.{hundredths % 100:02}")
        share = Fraction(hundredths, 100)
        values = parse_parameters(
            [f"cpu_free_percentage={text}", f'resource_free_percentage={{"VGPU": "{text}"}}']
        )
        self.assertEqual({"VCPU": share, "VGPU": share}, Parameters.parse(values).percentages)
        resumption = ResumptionParameters.parse({**values, "margin_percentage": text})
        self.assertEqual({"VCPU": 2 * share, "VGPU": 2 * share}, resumption.percentages)

    def test_the_rest_is_refused_with_the_reason(self):
        for text, words in {
            "120%": "120 is not valid: must be at most 100",
            "-1%": "-1 is not valid: must be at least 0",
            "12,5": "'12,5' is not valid: give a percentage from 0 to 100, such as 12.5 or 20%",
            "20%%": "'20%%' is not valid: give a percentage",
            "%": "'%' is not valid: give a percentage",
            ".nan": "nan is not valid",
        }.items():
            values = {"cpu_free_percentage": text}
            error = self.assertRaises(InvalidParameters, Parameters.parse, values)
            self.assertIn(f"cpu_free_percentage: {words}", str(error))

    def test_a_count_is_no_percentage(self):
        values = {"cpu_free_percentage": 1, "max_preemptions": "20%"}
        error = self.assertRaises(InvalidParameters, Parameters.parse, values)
        self.assertIn("max_preemptions: '20%' is not valid", str(error))
