"""Schedules in which reservations compete for nearly all the room that there is."""

import testtools

from tests.protocol.scenario import Reserved, Scenario
from tests.protocol.simulation import Simulation
from tests.protocol.world import ALICE, BOB, CAROL, US

LARGE, SHELVING = ("spot.4", "spot.4"), ("shelve.4", "shelve.4")
SMALL, MIXED = 4 * ("spot.2",), ("spot.4", "spot.2", "spot.2")
HALF_SPOT, ONE_YOUNG = ("spot.2", "shelve.2", "ondemand.4"), ("spot.4!", "spot.2")
MOVING = ("move.2", "spot.2", "move.4")
FOUR, EIGHT, THREE_SMALL = ("ondemand.4", 1), ("ondemand.8", 1), ("ondemand.2", 3)


class OverlapTestCase(testtools.TestCase):
    def assert_takes(self, victims, hosts, *reservations, **fields):
        """The checker also demands that all the room is ready at each start."""
        played = Simulation(Scenario(hosts, reservations=reservations, **fields)).play()
        orders = (order for each in played.servers for order in each.orders)
        taken = [verb for verb, _at, by in orders if by == US and verb in ("delete", "shelve")]
        self.assertEqual(([], victims), (played.checker.violations, len(taken)))
        return played


class SharingTest(OverlapTestCase):
    def test_one_takes_more_victims_elsewhere_to_leave_another_its_only_hosts(self):
        both = Reserved("ondemand.8", 2, ALICE), Reserved(*FOUR, CAROL)
        self.assert_takes(6, (LARGE, SHELVING, HALF_SPOT), *both, owners=(ALICE,))

    def test_two_that_would_each_clear_the_whole_shared_host_divide_it(self):
        both = Reserved("ondemand.4", 3, ALICE), Reserved("ondemand.4", 3, CAROL)
        self.assert_takes(8, (MIXED, MIXED, LARGE), *both, owners=(ALICE, CAROL))

    def test_one_uses_what_the_victims_of_another_leave_over(self):
        both = 2 * [Reserved(*THREE_SMALL, ALICE)]
        self.assert_takes(
            3, (SHELVING, MIXED, MIXED), *both, owners=(ALICE,), order=(1, 0, 2, 1, 0)
        )

    def test_it_also_does_if_the_other_chooses_later(self):
        both = 2 * [Reserved(*THREE_SMALL, CAROL)]
        self.assert_takes(4, (LARGE, SMALL), *both, order=(2, 1, 2, 2, 2))

    def test_a_small_one_gives_way_to_a_large_one_where_that_takes_fewer(self):
        both = Reserved(*FOUR, start=180), Reserved(*THREE_SMALL, CAROL, seconds=120)
        self.assert_takes(4, (SMALL, SHELVING), *both, boots=((121, "ondemand.2"),))

    def test_a_guest_goes_before_an_owner_whichever_cycle_is_first(self):
        both = Reserved(in_rack=True), Reserved(*THREE_SMALL, CAROL)
        fields = {"tenants": (CAROL,), "owners": (CAROL, CAROL), "order": (1, 1, 1, 2, 0)}
        self.assert_takes(3, (SHELVING, LARGE), *both, **fields)

    def test_the_rival_of_a_rival_counts(self):
        three = Reserved(in_rack=True), Reserved(*FOUR, CAROL), Reserved(*FOUR, ALICE)
        hosts = ("spot.2", "spot.2", "spot.2", "ondemand.2"), LARGE, HALF_SPOT
        self.assert_takes(5, hosts, *three, owners=(ALICE, CAROL))

    def test_two_that_follow_each_other_have_the_same_room_beside_a_long_one(self):
        three = Reserved(*EIGHT), Reserved(*EIGHT, CAROL, 180), Reserved(*FOUR, ALICE, seconds=120)
        self.assert_takes(6, (SMALL, HALF_SPOT), *three)


