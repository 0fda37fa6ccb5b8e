"""What a tenant is shown of groups and ranks, and what it costs the follower."""

import json
from types import SimpleNamespace
from unittest import mock

import hypothesis
import jsonschema
from hypothesis import strategies as st

from tests.sampling import cases
from tests.unit.ledger.base import LedgerTestCase
from tests.unit.ledger.model import OWNER, flavor_body
from watcher_preemptible.cli.tenant import SpotServerList
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.ledger.present import AUDITS, FLAVORS, SERVERS, Present
from watcher_preemptible.model.flavor import GROUP
from watcher_preemptible.model.rank import RANK_KEY
from watcher_preemptible.records.inputs import ActionInputs
from watcher_preemptible.tenants.service.events import why
from watcher_preemptible.tenants.service.query import DESCRIPTION
from watcher_preemptible.tenants.service.reading import Reads

SERVER = jsonschema.Draft202012Validator({**DESCRIPTION, "$ref": "#/components/schemas/server"})


class GroupsTestCase(LedgerTestCase):
    def boot(self, group=None, rule="together", project=OWNER, rank=None):
        guest = self.cloud.boot("spot.small", "compute-1")
        guest.project, guest.specs = project, {GROUP: rule} if rule else {}
        guest.metadata = {} if rank is None else {RANK_KEY: rank}
        if group:
            self.cloud.groups.setdefault(group, []).append(guest.id)
        return guest

    def shown(self, project=OWNER, flavors=()):
        """Make a round, and return what the API then says of a project's servers, by id."""
        listed = [{**each, "os-flavor-access:is_public": True} for each in flavors]
        self.save(FLAVORS, {"flavors": listed, "access": {}})
        self.process.follow(AUDITS)
        self.process.follow()
        options = SimpleNamespace(history_days=1, cache_seconds=10)
        servers = Reads(self.process.ledger, options, None).view().outlook.servers_of(project)
        for each in servers:
            SERVER.validate(each)
        return {each["id"]: each for each in servers}

    def groups(self, **options):
        shown = self.shown(**options).values()
        return [each["group"] and (each["group"]["id"], each["group"]["members"]) for each in shown]


class FollowingGroupsTest(GroupsTestCase):
    def test_the_cloud_that_is_sent_to_commands_and_panels_has_the_groups(self):
        member, loner = self.boot("a"), self.boot()
        self.shown()
        sent = Present.parse(json.loads(json.dumps(self.process.ledger.present().to_send())))
        self.assertEqual("a", sent.servers[member.id].notes.group["id"])
        self.assertFalse(sent.servers[loner.id].notes.group)

    def test_nova_is_asked_once_for_a_group_and_never_without_a_rule(self):
        first, _second, loner = self.boot("a"), self.boot("a"), self.boot()
        self.boot("b", rule=None)
        self.assertEqual([("a", 2), ("a", 2), None, None], self.groups())
        self.assertEqual(2, len(self.cloud.asked_for_groups))
        self.cloud.order(first, "shelve")
        self.restart()
        self.cloud.asked_for_groups.clear()
        self.watch(400)
        self.assertEqual([("a", 2), ("a", 2), None, None], self.groups())
        self.assertNotIn(loner.id, self.cloud.asked_for_groups)
        self.assertIn(len(self.cloud.asked_for_groups), range(1, 8), "once a minute at most")

    def test_a_rule_that_the_flavor_gets_later_counts_only_if_it_protects_more(self):
        self.boot("a", rule=None)
        for rule, group in ("together", None), ("apart", ("a", 1)):
            flavors = [flavor_body("spot.small", **{GROUP: rule})]
            self.assertEqual([group], self.groups(flavors=flavors))

    def test_a_deleted_group_is_found_out_among_many(self):
        for number in range(24):
            self.boot(f"g{number // 2:02}")
        self.assertNotIn(None, self.groups())
        del self.cloud.groups["g11"]
        self.watch(200)
        left = {each["group"] and each["group"]["id"] for each in self.shown().values()}
        self.assertEqual({None, *self.cloud.groups}, left)

    def test_a_member_that_is_deleted_just_as_it_is_asked_about_ends_no_group(self):
        members = [self.boot("a") for _ in range(3)]
        self.process.follow()
        ask = self.cloud.server_group_of

        def delete_first(server_id):
            if len(self.cloud.living()) == len(members):
                self.cloud.order(self.cloud.guests[server_id], "delete")
            return ask(server_id)

        self.cloud.server_group_of = delete_first
        self.watch(80)
        self.assertEqual([("a", 2), ("a", 2)], self.groups())

    def test_a_backlog_is_spread_over_rounds(self):
        for number in range(60):
            self.boot(f"g{number}")
        self.assertEqual(10, self.groups().count(None))
        self.assertEqual(0, self.groups().count(None))

    def test_groups_that_cannot_be_read_hold_nothing_else_up(self):
        self.boot("a")
        with mock.patch.object(self.cloud, "server_group_of", side_effect=CloudUnreadable("500")):
            self.assertEqual([None], self.groups())
        self.assertIsNone(self.process.ledger.progress()[SERVERS].error)
        self.assertEqual([("a", 1)], self.groups())

    @hypothesis.settings(derandomize=True, max_examples=cases(15), deadline=None, database=None)
    @hypothesis.given(
        st.lists(
            st.tuples(
                st.sampled_from(["boot", "boot", "boot", "delete", "shelve", "ungroup", "wait"]),
                st.sampled_from([None, "a", "b"]),
                st.sampled_from([None, "together", "together", "apart"]),
                st.sampled_from([OWNER, OWNER, "bob"]),
            ),
            max_size=14,
        )
    )
    def test_a_tenant_ends_up_seeing_just_their_own_members(self, deeds):
        self.begin()
        cloud, deleted = self.cloud, 0
        for deed, group, rule, project in deeds:
            if deed == "boot":
                self.boot(group and f"{group}{deleted}", rule, project)
            elif deed == "ungroup":
                cloud.groups.pop(f"{group}{deleted}", None)
                deleted += 1  # Nova never uses an id again.
            elif deed == "wait":
                self.watch(40)
            elif cloud.living():
                cloud.order(cloud.living()[0], deed)
        self.watch(120)
        shown = self.shown()
        for guest in (each for each in cloud.living() if each.project == OWNER):
            expected = None
            if guest.specs and (group := cloud.server_group_of(guest.id)):
                members = (cloud.guests[each] for each in group["members"])
                alike = sum((m.project, m.specs) == (OWNER, guest.specs) for m in members)
                expected = {"id": group["id"], "name": group["name"], "members": alike}
            self.assertEqual(expected, shown.pop(guest.id)["group"])
        self.assertEqual({}, shown)


