"""A server's ``safe_until`` is never later than the applier could preempt it."""

from unittest import mock

from tests.unit.ledger.model import OWNER
from tests.unit.ledger.test_boots_now import AnswersTestCase
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.ledger import present
from watcher_preemptible.ledger.follower import spans
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.tenants.service.pages import Asked

MIN_AGE, NOTICE = 600, 120


class PromiseTestCase(AnswersTestCase):
    """It has one server, which is old enough to go. Times are in seconds from now."""

    def setUp(self):
        super().setUp()
        self.guest = self.cloud.boot("spot.small", "compute-1")
        self.guest.specs = {"lifecycle:preempt_notice": str(NOTICE)}
        self.cloud.time += 86400
        self.catch_up()

    def record(self, kind="shelve", state="PENDING", updated=0, **inputs):
        """Add an action on the server, in a plan of its own. Return its row."""
        name, now = f"action-{len(self.cloud.actions)}", self.cloud.time
        usual = {"resource_id": self.guest.id, "plan_id": name, "notice_seconds": NOTICE}
        times = {key: now + at for key, at in inputs.items() if key.endswith("_at")}
        self.cloud.actions.append(
            {
                "uuid": name,
                "action_type": f"preempt_{kind}",
                "state": state,
                "input_parameters": ActionInputs(**usual | inputs | times).stored(),
                **dict.fromkeys(("created_at", "updated_at"), to_text(now + updated)),
            }
        )
        return self.cloud.actions[-1]

    def warn(self, due, notice_seconds=NOTICE, **more):
        began = dict.fromkeys(("started_at", "warned_at"), due - notice_seconds)
        return self.record(preempt_at=due, notice_seconds=notice_seconds, **began, **more)

    def shown(self):
        return self.answers().servers(Asked(OWNER, 100)).by_key[self.guest.id]

    def seconds_safe(self):
        self.catch_up()
        return to_seconds(self.shown()["safe_until"]) - self.cloud.time


class BegunPreemptionTest(PromiseTestCase):
    def test_it_is_safe_for_a_whole_notice_and_then_until_that_ends(self):
        self.assertEqual(NOTICE, self.seconds_safe())
        self.warn(due=50)
        self.assertEqual(50, self.seconds_safe())

    def test_a_notice_that_is_longer_than_its_terms_may_give_way_to_a_shorter_one(self):
        self.warn(due=900, notice_seconds=900)
        self.assertEqual(NOTICE, self.seconds_safe())
        self.assertEqual(to_text(self.cloud.time + 900), self.shown()["notice"]["at"])

    def test_a_boots_notice_counts_until_it_can_no_longer_pass_to_another_boot(self):
        spared = self.warn(due=30, leased=True, spared="its boot has gone", spared_at=0)
        self.assertEqual(30, self.seconds_safe())
        self.record(started_at=0, leased=True)
        self.assertEqual(30, self.seconds_safe())
        spared["input_parameters"]["withdrawing"] = True
        self.assertEqual(NOTICE, self.seconds_safe())

    def test_the_notice_of_any_other_plan_ends_with_its_sparing(self):
        self.warn(due=30, spared="it is not needed", spared_at=0)
        self.assertEqual(NOTICE, self.seconds_safe())

    def test_of_several_plans_the_earliest_counts_and_the_one_with_a_notice_is_shown(self):
        self.record(started_at=-1)
        self.warn(due=30)
        self.record(started_at=0)
        self.assertEqual(30, self.seconds_safe())
        self.assertEqual(to_text(self.cloud.time + 30), self.shown()["notice"]["at"])

    def test_a_plan_whose_applier_hangs_can_go_on_at_any_moment(self):
        self.warn(due=0, kind="delete")
        self.catch_up()
        self.cloud.time += 3000
        self.assertLessEqual(self.seconds_safe(), 0)

    def test_a_notice_that_its_tenant_has_ended_is_over(self):
        self.warn(due=50, ready_by="ready", ready_at=-1)
        self.assertEqual(-1, self.seconds_safe())

    def test_an_order_that_its_applier_did_not_see_through_can_still_be_carried_out(self):
        lost = self.warn(due=-20, kind="delete", state="CANCELLED", done_at=-19, updated=-10)
        self.assertLessEqual(self.seconds_safe(), 0)
        lost["input_parameters"]["tidied"] = True
        self.assertEqual(NOTICE, self.seconds_safe())

    def test_a_new_plan_does_not_hide_a_failed_one(self):
        self.record(state="FAILED", started_at=-200, updated=-10)
        self.record(started_at=0)
        self.assertLessEqual(self.seconds_safe(), 0)

    def test_a_notice_is_seen_though_its_record_changes_while_the_ledger_reads(self):
        warned = self.warn(due=NOTICE - 9, updated=-9)
        self.record(kind="notice", state="ONGOING", resource_id="", updated=-5)

        def in_pages_of_one(*_page, **_order):
            """As in Watcher, each page goes on from the last row of the one before."""
            below = "9999"
            while rest := [row for row in self.cloud.actions if row["updated_at"] < below]:
                row = dict(max(rest, key=lambda row: row["updated_at"]))
                yield row
                below, warned["updated_at"] = row["updated_at"], to_text(self.cloud.time)

        self.cloud.watcher.each = in_pages_of_one
        self.assertEqual(NOTICE - 9, self.seconds_safe())