class VerificationTest(OverlapTestCase):
    def test_a_victim_goes_though_its_room_turns_out_to_be_for_the_other(self):
        both = Reserved("ondemand.4", 3, seconds=120), Reserved(*THREE_SMALL)
        self.assert_takes(4, (SHELVING, SHELVING, ONE_YOUNG), *both)

    def test_no_victim_is_spared_for_a_gap_that_the_other_is_still_to_use(self):
        both = Reserved(*EIGHT, CAROL), Reserved(*FOUR, CAROL)
        self.assert_takes(3, (SHELVING, SHELVING), *both, notice=8, order=(1, 0, 2, 1, 1))

    def test_two_plans_of_different_scopes_do_not_each_count_on_the_other(self):
        both = Reserved(*FOUR, ALICE), Reserved(*FOUR, ALICE, in_rack=True)
        hosts = SMALL, SMALL, ("spot.2", "spot.2", "spot.2", "ondemand.2")
        fields = {"tenants": (CAROL, ALICE, ALICE), "owners": (ALICE, ALICE)}
        self.assert_takes(4, hosts, *both, order=(0, 0, 2, 0, 1), **fields)

    def test_two_plans_do_not_both_give_way_to_one_waiting_boot(self):
        hosts = ("spot.2", "spot.2", "spot.2", "ondemand.2"), LARGE, SHELVING
        fields = {"boots": ((32, "ondemand.4"),), "notice": 20, "owners": (None, ALICE)}
        self.assert_takes(4, hosts, Reserved(), Reserved(*FOUR, CAROL), **fields)

    def test_a_boot_can_count_on_victims_of_several_levels(self):
        fields = {"boots": ((32, "ondemand.8"),), "notice": 20, "tenants": (ALICE, CAROL, ALICE)}
        own = Reserved(*EIGHT, in_rack=True)
        self.assert_takes(3, (MIXED, MIXED, LARGE), own, owners=(f"{ALICE},{BOB}",), **fields)


class MovesTest(OverlapTestCase):
    def test_none_goes_into_the_room_of_one_that_ends_before_the_start(self):
        hosts = ("move.4!", "move.2"), ("ondemand.4", "move.2"), ("ondemand.4", "move.2")
        self.assert_takes(1, hosts, Reserved(*FOUR, ALICE, 180), Reserved(*THREE_SMALL, ALICE))

    def test_no_victim_is_spared_for_a_move_into_a_gap_that_the_other_needs(self):
        hosts = MOVING, ("spot.4", "shelve.2"), ("ondemand.4", "move.2")
        both = Reserved("ondemand.8", 2, CAROL), Reserved(*FOUR, ALICE, seconds=120)
        self.assert_takes(6, hosts, *both, order=(1, 0, 0, 1, 1))

    def test_no_later_cycle_takes_the_victims_that_wait_for_a_move_which_then_fails(self):
        hosts = MOVING, ("ondemand.4", "move.2"), ("spot.4", "shelve.2")
        self.assert_takes(0, hosts, Reserved("ondemand.8", 2, seconds=120), move_fates=("sticks",))


class BootsTest(OverlapTestCase):
    def test_spot_stays_out_while_a_server_counts_as_use_and_as_still_to_come(self):
        both = Reserved(seconds=120), Reserved(*EIGHT, ALICE)
        boots = (130, "spot.2", CAROL), (130, "ondemand.4", CAROL)
        hosts = SHELVING, ("ondemand.8",), SHELVING
        self.assert_takes(3, hosts, *both, boots=boots, order=(1, 1, 2, 1, 2))

    def test_spot_stays_out_of_the_large_gap_while_the_small_room_is_still_being_made(self):
        both = Reserved(*FOUR, ALICE, seconds=120), Reserved(*EIGHT, seconds=120)
        hosts = SMALL, ("spot.2", "spot.2", "spot.2", "ondemand.2"), MIXED
        played = self.assert_takes(5, hosts, *both, boots=((61, "spot.2"),))
        self.assertIsNone(played.boots[0].host)

    def test_another_project_does_not_take_the_only_candidate_that_the_room_still_needs(self):
        boots = (121, "ondemand.2", CAROL), (130, "ondemand.4", ALICE)
        own = Reserved("ondemand.4", 2, CAROL, seconds=120)
        played = self.assert_takes(3, (LARGE, ONE_YOUNG), own, boots=boots)
        self.assertEqual(["host-0", None], [each.host for each in played.boots])

    def test_ready_room_is_not_traded_for_room_to_come_beside_one_that_cannot_be_met(self):
        three = (
            Reserved("ondemand.4", 2, start=180, in_rack=True),
            Reserved(*EIGHT, CAROL, 180),
            Reserved(*FOUR, CAROL, in_rack=True),
        )
        hosts = SMALL, ("spot.2", "spot.2", "spot.2", "ondemand.2")
        self.assert_takes(4, hosts, *three, boots=((121, "ondemand.4"),), notice=8)
