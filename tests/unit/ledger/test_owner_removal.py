"""What the ledger makes of a server that its owner shelves under a notice."""

from tests.unit.ledger.base import LedgerTestCase
from tests.unit.ledger.model import FLAVORS, HOST_NAMES
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger import queries
from watcher_preemptible.ledger.report.sample import take_sample


class OwnersShelveTest(LedgerTestCase):
    def setUp(self):
        super().setUp()
        spot = next(name for name in FLAVORS if name.startswith("spot"))
        self.warned, self.other = (self.cloud.boot(spot, HOST_NAMES[0]) for _ in range(2))
        self.watch(1200)
        for guest in self.warned, self.other:
            self.cloud.order(guest, "shelve")
        now = self.cloud.time
        notice = {"notice_seconds": 150, "preempt_at": to_text(now + 100), "cause": "request"}
        order = {"by_owner": "shelve", "done_at": to_text(now), "left_at": to_text(now)}
        self.cloud.actions.append(
            {
                "uuid": "action",
                "action_type": "preempt_delete",
                "state": "PENDING",
                "input_parameters": {"resource_id": self.warned.id, **notice, **order},
                **dict.fromkeys(("created_at", "updated_at"), to_text(now)),
            }
        )
        self.watch(40)

    def preempted_and_shelved(self):
        return list(queries.our_shelves(self.process.ledger, self.process.ledger.present()))

    def bring_back(self, *guests):
        for guest in guests:
            self.cloud.order(guest, "unshelve", host=HOST_NAMES[0])
        self.watch(40)

    def test_it_counts_in_the_report_and_the_risk(self):
        total = self.report()["total"]
        self.assertEqual(({"request": 1}, 150), (total["events"], total["notice_seconds"]))
        self.assertEqual(1, len(take_sample(self.process.ledger, 3600).preemptions))
        self.assertRight()

    def test_it_is_ours_to_resume_until_its_owner_shelves_it_again(self):
        self.assertEqual([self.warned.id], self.preempted_and_shelved())
        self.bring_back(self.warned)
        self.cloud.order(self.warned, "shelve")
        self.watch(40)
        self.assertEqual([], self.preempted_and_shelved())

    def test_its_age_starts_anew_when_it_is_back(self):
        now = self.cloud.time
        self.bring_back(self.warned, self.other)
        servers = self.process.ledger.present().servers
        self.assertEqual(
            [now, None], [servers[g.id].notes.resumed for g in (self.warned, self.other)]
        )
