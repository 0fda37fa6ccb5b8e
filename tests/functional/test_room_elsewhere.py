"""A delete that begins off the shortlist spares a victim under notice, before any room is free."""

import math

from tests.functional import scheduling, test_asking_nova


class RoomElsewhereTest(test_asking_nova.AskingNovaTestCase):
    def test_the_recheck_reads_that_host_too(self):
        self.assertEqual({"compute-1", "compute-2"}, self.spare_the_victim())

    def test_nova_is_asked_if_a_filter_counts_the_leaving_server(self):
        aggregate = self.cloud.create_aggregate("limited", "compute-2")
        body = {"set_metadata": {"metadata": {"max_instances_per_host": "2"}}}
        self.cloud.admin.nova.post(f"/os-aggregates/{aggregate['id']}/action", body)

        self.assertEqual({"compute-1"}, self.spare_the_victim())

    def spare_the_victim(self):
        """Return the hosts that the victim's audit names in the end."""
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
        return set(self.audits()[0]["parameters"]["request"]["shortlist"]["nodes"])
