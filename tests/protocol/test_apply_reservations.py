"""What ``audit apply`` says of reservations, and the room that they keep while it changes them."""

from tests.protocol import test_apply_preview as pools
from tests.protocol.site import Site
from tests.protocol.watcher import daily_at
from watcher_preemptible.common.errors import PreemptibleError
from watcher_preemptible.ops.audit_file.apply import apply
from watcher_preemptible.records.audits import RESERVATION_STRATEGY

POOL = pools.entry("pool")


class ReservationsTest(pools.BreakingOffTestCase):
    def course(self, after=7200, mode="act", interval=60, count=1, name="course"):
        starts = daily_at(self.site.loop.time + after)
        values = f"flavor: ondemand.8, count: {count}, starts: {starts}, seconds: 1h"
        fields = f"strategy: {RESERVATION_STRATEGY}, interval: {interval}, mode: {mode}"
        return f"{{name: {name}, {fields}, parameters: {{{values}}}}}"

    def said(self, *entries):
        found = self.findings(*entries).items()
        return [(words, asks) for words, asks in found if words.startswith("Reservation")]

    def fill(self):
        for host in "abababab":
            self.site.server(host, "spot.2")

    def test_it_is_judged_under_the_files_pools_and_beside_its_other_reservations(self):
        self.fill()
        ((words, asks),) = self.said(POOL, self.course(count=2))
        self.assertIn("8 servers would give way from", words)
        self.assertFalse(asks)
        self.assertIn("its host is in no pool (8)", self.said(self.course())[0][0])
        first, second = self.said(POOL, self.course(), self.course(count=2, name="other"))
        self.assertIn("4 servers would give way", first[0])
        self.assertIn("no room for 1 of 2 servers of ondemand.8 (8 VCPU", second[0])

    def test_it_asks_only_if_a_change_would_take_most_servers_at_once(self):
        self.fill()
        self.assertFalse(self.said(POOL, self.course(after=120))[0][1])
        ((words, asks),) = self.said(POOL, self.course(after=120, count=2, mode="watch"))
        self.assertEqual((True, False), ("only watches" in words, asks))
        entries = POOL, self.course(after=120, count=2)
        self.assertTrue(self.said(*entries)[0][1])
        self.apply(entries)
        self.assertFalse(self.said(*entries)[0][1])

    def test_a_replacement_keeps_the_room_once_wherever_it_breaks_off(self):
        for calls in range(30):
            self.site = Site("a", "b")
            self.apply([POOL, self.course()])
            has_ended = self.apply([POOL, self.course(interval=30)], calls)
            kept = self.site.reader.policy().occurrences(self.site.loop.time)
            self.assertEqual([1], [each.request.count for each in kept], calls)
            if has_ended:
                break
        (left,) = self.site.reader.reservations()
        self.assertEqual(("course", 30), (left.name, left.interval))

    def test_it_starts_only_once_the_pools_terms_are_in_place(self):
        for calls in range(30):
            self.site = Site("a", "b")
            self.apply([POOL])
            has_ended = self.apply([self.course(), pools.entry("pool", notice_seconds=60)], calls)
            policy = self.site.reader.policy()
            if policy.reservations:
                self.assertEqual(60, policy.on("a").terms.notice_seconds, calls)
            if has_ended:
                break
        self.assertEqual(1, len(policy.reservations))

    def apply(self, entries, calls=100):
        """Return whether it has ended before Watcher stopped answering."""
        self.calls_left = calls
        try:
            apply(self, self.changes(*entries), ())
        except PreemptibleError:
            return False
        return True
