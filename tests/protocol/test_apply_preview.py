"""What ``audit apply`` says before it changes anything, and the order in which it then does."""

from pathlib import Path

import fixtures
import testtools
from keystoneauth1.exceptions import ConnectFailure

from tests.protocol.site import NOT_BOB, Site
from watcher_preemptible.common.errors import InvalidFile, PreemptibleError
from watcher_preemptible.ops.audit_file import preview
from watcher_preemptible.ops.audit_file.apply import apply
from watcher_preemptible.ops.audit_file.changes import changes_for
from watcher_preemptible.ops.audit_file.entries import load_entries
from watcher_preemptible.ops.audit_file.owned import Owned
from watcher_preemptible.policy.schema import PREEMPTION
from watcher_preemptible.policy.validation import validated
from watcher_preemptible.records.schedulers import SchedulerRecord

EXAMPLES = Path(__file__).resolve().parents[2] / "etc" / "audits"


def entry(name, mode="act", hosts="", **parameters):
    scope = f", scope: {{aggregates: [{', '.join(hosts)}]}}" if hosts else ""
    values = ", ".join(f"{k}: {v}" for k, v in {"cpu_free_percentage": 0, **parameters}.items())
    return f"{{name: {name}, interval: 60, mode: {mode}{scope}, parameters: {{{values}}}}}"


class PreviewTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.site = Site("a", "b")
        self.file = Path(self.useFixture(fixtures.TempDir()).path, "audits.yaml")

    def applied(self, name, *hosts, state="acts", exclude=(), **parameters):
        stored = validated({"cpu_free_percentage": 0, **parameters}, PREEMPTION)
        return self.site.pool(f"preemptible:{name}", *hosts, state=state, exclude=exclude, **stored)

    def changes(self, *entries):
        self.file.write_text(f"audits: [{', '.join(entries)}]")

        def scope(each):
            names = [{"name": name} for name in each.included.get("aggregates", ())]
            return [{"compute": [{"host_aggregates": names}]}] if names else []

        ours = [
            a for a in self.site.watcher.audits.values() if a["name"].startswith("preemptible:")
        ]
        owned = Owned(ours, {}, set())
        return changes_for([(each, scope(each)) for each in load_entries(self.file)], owned)

    def preview(self, *entries):
        return preview.Preview(self.site.watcher.clients, self.changes(*entries), self.site.loop)

    def findings(self, *entries):
        return dict(self.preview(*entries).findings())


class VictimsTest(PreviewTestCase):
    def fill(self, count):
        for n in range(count):
            self.site.server("ab"[n % 2], "spot.2")

    def test_it_asks_when_more_than_half_and_more_than_three_would_go(self):
        self.fill(8)
        self.applied("cloud", cpu_free_percentage=9)
        for percentage, victims, asks in (
            (9, 1, False),
            (50, 4, False),
            (51, 5, True),
            (90, 8, True),
        ):
            self.assertEqual(
                {f"Pool cloud would preempt {victims} of its 8 spot servers now.": asks},
                self.findings(entry("cloud", cpu_free_percentage=percentage)),
            )
        self.assertEqual({}, self.site.taken())

    def test_three_are_too_few_to_ask_about(self):
        self.fill(3)
        self.assertEqual([False], list(self.findings(entry("p", cpu_free_percentage=100)).values()))

    def test_a_cap_on_one_plan_hides_nothing(self):
        self.fill(8)
        found = self.findings(entry("p", cpu_free_percentage=90, max_preemptions=2))
        self.assertEqual({"Pool p would preempt 8 of its 8 spot servers now.": True}, found)

    def test_it_counts_under_the_other_pools_of_the_file_and_of_the_cloud(self):
        self.fill(8)
        greedy = entry("p", cpu_free_percentage=100)
        self.assertIn("preempt 4 of its 8", str(self.findings(greedy, entry("w", "watch", "a"))))
        self.site.pool("by-hand", "b", min_instance_age=86400)
        self.assertIn("preempt 0 of its 8", str(self.findings(greedy, entry("w", "watch", "a"))))

    def test_a_file_that_changes_nothing_needs_no_consent(self):
        self.fill(8)
        self.applied("p", cpu_free_percentage=90)
        self.assertEqual([False], list(self.findings(entry("p", cpu_free_percentage=90)).values()))

    def test_a_cloud_that_cannot_be_read_needs_consent(self):
        self.site.world.down.add("neutron")
        ((words, asks),) = self.findings(entry("p")).items()
        self.assertEqual(
            (True, True), ("Cannot tell which servers pool p would preempt" in words, asks)
        )


