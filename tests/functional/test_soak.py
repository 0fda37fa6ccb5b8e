"""A minute of the soak, and proof that it can fail."""

from tests.functional import base
from tests.soak import scenario
from tests.soak.soak import soak


@base.needs_full
class SoakTest(base.SandboxTestCase):
    options = scenario.OPTIONS

    def test_no_wrong_victim_while_tenants_churn_and_services_break(self):
        report = soak(self.sandbox, seconds=60, seed=2)
        self.assertEqual([], report.violations)
        self.assertNotEqual({}, report.figures["faults"])
        for deed in ("deleted", "shelved", "resumed", "notices"):
            self.assertGreater(report.figures["nova"][deed], 0, deed)

    def test_it_fails_without_the_guard_that_honours_a_flavors_policy(self):
        report = soak(self.sandbox, seconds=240, seed=2, without="policy")
        self.assertIn("its policy was shelve", "\n".join(report.violations))
