"""What the simulation assumes of the services, as the product's clients show it.

A test case that mixes this in gives ``clients``, ``HOST`` and ``OTHER_HOST`` of 8 vCPUs each, and
the methods with which the tests play tenant, operator and fate.
"""

import uuid

from keystoneauth1.exceptions import BadRequest

from watcher_preemptible.clients.calls import API_ERRORS, NOT_FOUND, status_of
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.host_owners import owners_by_host
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.readers.assembly import ReadSettings
from watcher_preemptible.readers.obstacles import hidden_obstacle
from watcher_preemptible.records.api import ApiRecords
from watcher_preemptible.records.audits import PREEMPTION_STRATEGY
from watcher_preemptible.records.boot_plan import BootPlan
from watcher_preemptible.records.inputs import ActionInputs, Phase
from watcher_preemptible.records.pause import begin_or_join_pause, end_pause, read_pause
from watcher_preemptible.records.runner import AuditOutcome, AuditRunner
from watcher_preemptible.workflow.guest_notice import TIME_KEY, post_notice
from watcher_preemptible.workflow.orders import was_refused
from watcher_preemptible.workflow.request import LAPSED


class Contract:
    def state(self, server_id):
        server = self.clients.nova.server(server_id)
        return server and (server.status, server.task_state)

    def reach(self, server_id, status, task=None):
        self.until(lambda: self.state(server_id) == (status and (status, task)))

    def held(self, server_id):
        held = self.clients.placement.allocations_of(server_id)
        return sum(amounts.get("VCPU", 0) for amounts in held.values())

    def provider(self):
        (found,) = (
            p for p in self.clients.placement.providers().values() if self.HOST in p["name"]
        )
        return found

    def assertRefused(self, call, *arguments):
        self.assertEqual(409, status_of(self.assertRaises(API_ERRORS, call, *arguments)))

    def listed(self, **query):
        return [server.id for server in self.clients.nova.servers(**query)]

    def test_a_running_server_shows_in_nova_and_in_placement(self):
        server_id, placement, nova = self.spot(), self.clients.placement, self.clients.nova
        self.clients.keystone.check()
        server, uuid = nova.server(server_id), self.provider()["uuid"]
        self.assertEqual(
            (self.HOST, "ACTIVE", None), (server.host, server.status, server.task_state)
        )
        self.assertTrue(
            server.flavor.preemptible and nova.flavors()[server.flavor.name].preemptible
        )
        self.assertEqual("public", self.clients.glance.image(server.image_id)["visibility"])
        self.assertEqual([server_id], self.listed(host=self.HOST))
        self.assertEqual([], self.listed(host=self.OTHER_HOST))
        self.assertEqual(self.HOST, nova.hypervisors()[uuid]["service"]["host"])
        self.assertEqual([uuid], list(placement.allocations_of(server_id)))
        self.assertEqual(4, placement.allocations_on(uuid)[server_id]["VCPU"])
        self.assertEqual(4, placement.part_of(uuid, "usages")["VCPU"])
        self.assertEqual(8, placement.inventories(uuid)["VCPU"].capacity)

    def test_the_last_lock_that_took_effect_names_its_project(self):
        server_id, nova = self.spot(), self.clients.nova

        def locked_by_owner():
            server = nova.server(server_id)
            return (
                server.locked
                and nova.last_action(server_id, "lock")["project_id"] == server.project_id
            )

        self.assertEqual(
            (False, None), (nova.server(server_id).locked, nova.last_action(server_id, "lock"))
        )
        self.lock(server_id, by_owner=True)
        self.assertTrue(locked_by_owner())
        self.lock(server_id, by_owner=False)
        self.lock(server_id, by_owner=True)
        self.assertEqual((True, False), (nova.server(server_id).locked, locked_by_owner()))

    def test_keystone_knows_a_project_only_by_its_exact_id(self):
        known = self.a_project()
        wrong = known[:-1] + ("0" if known[-1] != "0" else "1")
        self.assertEqual(
            [True, False], list(map(self.clients.keystone.has_project, (known, wrong)))
        )

    def test_one_host_can_be_read_alone(self):
        server, uuid = self.clients.nova.server(self.spot()), self.provider()["uuid"]
        nova, placement = self.clients.nova, self.clients.placement
        self.assertEqual(("UP", self.provider()["name"]), (server.host_status, server.node))
        self.assertEqual(nova.services()[self.HOST].zone, server.zone)
        self.assertEqual(self.HOST, nova.hypervisor(uuid)["service"]["host"])
        self.assertIsNone(nova.hypervisor(server.id))
        self.assertEqual([uuid], list(placement.providers(in_tree=uuid)))
        self.assertEqual({}, placement.providers(in_tree=server.id))
        self.assertEqual({}, placement.providers(required="MISC_SHARES_VIA_AGGREGATE"))
        self.fall_silent(self.HOST, 700)
        self.assertEqual("UNKNOWN", nova.server(server.id).host_status)

    def test_the_changes_show_who_has_changed_and_who_has_gone(self):
        stopped, deleted, nova = self.spot(), self.spot(), self.clients.nova
        self.assertEqual({}, nova.changed_servers(self.now() - 600))
        nova.order("stop", stopped)
        nova.order("force_delete", deleted)
        self.reach(stopped, "SHUTOFF")
        self.reach(deleted, None)
        changed = nova.changed_servers(self.now() - 600)
        statuses = {key: each and each.status for key, each in changed.items()}
        self.assertEqual({stopped: "SHUTOFF", deleted: None}, statuses)

    def test_the_servers_created_since_come_newest_first_and_need_no_host(self):
        nova, old, since = self.clients.nova, self.spot(), self.now() - 600
        flavor = nova.server(old).flavor
        with self.scheduling_held_up():
            first, _other = self.ask_for(21, "spot"), self.ask_for(1, "ondemand")
            asked_at = self.now()
            self.until(lambda: self.now() > asked_at + 1)
            (last,) = self.ask_for(1, "spot")
            found = nova.servers_created_since(nova.flavors()[flavor.name], since)
        self.assertEqual(sorted([*first, last]), sorted(each.id for each in found))
        self.assertEqual(last, found[0].id)
        self.assertEqual({("BUILD", None)}, {(each.status, each.host) for each in found})

    def test_an_aggregate_shows_its_owners(self):
        self.assertEqual({}, owners_by_host(self.clients.nova.aggregates()))
        self.give_host(owners := f"{self.a_project()},nobody")
        (owned,) = (
            a for a in self.clients.nova.aggregates() if "lifecycle:owners" in a["metadata"]
        )
        self.assertEqual([self.HOST], owned["hosts"])
        self.assertEqual({"lifecycle:owners": owners}, owned["metadata"])

    def test_a_reservation_is_listed_as_no_pool_until_it_is_cancelled(self):
        records, asked = ApiRecords(self.clients), {"count": 2, "starts": "0 9 29 2 *"}
        audit_id = self.reserve("course", interval=3600, seconds=60, **asked)
        (found,) = records.reservations(self.now())
        self.assertEqual((audit_id, "course", 3600), (found.id, found.name, found.interval))
        self.assertEqual((True, asked), (found.acts, {key: found.parameters[key] for key in asked}))
        self.assertEqual([], records.pools(self.now()))
        cancel = [{"op": "replace", "path": "/state", "value": "CANCELLED"}]
        self.clients.watcher.call("PATCH", f"/audits/{audit_id}", cancel)
        self.assertEqual([], records.reservations(self.now()))

    def test_a_full_host_has_no_summary_and_an_offload_leaves_its_generation(self):
        first, placement = self.spot(), self.clients.placement
        before = self.provider()
        summary = placement.summaries("VCPU")[before["uuid"]]
        self.assertEqual({"capacity": 8, "used": 4}, summary["resources"]["VCPU"])
        self.spot()
        full = self.provider()
        self.assertGreater(full["generation"], before["generation"])
        self.assertNotIn(full["uuid"], placement.summaries("VCPU"))
        # So does a delete, unless soft delete is on, as it is here.
        self.clients.nova.order("shelve", first)
        self.reach(first, "SHELVED")
        self.clients.nova.order("shelve_offload", first)
        self.until(lambda: not self.held(first))
        self.assertEqual(full["generation"], self.provider()["generation"])

    def test_a_delete_keeps_its_allocation_to_the_end_and_counts_as_a_change(self):
        server, nova = self.spot(), self.clients.nova
        recently = {"deleted": "false", "changes-since": to_text(self.now() - 600)}
        self.assertEqual([], self.listed(**recently))
        with self.slow("delete"):
            nova.order("force_delete", server)
            self.reach(server, "ACTIVE", "deleting")
            self.assertEqual((4, [server]), (self.held(server), self.listed(**recently)))
            self.assertTrue(nova.last_order(server, "delete")[1])
        self.reach(server, None)
        self.until(lambda: not self.held(server))
        self.assertEqual([], self.listed(**recently))
        self.assertRaises(NOT_FOUND, nova.order, "force_delete", server)

    def test_a_guest_can_be_started_only_once_it_has_stopped(self):
        server, nova = self.spot(), self.clients.nova
        with self.slow("stop"):
            nova.order("stop", server)
            self.assertEqual(("ACTIVE", "powering-off"), self.state(server))
            self.assertRefused(nova.order, "start", server)
            nova.set_metadata(server, {"a": "b"})
        self.reach(server, "SHUTOFF")
        self.assertEqual((4, {"a": "b"}), (self.held(server), nova.server(server).metadata))
        at, ours = nova.last_order(server, "stop")
        self.assertTrue(ours and abs(at - self.now()) < 120)
        nova.order("start", server)
        self.reach(server, "ACTIVE")
        for _ in range(2):
            nova.delete_metadata(server, "a")
        self.assertEqual({}, nova.server(server).metadata)
        self.owner_stops(server)
        self.assertFalse(nova.last_order(server, "stop")[1])

    def test_a_shelve_frees_nothing_until_it_is_offloaded_and_its_snapshot_is_ours(self):
        server, nova = self.spot(), self.clients.nova
        nova.set_metadata(server, {"a": "b"})
        with self.slow("shelve"):
            nova.order("shelve", server)
            self.until(lambda: self.state(server)[1].startswith("shelving_image"))
            self.assertRefused(nova.order, "shelve", server)
        self.reach(server, "SHELVED")
        self.assertEqual(4, self.held(server))
        self.assertRefused(nova.delete_metadata, server, "a")
        nova.order("shelve_offload", server)
        self.reach(server, "SHELVED_OFFLOADED")
        self.until(lambda: not self.held(server))
        self.assertEqual([server], self.listed(status="SHELVED_OFFLOADED"))
        shelved = nova.server(server)
        self.assertEqual((None, {"a": "b"}), (shelved.host, shelved.metadata))
        self.assertNotEqual(shelved.project_id, self.snapshot_owner(server))
        self.clients.glance.hand_over_snapshots(server, shelved.project_id)
        self.assertEqual(shelved.project_id, self.snapshot_owner(server))
        nova.order("unshelve", server)
        self.reach(server, "ACTIVE")
        self.assertEqual(4, self.held(server))

    def test_a_soft_deleted_server_is_in_every_list_until_it_is_forced_out(self):
        server, nova = self.spot(), self.clients.nova
        self.owner_soft_deletes(server)
        self.reach(server, "SOFT_DELETED")
        recently = {"deleted": "false", "changes-since": to_text(self.now() - 600)}
        for query in ({}, {"host": self.HOST}, recently):
            self.assertEqual([server], self.listed(**query))
        self.assertEqual("SOFT_DELETED", nova.changed_servers(self.now() - 600)[server].status)
        self.assertEqual(4, self.held(server))
        nova.order("force_delete", server)
        self.reach(server, None)
        self.until(lambda: not self.held(server))
        self.assertIsNone(nova.changed_servers(self.now() - 600)[server])

    def test_a_shelve_without_an_image_keeps_its_task_and_has_no_event_until_it_is_reset(self):
        server, clients, nova = self.spot(), self.clients, self.clients.nova
        self.assertTrue(clients.glance.takes_a_snapshot())
        self.assertEqual(set(), clients.cinder.stranded_volumes())
        self.assertIsNone(hidden_obstacle(clients, server))
        self.rename(server, 248 * "n")
        error = self.assertRaises(API_ERRORS, nova.order, "shelve", server)
        self.assertTrue(was_refused("shelve", error))
        self.assertEqual(("ACTIVE", "shelving"), self.state(server))
        self.assertEqual({}, nova.events(server, "shelve"))
        self.assertTrue(nova.last_order(server, "shelve")[1])
        nova.order("reset_state", server, state="active")
        self.assertEqual(("ACTIVE", None), self.state(server))

        self.rename(server, 247 * "n")
        nova.set_metadata(server, {"a": "b"})
        with self.slow("shelve"):
            nova.order("shelve", server)
            self.until(lambda: self.state(server)[1].startswith("shelving_image"))
            self.assertEqual([None], list(nova.events(server, "shelve").values()))
            nova.delete_metadata(server, "a")
        self.reach(server, "SHELVED")
        self.assertEqual(({}, set()), (nova.server(server).metadata, nova.offloaded_ids()))
        nova.order("shelve_offload", server)
        self.until(lambda: nova.offloaded_ids() == {server})

    def test_a_migration_holds_the_source_until_it_is_completed_and_a_refusal_changes_nothing(self):
        server, nova, placement = self.spot(), self.clients.nova, self.clients.placement
        source = self.provider()["uuid"]
        self.assertIsNone(nova.last_migration(server))
        with self.slow("migrate"):
            nova.order("live_migrate", server, host=self.OTHER_HOST, block_migration="auto")
            self.assertEqual(("MIGRATING", "migrating"), self.state(server))
            self.until(lambda: getattr(nova.last_migration(server), "status", "") == "running")
            migration = nova.last_migration(server)
            self.assertEqual([migration.id], list(placement.allocations_on(source)))
            self.assertEqual((4, 4), (self.held(server), self.held(migration.id)))
            self.assertEqual(self.HOST, nova.server(server).host)
            self.assertRefused(nova.order, "stop", server)
            self.assertIn("compute_live_migration", nova.events(server, "live-migration"))
        self.until(lambda: nova.last_migration(server).has_ended and not self.held(migration.id))
        self.assertEqual("completed", nova.last_migration(server).status)
        self.assertEqual(self.OTHER_HOST, nova.server(server).host)
        self.assertRaises(API_ERRORS, nova.abort_migration, server, migration.number)

        self.spot(), self.spot()
        nova.order("live_migrate", server, host=self.HOST, block_migration="auto")
        self.until(lambda: nova.last_migration(server).status == "error")
        self.reach(server, "ACTIVE")
        self.assertEqual((self.OTHER_HOST, 4), (nova.server(server).host, self.held(server)))
        self.assertIn("No valid host", str(nova.events(server, "live-migration")))
        self.assertNotIn("compute_live_migration", nova.events(server, "live-migration"))

    def test_a_second_migration_waits_in_the_queue_of_its_host_and_can_be_taken_out(self):
        first, second, nova = self.spot(), self.spot(), self.clients.nova
        with self.slow("migrate"):
            for server, status in (first, "running"), (second, "queued"):
                nova.order("live_migrate", server, host=self.OTHER_HOST, block_migration="auto")
                self.until(
                    lambda s=server, n=status: getattr(nova.last_migration(s), "status", "") == n
                )
            nova.abort_migration(second, nova.last_migration(second).number)
            self.reach(second, "ACTIVE")
        self.reach(first, "ACTIVE")
        self.assertEqual("cancelled", nova.last_migration(second).status)
        self.assertEqual([second], self.listed(host=self.HOST))

    def test_a_group_lists_its_members_and_a_strict_affinity_lets_none_move(self):
        nova, server = self.clients.nova, self.member_of("affinity")
        (group,) = nova.server_groups()
        self.assertEqual(
            ("affinity", {}, [server]), (group["policy"], group["rules"], group["members"])
        )
        self.assertEqual(
            (group, None), (nova.server_group_of(server), nova.server_group_of(self.spot()))
        )
        nova.order("live_migrate", server, host=self.OTHER_HOST, block_migration="auto")
        self.until(lambda: getattr(nova.last_migration(server), "status", "") == "error")

    def test_an_unconfirmed_resize_holds_its_source_and_takes_no_metadata(self):
        server, nova = self.spot(), self.clients.nova
        self.owner_resizes(server)
        self.reach(server, "VERIFY_RESIZE")
        shown, (resize, *_) = nova.server(server), nova.done_to(server)
        self.assertEqual(("resize", shown.project_id), (resize.kind, resize.project_id))
        for moment in shown.launched, resize.ended:
            self.assertAlmostEqual(self.now(), moment, delta=60)
        self.assertEqual(
            ({server: True}, None), (nova.revertible_from(self.HOST), nova.last_migration(server))
        )
        self.assertEqual(4, self.held(old := nova.last_migration(server, "resize").id))
        self.assertRefused(nova.set_metadata, server, {"a": "b"})
        self.assertRefused(nova.order, "shelve", server)
        nova.order("confirm_resize", server)
        self.reach(server, "ACTIVE")
        self.until(lambda: not (self.held(old) or nova.revertible_from(self.HOST)))
        self.assertEqual("confirmResize", nova.done_to(server)[0].kind)

    def test_the_log_tells_who_stopped_or_deleted_a_server_and_outlasts_it(self):
        server, nova = self.spot(), self.clients.nova
        owner = nova.server(server).project_id

        def last():
            order = nova.done_to(server)[0]
            self.assertAlmostEqual(self.now(), order.began, delta=60)
            return order.kind, order.project_id

        self.guest_powers_off(server)
        self.reach(server, "SHUTOFF")
        self.assertEqual(("stop", None), last())
        self.owner_soft_deletes(server)
        self.reach(server, "SOFT_DELETED")
        self.assertEqual(("delete", owner), last())
        nova.order("force_delete", server)
        self.reach(server, None)
        self.assertEqual("delete", last()[0])
        self.assertNotIn(last()[1], (owner, None))

    def test_a_shelved_member_stays_in_its_group_and_an_affinity_follows_it(self):
        nova, server = self.clients.nova, self.member_of("affinity")
        nova.order("shelve", server)
        self.reach(server, "SHELVED")
        nova.order("shelve_offload", server)
        self.reach(server, "SHELVED_OFFLOADED")
        self.assertEqual([server], nova.server_group_of(server)["members"])
        nova.order("unshelve", server, host=self.OTHER_HOST)
        self.reach(server, "ACTIVE")
        self.assertEqual(self.OTHER_HOST, nova.server(server).host)

    def test_a_notice_is_cut_down_to_the_quota_of_metadata(self):
        server, nova = self.spot(), self.clients.nova
        nova.set_metadata(server, dict.fromkeys(map(str, range(127)), ""))
        self.assertEqual("time only", post_notice(self.clients, server, "delete", self.now()))
        nova.delete_metadata(server, TIME_KEY)
        nova.set_metadata(server, {"last": ""})
        self.assertEqual("nothing", post_notice(self.clients, server, "delete", self.now()))

    def test_a_server_without_a_cell_mapping_is_listed_and_not_found(self):
        self.unmap(server := self.spot())
        self.assertEqual(
            ([server], None, 4), (self.listed(), self.state(server), self.held(server))
        )
        self.assertRaises(NOT_FOUND, self.clients.nova.order, "force_delete", server)

    def test_a_host_that_is_down_shows_its_last_heartbeat_unless_it_was_forced(self):
        self.fall_silent(self.HOST, 700)
        self.force_down(self.OTHER_HOST)
        services = self.clients.nova.services()
        silent, forced = services[self.HOST], services[self.OTHER_HOST]
        self.assertEqual((True, False, False), (silent.enabled, silent.up, forced.up))
        self.assertAlmostEqual(self.now() - 700, silent.last_heartbeat, delta=60)
        self.assertIsNone(forced.last_heartbeat)
        self.assertEqual([self.HOST], list(self.clients.nova.services(host=self.HOST)))

    def ask(self, **parameters):
        self.audits = AuditRunner(self.clients, Initiator.ONE_SHOT)
        request = {"request_resources": {"VCPU": 8}, "request_hosts": self.HOST}
        self.audits.create(
            "contract",
            {**request, "request_expires_at": to_text(self.now() + 900), **parameters},
            lease_until=0,
            last_heard=0,
        )
        return self.until(self.audits.outcome)

    def end_of(self, outcome):
        """Return the plan's last state, and its actions'."""
        state = self.until(lambda: self.audits.state_at_end(outcome.plan_id))
        return state, [
            each.state for each in sorted(self.audits.actions(), key=lambda r: bool(r.action))
        ]

    def under_notice(self):
        server = self.spot()
        outcome = self.ask(notice_seconds=300)
        self.audits.start(outcome.plan_id)
        self.until(lambda: TIME_KEY in self.clients.nova.server(server).metadata)
        return server, outcome

    def test_an_audit_gives_each_outcome(self):
        self.assertEqual(AuditOutcome(failed=False, message=""), self.ask())
        server = self.spot()
        for words, parameters in (
            ("No room can be made", {"min_instance_age": 10**6}),
            ("A limit on preemptions holds back", {"max_preemptions": 0}),
        ):
            outcome = self.ask(**parameters)
            self.assertEqual((False, ""), (outcome.failed, outcome.plan_id))
            self.assertIn(words, outcome.message)
        self.assertTrue(self.ask(drain_hosts="nowhere").failed)
        self.assertEqual({server}, self.ask().displaced)
        self.assertEqual([], self.clients.watcher.standing_audits(strategy=PREEMPTION_STRATEGY))

    def test_a_plan_waits_until_it_is_started_and_keeps_its_notes(self):
        server, outcome = self.spot(), self.ask()
        self.assertIsNone(self.audits.state_at_end(outcome.plan_id))
        self.assertEqual([Phase.PLANNED], [each.inputs.phase for each in self.audits.actions()])
        self.audits.start(outcome.plan_id)
        self.assertEqual(("SUCCEEDED", ["SUCCEEDED"]), self.end_of(outcome))
        (record,) = self.audits.actions()
        self.assertEqual((server, Phase.ORDERED), (record.server_id, record.inputs.phase))
        self.assertLessEqual(record.inputs.started_at, record.done_at)

    def test_a_request_obeys_the_pause_and_can_be_let_expire(self):
        watcher, self.audits = self.clients.watcher, AuditRunner(self.clients, Initiator.ONE_SHOT)
        asked = {"request_resources": {"VCPU": 8}, "request_hosts": self.HOST}
        self.spot()
        self.assertIsNone(read_pause(watcher))
        self.assertTrue(begin_or_join_pause(watcher, "admin", "why: this")[1])
        pause, is_new = begin_or_join_pause(watcher, "another", "")
        said = [(each.by, each.text) for each in pause.reasons]
        self.assertEqual(([("admin", "why: this"), ("another", "")], False), (said, is_new))
        self.audits.create("contract", asked)
        self.assertIn("paused", self.until(self.audits.outcome).message)

        self.assertEqual([None, None], [end_pause(watcher, pause) for _twice in range(2)])
        self.assertEqual([], list(watcher.each("audit_templates")))
        outcome = self.ask()
        self.audits.set_lease(0, expires_at=self.now(), now=self.now())
        self.audits.start(outcome.plan_id)
        self.assertEqual(("SUCCEEDED", ["SKIPPED"]), self.end_of(outcome))

    def test_a_boots_audit_starts_its_own_plan_and_answers_a_renewal_with_the_settings(self):
        server, action_id = self.spot(), str(uuid.uuid4())
        inputs = ActionInputs(server, host=self.HOST, leased=True, action_id=action_id)
        plan = BootPlan([server], {"VCPU": 8}, {self.HOST: 1}, actions=[("preempt_delete", inputs)])
        self.audits = AuditRunner(self.clients, Initiator.BOOT)
        asked = {"request_resources": {"VCPU": 8}, "request_expires_at": to_text(self.now() + 900)}
        self.audits.create(
            "contract", asked, auto_trigger=True, plan=plan.stored(), lease_until=0, last_heard=0
        )

        self.until(lambda: (self.audits.plan() or {}).get("state") == "SUCCEEDED")
        (record,) = self.audits.actions()
        self.assertEqual((action_id, "SKIPPED"), (record.id, record.state))
        self.assertEqual(LAPSED, record.inputs.spared)
        self.audits.audit_id = None  # As if the answer had been lost.
        renewed = self.audits.set_lease(7, self.now(), self.now())
        self.assertEqual(7, renewed["parameters"]["request"]["lease_until"])
        self.assertIsNotNone(ReadSettings.parse(renewed["status_message"]))

    def test_a_cancelled_plan_cannot_be_started(self):
        self.spot()
        outcome = self.ask()
        self.audits.cancel_plan()
        self.assertEqual(("CANCELLED", ["CANCELLED"]), self.end_of(outcome))
        self.assertEqual([None], [each.message for each in self.audits.actions()])
        self.assertRaises(BadRequest, self.audits.start, outcome.plan_id)

    def test_an_action_runs_although_its_parent_was_skipped(self):
        self.spot()
        outcome = self.ask(notice_seconds=5)
        self.audits.set_lease(0, expires_at=self.now(), now=self.now())
        self.audits.start(outcome.plan_id)
        self.assertEqual(("SUCCEEDED", ["SKIPPED", "SKIPPED"]), self.end_of(outcome))

    def test_a_failed_action_fails_its_plan(self):
        self.break_snapshot(server := self.spot())
        outcome = self.ask(preemption_mode="shelve")
        self.audits.start(outcome.plan_id)
        self.assertEqual(("FAILED", ["FAILED"]), self.end_of(outcome))
        self.reach(server, "ACTIVE")
        self.assertEqual(4, self.held(server))
        self.assertTrue(any(self.clients.nova.events(server, "shelve").values()))
        self.assertTrue(self.clients.nova.last_order(server, "reboot")[0])

    def test_no_lock_reset_or_failed_order_has_the_last_word(self):
        server, nova = self.spot(), self.clients.nova
        nova.order("reboot", server, reboot_type="HARD")
        self.reach(server, "ACTIVE")
        self.break_snapshot(server)
        nova.order("shelve", server)
        self.until(lambda: any(nova.events(server, "shelve").values()))
        self.reach(server, "ACTIVE")
        nova.order("reset_state", server, state="active")
        self.assertTrue(nova.had_last_word(server, "reboot"))
        self.owner_stops(server)
        self.reach(server, "SHUTOFF")
        self.assertFalse(nova.had_last_word(server, "shelve") or nova.had_last_word(server, "stop"))
        nova.order("start", server)
        self.lock(server, by_owner=True)
        self.assertTrue(nova.had_last_word(server, "start"))

    def test_a_cancel_lets_the_running_action_end_and_starts_no_other(self):
        server, outcome = self.under_notice()
        self.audits.cancel_plan(even_running=True)
        state, (notice, victim) = self.end_of(outcome)
        self.assertEqual(("CANCELLED", "SUCCEEDED", "CANCELLED"), (state, notice, victim))
        self.assertTrue(any(each.inputs.called_off for each in self.audits.actions()))
        self.until(lambda: not self.clients.nova.server(server).metadata)

    def test_an_applier_that_restarts_cancels_its_plan_and_cleans_nothing_up(self):
        server, outcome = self.under_notice()
        self.restart_applier()
        self.assertEqual(("CANCELLED", ["CANCELLED", "CANCELLED"]), self.end_of(outcome))
        self.assertIn(TIME_KEY, self.clients.nova.server(server).metadata)