class RetirementTest(PreviewTestCase):
    def losses(self, *entries):
        return [words for words, asks in self.findings(*entries).items() if asks]

    def test_a_second_file_would_drop_the_first_ones_protection(self):
        self.applied("inner", "a", exclude=[NOT_BOB], notice_seconds=120, preemption_mode="shelve")
        self.assertEqual(
            [
                "Without pool inner, the servers on a would lose protection: "
                "preemption_mode, notice_seconds, exclusions."
            ],
            self.losses(entry("outer")),
        )

    def test_so_would_a_narrower_scope_or_the_end_of_a_pool_that_closed_its_hosts(self):
        self.applied("inner", "a", "b", notice_seconds=120)
        narrowed = entry("inner", hosts="a", notice_seconds=120)
        self.assertIn("servers on b would lose", self.losses(narrowed, entry("outer"))[0])
        not_a = [{"compute_nodes": [{"name": "a"}]}]
        for hosts, closing in (["a"], {"state": "watches"}), ([], {"exclude": not_a}):
            self.site = Site("a", "b")
            self.applied("inner", *hosts, **closing)
            self.assertIn(
                "on a would lose protection: it allowed no preemption",
                self.losses(entry("outer"))[0],
            )

    def test_nothing_is_lost_where_no_pool_acts_or_another_protects_as_much(self):
        self.applied("old", "a", state="watches", notice_seconds=120)
        self.assertEqual([], self.losses())
        self.assertEqual([], self.losses(entry("new", "watch")))
        self.assertEqual([], self.losses(entry("old", hosts="a", notice_seconds=120)))
        self.site = Site("a", "b")
        self.applied("old", "a", notice_seconds=120)
        self.assertEqual([], self.losses(entry("new", notice_seconds=120)))


class RefusalTest(PreviewTestCase):
    def test_only_a_notice_that_can_never_fit_is_refused(self):
        record = SchedulerRecord("controller", 0, True, time_limit=300)
        self.patch(preview, "running_schedulers", lambda *_: [record])
        for example in EXAMPLES.iterdir():
            for each in load_entries(example):
                self.assertIsNone(record.why_too_long(each.parameters.get("notice_seconds", 0)))
        self.preview(entry("p", notice_seconds=1700)).check_notices()
        error = self.assertRaises(
            InvalidFile, self.preview(entry("p", notice_seconds="1h")).check_notices
        )
        self.assertIn(
            "notice_seconds: A boot can only wait for a notice of less than 1760 s", str(error)
        )

    def test_a_name_that_was_applied_as_a_number_is_not_taken_for_a_new_one(self):
        self.applied("7", state="suspended")
        self.assertIn(
            "write 'name: 7'", str(self.assertRaises(InvalidFile, self.changes, entry("007")))
        )


class BreakingOffTestCase(PreviewTestCase):
    """It stands in for Watcher's API, which fails once ``calls_left`` are used up."""

    def call(self, method, path, body=None):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise ConnectFailure("no answer")
        if path == "/audit_templates":
            return {**body, "uuid": body}
        if path == "/audits":
            template = body["audit_template_uuid"]
            fields = {key: body[key] for key in ("name", "auto_trigger", "interval")}
            fields["strategy_name"] = template["strategy"]
            create = self.site.watcher.create_audit
            return create(body["parameters"], template["scope"], True, **fields)
        return self.site.watcher.call(method, path, body)

    def each(self, *_arguments, **_query):
        return []


class BreakingOffTest(BreakingOffTestCase):
    """Watcher's API fails at each call in turn, and the cloud's pools then run their cycles."""

    def test_no_pool_acts_before_the_others_terms_are_in_place(self):
        entries = (
            entry("outer", cpu_free_percentage=100),
            entry("inner", hosts="a", min_instance_age="1d"),
        )
        for calls in range(30):
            self.site, self.calls_left = Site("a", "b"), calls
            protected, other = self.site.server("a"), self.site.server("b")
            changes, overlapping = self.changes(*entries), self.preview(*entries).overlapping()
            try:
                apply(self, changes, overlapping)
            except PreemptibleError as error:
                self.assertIn("Watcher did not take the change", str(error))
            for audit in list(self.site.watcher.audits.values()):
                if audit["auto_trigger"]:
                    self.site.cycle(audit)
            self.assertNotIn(protected.id, self.site.taken(), calls)
            if self.calls_left >= 0:
                break
        self.assertEqual([other.id], list(self.site.taken()))
        self.assertEqual(
            ["inner", "outer"], [each.name for each in self.site.reader.policy().pools]
        )
