"""A set of victims that Nova has accepted goes whole, or not at all."""

import testtools

from tests.unit.engine.clouds import ago, decided, host, snapshot, spot, victims, vm
from watcher_preemptible.readers.anonymize import anonymized
from watcher_preemptible.readers.snapshot import parse_snapshot
from watcher_preemptible.readers.snapshot_writer import snapshot_of

FOUR = {"request_resources": {"VCPU": 4}}


def cloud(*sets, total=8, count=1, **changes):
    servers = (vm(id_, spot(2), **changes.get(id_, {})) for id_ in "abcd")
    accepted = [{"victims": dict.fromkeys(each, "h"), "count": count} for each in sets]
    return snapshot(host("h", *servers, VCPU=total), accepted=accepted)


class AcceptedTest(testtools.TestCase):
    def assertRefused(self, decision):
        self.assertEqual(([], False), (victims(decision), decision.satisfied))

    def test_it_goes_whole_however_much_room_placement_has(self):
        for total in (8, 10, 12):
            decision = decided(cloud("bd", total=total), **FOUR)
            self.assertEqual(["b", "d"], victims(decision))
            self.assertEqual({"request"}, {victim.cause for victim in decision.victims})

    def test_without_a_set_placements_room_is_no_answer(self):
        self.assertRefused(decided(cloud(total=12), **FOUR))

    def test_one_that_must_stay_saves_the_others_and_the_next_set_goes(self):
        for change in ({"protected": "why"}, {"created": ago(1)}, {"task_state": "migrating"}):
            self.assertRefused(decided(cloud("bd", total=10, d=change), **FOUR))
            self.assertEqual(["a", "c"], victims(decided(cloud("bd", "ac", d=change), **FOUR)))

    def test_a_verification_keeps_or_spares_it_whole(self):
        self.assertEqual(["b", "d"], victims(decided(cloud("bd", total=10), "bd", **FOUR)))
        self.assertRefused(decided(cloud("bd", total=10), "b", **FOUR))

    def test_one_that_is_leaving_or_gone_has_done_its_part(self):
        leaving = {"task_state": "deleting", "updated": ago(1)}
        self.assertEqual(["b"], victims(decided(cloud("bd", d=leaving), **FOUR)))
        self.assertEqual(["b"], victims(decided(cloud("bx", total=10), **FOUR)))

    def test_it_is_spared_if_its_room_is_lost_or_fewer_servers_wait_or_a_cap_is_lower(self):
        self.assertRefused(decided(cloud("bd", total=7), **FOUR))
        self.assertRefused(decided(cloud("abcd", count=2), **FOUR))
        self.assertRefused(decided(cloud("bd"), max_preemptions=1, **FOUR))

    def test_it_replays_from_a_snapshot_and_from_an_anonymous_one(self):
        written = snapshot_of(parse_snapshot(cloud("bd")))
        self.assertEqual(["b", "d"], victims(decided(written, **FOUR)))
        self.assertEqual(["server-2", "server-4"], victims(decided(anonymized(written), **FOUR)))
