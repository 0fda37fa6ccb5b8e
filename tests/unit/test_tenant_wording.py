"""The words in which the tenants' panel and commands give the API's answers."""

import testtools

from watcher_preemptible.common.times import to_text
from watcher_preemptible.tenants import wording

NOW = 1_800_000_000
TERMS = {"action": "delete", "min_age_seconds": 3600, "notice_seconds": 120}
TERMS |= {"max_age_seconds": None, "priority": 0, "moves": False, "group": None}


def server(safe_for, notice_seconds=120, notice=None):
    terms = {**TERMS, "notice_seconds": notice_seconds}
    return {"terms": terms, "notice": notice, "safe_until": to_text(NOW + safe_for)}


class WordingTest(testtools.TestCase):
    def test_only_a_server_past_its_minimum_age_lacks_safety(self):
        for words, shown in (
            (None, server(121)),
            ("It can be warned at any time.", server(120)),
            ("It can be warned at any time.", server(-5)),
            (None, server(1, 0)),
            ("It can be preempted at any time.", server(0, 0)),
            (None, server(60, notice={"at": to_text(NOW + 60)})),
            (None, {**server(0), "safe_until": None}),
        ):
            self.assertEqual(words, wording.lack_of_safety(shown, NOW), shown)

    def test_terms_never_read_as_a_status(self):
        self.assertEqual(
            "deleted when preempted, minimum age 1 h, notice 2 min", wording.terms(TERMS)
        )
        unknown = dict.fromkeys(TERMS) | {"notice_seconds": 0, "max_age_seconds": 86400}
        self.assertEqual(
            "deleted or shelved when preempted, minimum age unknown, no notice, maximum age 1 day",
            wording.terms(unknown),
        )

    def test_sizes_prices_and_risks_have_their_units(self):
        resources = {"CUSTOM_FPGA": 1, "DISK_GB": 0, "MEMORY_MB": 1536, "PGPU": 2, "VCPU": 1}
        self.assertEqual("1 vCPU, 1536 MiB RAM, 1 CUSTOM_FPGA, 2 GPUs", wording.size(resources))
        for amount, words in (100, "100"), (0.00001, "0.00001"), (1234567.5, "1234567.5"):
            offered = {"price": {"per_hour": amount, "currency": "EUR"}}
            self.assertEqual(f"{words} EUR an hour", wording.price(offered))
        for chance, words in (1, "100"), (0, "0"), (0.01234, "1.2"):
            risk = {"risk": {"per_hour": chance, "source": "forecast", "sample": None}}
            said = f"{words}% chance of preemption in an hour (forecast)"
            self.assertEqual(said, wording.risk(risk))

    def test_quotas_have_plain_names(self):
        names = "spot:servers", "on-demand:class:VCPU", "spot:class:CUSTOM_FPGA"
        plain = ["Spot servers", "On-demand vCPUs", "Spot CUSTOM_FPGA"]
        self.assertEqual(plain, list(map(wording.quota_name, names)))