class ShowingTest(GroupsTestCase):
    def table(self, servers, *arguments):
        """Return the columns of ``server list``, each with its cells."""
        command = SpotServerList(None, None)
        command.token, command.listed = None, lambda *_kind, **_query: list(servers)
        columns, rows = command.take_action(command.get_parser("list").parse_args(arguments))
        return dict(zip(columns, map(list, zip(*rows, strict=True)), strict=True))

    def test_the_name_and_the_members_of_another_projects_group_stay_hidden(self):
        self.boot("a")
        bobs = self.boot("a", project="bob")
        self.assertEqual(
            {"id": "a", "name": None, "members": 1}, self.shown("bob")[bobs.id]["group"]
        )
        self.assertEqual(["a"], self.table(self.shown("bob").values())["Group"])

    def test_server_list_says_what_follows_from_a_group(self):
        for group, rule in 3 * [("a", "together")] + 2 * [("b", "apart")] + [("c", "apart")]:
            self.boot(group, rule)
        table = self.table(self.shown().values(), "--long")
        self.assertEqual(3 * ["job-a"] + 2 * ["job-b"] + ["job-c"], table["Group"])
        self.assertEqual(3 * ["together"] + 3 * ["apart"], table["Group Rule"])
        together = "It goes together with 2 other servers of its group."
        apart = "It is kept apart from 1 other server of its group."
        self.assertEqual(3 * [together] + 2 * [apart] + [None], table["Remark"])

    def test_server_list_says_that_a_rank_which_is_no_number_is_ignored(self):
        for rank in None, "10", " -1.5 ", "high", "nan", "":
            self.boot(rank=rank)
        table = self.table(self.shown().values())
        self.assertEqual("[0, 10, -1.5, None, None, None]", str(table["Rank"]))
        ignored = "Its lifecycle:preempt_rank is no number, and is ignored."
        self.assertEqual(3 * [None] + 3 * [ignored], table["Remark"])

    def test_a_member_is_not_told_that_another_members_cause_was_its_own(self):
        for cause in "lifetime", "drain":
            alone, member = (
                why(mock.Mock(is_resumption=False, inputs=ActionInputs(cause=cause, group_id=g)))
                for g in (None, "a")
            )
            self.assertNotIn("group", alone["reason"])
            self.assertIn("member of its group", member["reason"])

    def test_without_groups_and_ranks_or_from_an_older_service_the_table_is_as_before(self):
        self.boot(rule=None)
        (server,) = self.shown().values()
        older = {key: value for key, value in server.items() if key not in ("group", "rank")}
        older["terms"] = {key: value for key, value in server["terms"].items() if key != "group"}
        for each in server, older:
            self.assertEqual(("Remark", [None]), [*self.table([each]).items()][-1])
            self.assertEqual([0], self.table([each], "-f", "json")["Rank"])
