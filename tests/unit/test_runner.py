"""What the runner of these tests says of them."""

import contextlib
import io
import json

import testtools
from testtools import content

from tests.runner import outcomes


class TallyTest(testtools.TestCase):
    def test_the_end_of_the_output_says_where_and_why_a_test_failed(self):
        class Failing(testtools.TestCase):
            def runTest(self):
                self.addDetail("nova.log", content.text_content("12:00 ERROR nova a bystander"))
                json.loads("{")

        tests = [Failing()]
        tally = outcomes.Tally("quick", tests)
        with contextlib.redirect_stdout(io.StringIO()):
            outcomes.run(tests, tally.add)
        with contextlib.redirect_stdout(io.StringIO()) as end:
            counts = tally.close()

        self.assertEqual({"failed": 1}, counts)
        name, cause = end.getvalue().splitlines()
        self.assertEqual(f"FAILED on quick: {tests[0].id()}", name)
        self.assertRegex(cause, r"^    test_runner.py:\d+: json.decoder.JSONDecodeError: Expecting")
