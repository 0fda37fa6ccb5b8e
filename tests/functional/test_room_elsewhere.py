"""A delete that begins on another host spares a victim under notice, before any room is free."""

import math

from tests.functional import scheduling, test_asking_nova


class RoomElsewhereTest(test_asking_nova.AskingNovaTestCase):
    def test_the_boot_turns_to_that_host(self):
        self.spare_the_victim()

    def test_nova_is_asked_if_a_filter_counts_the_leaving_server(self):
        aggregate = self.cloud.create_aggregate("limited", "compute-2")
        body = {"set_metadata": {"metadata": {"max_instances_per_host": "2"}}}
        self.cloud.admin.nova.post(f"/os-aggregates/{aggregate['id']}/action", body)

        self.spare_the_victim()

    def spare_the_victim(self):
        self.cloud.create_flavor("spot.notice", 4, extra_specs=scheduling.WITH_NOTICE)
        *spot, leaving = self.fill("compute-1", "compute-2", flavor="spot.notice")
        self.cloud.set_faults(leaving, destroy_delay=math.inf)
        waiting = self.cloud.boot("ondemand.large", wait=False)
        self.assertEqual(spot[0], self.wait_for_notice())

        self.cloud.users["alice"].nova.delete(f"/servers/{leaving}")

        self.wait_for_plans_to_end()
        self.assertEqual("BUILD", self.cloud.status(waiting))
        self.cloud.set_faults(leaving, destroy_delay=0)
        self.cloud.wait_for_status(waiting, "ACTIVE")
        self.assertUntouched(*spot)
        self.assertEqual("compute-2", self.host(waiting))
