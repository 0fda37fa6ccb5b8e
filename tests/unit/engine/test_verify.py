"""A boot's set of victims goes whole, or is spared whole."""

import itertools
import random

import testtools

from tests.sampling import cases
from tests.unit.engine.clouds import ago, flavor, host, snapshot, spot, vm
from watcher_preemptible.engine.decide import decide
from watcher_preemptible.engine.verify import NOT_NEEDED, verify_whole
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.snapshot import parse_snapshot

A, B, PAYING = vm("a", spot(2)), vm("b", spot(2)), vm("paying", flavor(4))


def spared(*servers, victims="ab", wanted=4, need_all=False, **terms):
    parameters = Parameters.parse({"request_resources": {"VCPU": wanted}, **terms})
    cloud = parse_snapshot(snapshot(host("h", *servers, VCPU=8)))
    return verify_whole(cloud, parameters, set(victims), {}, need_all)


class VerifyWholeTest(testtools.TestCase):
    def test_a_set_that_is_just_enough_goes(self):
        self.assertEqual({}, spared(A, B, PAYING))

    def test_one_that_may_not_go_spares_the_other(self):
        why = spared(A, {**B, "created": ago(5)}, PAYING, min_instance_age=60)
        self.assertEqual(
            "another server in its plan must stay, so the whole plan is given up", why["a"]
        )
        self.assertIn("young", why["b"])

    def test_one_that_is_gone_or_leaving_has_done_its_part(self):
        self.assertNotIn("a", spared(A, PAYING))
        self.assertEqual(
            {"b"}, set(spared(A, {**B, "task_state": "deleting", "updated": ago(1)}, PAYING))
        )

    def test_a_limit_that_allows_only_some_spares_all(self):
        self.assertEqual({"a", "b"}, set(spared(A, B, PAYING, max_preemptions=1)))

    def test_a_set_that_is_too_small_is_spared(self):
        self.assertEqual(
            {"this plan would no longer free enough room for the request"},
            {*spared(A, B, PAYING, wanted=5).values()},
        )

    def test_a_set_that_is_too_large_is_spared_unless_the_filters_need_it(self):
        self.assertEqual(dict.fromkeys("ab", NOT_NEEDED), spared(A, B, PAYING, wanted=2))
        self.assertEqual({}, spared(A, B, PAYING, wanted=2, need_all=True))

    def test_it_passes_what_decide_chooses_and_no_set_that_is_short_or_has_one_to_spare(self):
        for seed in range(cases(60)):
            chance = random.Random(seed)
            sizes = dict(zip("abcd", chance.choices((1, 2), k=4), strict=True))
            servers, wanted = [vm(id_, spot(n)) for id_, n in sizes.items()], chance.randint(1, 8)
            missing = wanted - (8 - sum(sizes.values()))
            sets = (c for n in range(1, 5) for c in itertools.combinations(sizes, n))
            for victims in sets:
                freed = [sizes[each] for each in victims]
                is_right = sum(freed) >= missing > sum(freed) - min(freed)
                expected = set() if is_right else set(victims)
                self.assertEqual(expected, set(spared(*servers, victims=victims, wanted=wanted)))
            parameters = Parameters.parse({"request_resources": {"VCPU": wanted}})
            chosen = decide(parse_snapshot(snapshot(host("h", *servers, VCPU=8))), parameters)
            self.assertEqual({}, spared(*servers, victims=chosen.displaced_ids, wanted=wanted))