class RenewedAgeTest(PromiseTestCase):
    def come_back(self):
        self.cloud.time += 10
        self.cloud.order(self.guest, "unshelve", host="compute-1")

    def test_a_resumption_starts_the_age_anew(self):
        self.cloud.preempt(self.guest, "shelve")
        self.catch_up()
        self.come_back()
        self.assertEqual(MIN_AGE + NOTICE, self.seconds_safe())

    def test_but_not_one_that_nova_may_yet_refuse_since_its_owner_was_quicker(self):
        self.cloud.preempt(self.guest, "shelve")
        self.come_back()
        self.cloud.time += 30
        self.record("resume", "ONGOING", done_at=0)
        self.assertEqual(MIN_AGE + NOTICE - 30, self.seconds_safe())

    def test_nor_the_return_from_an_owners_shelve_that_the_applier_has_not_seen_through(self):
        self.cloud.order(self.guest, "shelve")
        undone = self.warn(due=50, by_owner="shelve", done_at=0)
        self.come_back()
        self.catch_up()
        for key in "by_owner", "done_at":
            del undone["input_parameters"][key]
        undone["state"] = "SKIPPED"
        self.assertEqual(NOTICE, self.seconds_safe())

    def test_nor_a_resize_that_began_after_the_ledger_saw_the_server_and_then_failed(self):
        self.cloud.order(self.guest, "shelve")
        self.come_back()
        self.cloud.time += 10
        orders = self.cloud.orders

        def with_a_new_resize(server_id):
            self.cloud.fail(self.guest, "resize", leaves_a_trace=False)
            return orders(server_id)

        with mock.patch.object(self.cloud, "orders", with_a_new_resize):
            self.catch_up()
        self.guest.orders[-1]["message"] = "Error"
        self.assertEqual(NOTICE, self.seconds_safe())

    def test_nor_a_reverted_resize_while_the_ledger_has_a_backlog(self):
        self.cloud.order(self.guest, "resize", "spot.large", "compute-2")
        self.assertEqual(MIN_AGE + NOTICE, self.seconds_safe())
        self.cloud.time += 10
        self.cloud.order(self.guest, "revertResize")
        with mock.patch.object(spans, "_SERVERS_A_ROUND", 0):
            self.assertEqual(NOTICE, self.seconds_safe())

    def test_an_answer_can_tell_of_a_return_from_a_shelve_that_came_after_its_as_of(self):
        """It is the time of the oldest read, and the pools are read half as often as the rest."""
        self.cloud.time += 1
        shelved_at = self.cloud.time
        self.cloud.preempt(self.guest, "shelve")
        self.come_back()
        self.process.follow(present.ACTIONS, present.SERVERS)
        self.assertLess(self.answers().servers(Asked(OWNER, 100)).as_of, shelved_at)
        self.assertEqual(to_text(self.cloud.time + MIN_AGE + NOTICE), self.shown()["safe_until"])
