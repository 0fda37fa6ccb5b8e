"""A spot server is live-migrated where that saves it."""

import json
import math

from tests.functional import scheduling
from watcher_preemptible_sandbox import layout

MOVABLE = {**layout.SPOT, "lifecycle:preempt_migrate": "true"}


class MovingTestCase(scheduling.SchedulingTestCase):
    def gaps(self, source, destination, boot=None):
        """Put a large on-demand server on each. Return a movable one on the first."""
        self.only(source, destination)
        self.cloud.create_flavor("spot.movable", 2, 4096, 40, MOVABLE)
        mover = boot(source) if boot else self.old(1, "spot.movable", source)[0]
        for host in (source, destination):
            self.cloud.boot("ondemand.large", host)
        return mover

    def command(self, *arguments, **options):
        result = self.cloud.openstack("preemptible", *arguments, "-f", "json", **options)
        return json.loads(result.stdout)


class MovingTest(MovingTestCase):
    def test_a_boot_moves_a_server_and_everyone_can_see_it(self):
        mover = self.gaps("compute-1", "compute-2")
        (older,) = self.old(1, "spot.medium", "compute-2", age=9 * 3600)
        plan = self.command("plan", "-p", "request_flavor=ondemand.large")
        self.assertEqual([], plan["victims"])
        self.assertEqual(
            [(mover, "compute-2")], [(m["id"], m["destination"]) for m in plan["moves"]]
        )

        server = self.cloud.boot("ondemand.large", user="bob")

        self.assertEqual(["compute-1", "compute-2"], [self.host(server), self.host(mover)])
        self.assertEqual("ACTIVE", self.cloud.status(mover))
        self.assertUntouched(mover, older)
        self.wait_for_plans_to_end()
        (told,) = self.cloud.notifications("preemptible.moved")
        self.assertEqual(
            [mover, "migrate", "compute-1", "compute-2"],
            [told["payload"][key] for key in ("resource_id", "action", "host", "destination")],
        )
        (row,) = self.command("history", "--moves")
        self.assertEqual(
            [mover, "compute-2", "moved", server],
            [row[key] for key in ("ID", "Destination", "Outcome", "Request")],
        )
        self.assertEqual([], self.command("history"))

    def test_one_whose_group_forbids_the_move_is_preempted(self):
        group = self.cloud.create_group("anti-affinity")

        def member(flavor, host):
            server = self.boot_in_group(group, flavor, host=host)
            self.cloud.wait_for_status(server, "ACTIVE")
            self.cloud.backdate(server, 7200)
            return server

        mover = self.gaps("compute-1", "compute-2", lambda host: member("spot.movable", host))
        member("ondemand.medium", "compute-2")

        self.cloud.boot("ondemand.large", user="bob")

        self.assertDeleted(mover)
        self.assertEqual([], self.command("history", "--moves"))

    def test_the_destination_is_kept_from_spot_boots_while_it_moves(self):
        mover = self.gaps("compute-1", "compute-2")
        self.cloud.boot("ondemand.small", "compute-2")
        self.cloud.set_faults(mover, migration_delay=math.inf)
        waiting = self.cloud.boot("ondemand.large", wait=False)
        self.wait_for(lambda: self.cloud.free("compute-2")["VCPU"] == 1, "its claim there")

        self.assertIn("kept for on-demand", self.refused("spot.small"))
        self.cloud.set_faults(mover, migration_delay=0)

        self.cloud.wait_for_status(waiting, "ACTIVE")
        self.assertEqual("compute-2", self.host(mover))

    def test_a_drain_moves_within_the_pinned_zone_and_the_property_reaches_older_servers(self):
        self.only("compute-1", "compute-3")
        flavor = self.cloud.create_flavor("spot.later", extra_specs=layout.SPOT)
        young = self.cloud.boot("spot.later", "compute-1")
        (pinned,) = self.old(1, "spot.later", None, availability_zone="zone-a")
        self.cloud.admin.nova.post(f"/flavors/{flavor}/os-extra_specs", {"extra_specs": MOVABLE})
        self.cloud.update_host("compute-1", status="disabled")

        preview = {r["ID"]: r["Outcome"] for r in self.command("drain", "compute-1", "--dry-run")}
        done = {row["ID"]: row["Outcome"] for row in self.command("drain", "compute-1")}

        self.assertEqual({young: "would be moved", pinned: "would be deleted"}, preview)
        self.assertEqual({young: "moved", pinned: "deleted"}, done)
        self.assertEqual("compute-3", self.host(young))

    def test_a_boot_gets_the_source_of_a_resize_that_was_left_unconfirmed(self):
        self.only("compute-1", "compute-2")
        (resized,) = self.old(1, "ondemand.large")
        self.cloud.create_flavor("ondemand.wide", 5)
        self.cloud.boot("ondemand.large", "compute-1")
        self.cloud.boot("ondemand.wide", "compute-2")
        self.cloud.act(
            resized,
            "resize",
            {"flavorRef": self.cloud.create_flavor("spot.tall", 1, 512, 80, layout.SPOT)},
        )
        self.cloud.wait_for_status(resized, "VERIFY_RESIZE")
        self.refused("ondemand.large")
        self.cloud.backdate(resized, 3601, columns=("launched_at",))

        self.assertEqual("compute-1", self.host(self.cloud.boot("ondemand.large")))

        self.assertEqual("ACTIVE", self.cloud.status(resized))
