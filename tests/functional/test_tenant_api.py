"""The API for tenants, and the commands that use it."""

import csv
import io
import json
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import requests

from tests.functional.manual import ManualTestCase, commands, section
from tests.functional.pooled import PooledTestCase
from tests.functional.preempting import RACK
from tests.functional.scheduling import WITH_NOTICE
from tests.functional.shell import commands_in
from tests.functional.test_moving import MOVABLE
from watcher_preemptible.clients import Clients
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.scheduler.admission import FRESH_SECONDS
from watcher_preemptible.tenants.service import permissions
from watcher_preemptible.tenants.service.query import DESCRIPTION
from watcher_preemptible_sandbox import layout, ledger


class TenantApiTest(PooledTestCase, ManualTestCase):
    def setUp(self):
        super().setUp()
        self.http = requests.Session()
        self.http.trust_env = False
        self.addCleanup(self.http.close)

    def ask(self, path, token):
        url = self.sandbox.settings.url("preemptible") + path
        return self.http.get(url, headers={"X-Auth-Token": token} if token else {}, timeout=60)

    def listed(self, kind, user="alice"):
        """Return what the API says of the cloud as it is now, checked against its description."""
        now = int(time.time()) + 1  # The time of an answer is in whole seconds.
        self.wait_for(lambda: time.time() >= now, "the next second")
        ledger.catch_up(self.cloud.admin)

        def fresh():
            page = self.cloud.users[user].preemptible.get(f"/{kind}")
            return page if to_seconds(page["as_of"]) >= now else None

        page = self.wait_for(fresh, "a new read")
        content = DESCRIPTION["paths"][f"/v1/{kind}"]["get"]["responses"]["200"]["content"]
        jsonschema.validate(page, {**content["application/json"]["schema"], **DESCRIPTION})
        return page[kind]

    def server(self, server_id):
        return next(each for each in self.listed("servers") if each["id"] == server_id)

    def flavors(self, user="alice"):
        return {(each["name"], each["zone"]): each for each in self.listed("flavors", user)}

    def as_member(self, *arguments, user="alice"):
        return json.loads(self.openstack("preemptible", *arguments, "-f", "json", user=user)[0])

    def token(self, identity, **scope):
        url = f"{self.sandbox.settings.url('keystone')}/v3/auth/tokens"
        body = {"auth": {"identity": {"methods": list(identity), **identity}, **scope}}
        return self.http.post(url, json=body, timeout=60).headers["X-Subject-Token"]

    def credential(self, **fields):
        """Return a token of a new application credential of alice's."""
        alice = self.cloud.users["alice"]
        path = f"/users/{alice.session.get_user_id()}/application_credentials"
        body = {"application_credential": {"name": self.getUniqueString()[-30:], **fields}}
        made = alice.keystone.post(path, body)["application_credential"]
        self.addCleanup(alice.keystone.delete, f"{path}/{made['id']}")
        return self.token({"application_credential": {key: made[key] for key in ("id", "secret")}})

    def test_each_token_sees_its_own_project_and_no_host(self):
        expiry = time.time() + 20
        expiring = self.credential(expires_at=to_text(int(expiry)))
        self.assertEqual(200, self.ask("/v1/events", expiring).status_code)
        self.only("compute-1", "compute-2")
        self.cloud.create_flavor("spot.movable", 2, 4096, 40, MOVABLE)
        (moved,) = self.old(1, "spot.movable")
        (shelved,) = self.old(1, "spot.shelve", name="=notebook")
        (deleted,) = self.old(1, "spot.medium")
        (bobs,) = self.old(1, "spot.medium", user="bob")
        self.preempt([], drain_hosts=["compute-1"])
        self.cloud.wait_for_status(shelved, "SHELVED_OFFLOADED")
        self.assertEqual(False, self.server(shelved)["shelved"]["resumes"])
        resuming = {"cpu_free_percentage": 0, "min_shelved_seconds": 0}
        template = self.watcher.create_template(RACK, strategy="workload_resumption")
        self.watcher.run_plan(self.watcher.recommend(resuming, template=template)["uuid"])
        self.cloud.boot("ondemand.large", "compute-1", user="bob")
        (victim,) = self.old(1, "spot.medium")
        self.watcher.create_pool()
        urgent = self.cloud.boot("ondemand.medium", "compute-1", user="bob")
        self.wait_for_plans_to_end()

        told = {(e["server_id"], e["outcome"], e["cause"]) for e in self.listed("events")}
        drained = {(each, "preempted", "drain") for each in (shelved, deleted)}
        others = {(moved, "moved", "drain"), (shelved, "resumed", None)}
        self.assertEqual({*drained, *others, (victim, "preempted", "request")}, told)
        self.assertEqual({moved, shelved}, {each["id"] for each in self.listed("servers")})
        self.listed("quotas")
        zones = {each["name"]: each["zones"] for each in self.listed("offers")}
        self.assertEqual(["zone-a"], zones["spot.private"])

        alice, bob = (self.cloud.users[name] for name in layout.TENANTS)
        hosts = [word for h in layout.HOSTS.values() for word in (h.name, h.node, h.uuid)]
        not_for_alice = [*hosts, bob.project_id, bobs, urgent]
        not_for_bob = [*hosts, alice.project_id, moved, shelved, deleted, victim, "spot.private"]
        account = {"id": alice.session.get_user_id(), "password": self.sandbox.settings.password}
        unscoped = self.token({"password": {"user": account}}, scope="unscoped")
        admins, bobs_token = self.cloud.admin.session.get_token(), bob.session.get_token()
        admin = {"token": {"id": admins}}
        system = self.token(admin, scope={"system": {"all": True}})
        reader = self.credential(roles=[{"name": "reader"}])
        self.wait_for(lambda: time.time() > expiry, "the token to expire")
        for route in DESCRIPTION["paths"]:
            path = route.replace("{id}", moved)
            is_admins = route.startswith("/v1/admin/")
            self.assertEqual(
                200 if path == route else 404, self.ask(path, admins).status_code, path
            )
            for token, status, secrets in (
                *((each, 401, not_for_bob) for each in (None, expiring, "nonsense")),
                *((each, 403, not_for_bob) for each in (unscoped, system)),
                (reader, 403 if is_admins else 200, not_for_alice),
                (alice.session.get_token(), 403 if is_admins else 200, not_for_alice),
                (bobs_token, 403 if is_admins else 200 if path == route else 404, not_for_bob),
            ):
                answer = self.ask(path, token)
                self.assertEqual(status, answer.status_code, (path, answer.text))
                self.assertEqual([], [each for each in secrets if each in answer.text], path)
        self.http.headers["X-Project-Id"] = alice.project_id
        self.assertNotIn(moved, self.ask("/v1/servers", bob.session.get_token()).text)
        self.assertEqual(DESCRIPTION, self.ask("/v1/openapi.json", None).json())

        self.check_the_history(urgent, bobs, moved, shelved)
        self.check_what_an_admin_sees_of_a_tenant(bobs_token, not_for_bob)

    def check_what_an_admin_sees_of_a_tenant(self, bobs_token, not_for_bob):
        alices = f"project_id={self.cloud.users['alice'].project_id}"
        for target in (
            *(f"{kind}?{alices}" for kind in ("servers", "events", "quotas")),
            *(f"{kind}?all_projects=true" for kind in ("servers", "offers")),
        ):
            answer = self.ask(f"/v1/{target}", bobs_token)
            self.assertEqual(403, answer.status_code, target)
            self.assertEqual([], [each for each in not_for_bob if each in answer.text], target)

        def timeless(rows):
            return [{**row, "Safe Until": None} for row in rows]

        for command in ("server", "list"), ("quota", "show"):
            own = timeless(self.as_member(*command))
            self.assertEqual(own, timeless(self.rows(*command, "--project", "alice")))
            self.assertEqual(own, timeless(self.as_member(*command, "--project", "alice")))
        everybodys = self.rows("server", "list", "--all-projects")
        self.assertEqual(
            2 * [self.cloud.users["alice"].project_id], [r["Project"] for r in everybodys]
        )
        refusal = self.openstack(
            "preemptible", "server", "list", "--all-projects", user="bob", code=1
        )
        self.assertIn("preemptible:other_projects", refusal[1])

    def check_the_history(self, urgent, bobs, moved, shelved):
        for flags in (
            (),
            ("--moves",),
            ("--resumptions",),
            ("--events",),
            ("--server", "=notebook"),
        ):
            own = self.as_member("history", *flags)
            admins = self.rows("history", "--project", "alice", *flags)
            hidden = dict.fromkeys(("Host", "Destination", "Request", "Message", "Plan", "Audit"))
            self.assertNotEqual([], own)
            self.assertEqual(
                sorted(str({**row, "Reason": ""}) for row in own),
                sorted(
                    str({**row, **{k: None for k in hidden if k in row}, "Reason": ""})
                    for row in admins
                ),
            )
        self.assertEqual([bobs], [row["ID"] for row in self.as_member("history", user="bob")])
        table = self.openstack("preemptible", "history", "-f", "csv", user="alice")[0]
        self.assertIn("'=notebook", [row["Name"] for row in csv.DictReader(io.StringIO(table))])
        for flags, words in (
            (("--project", "bob"), "only the project that you are logged in to"),
            (("--watching",), "need an admin's credentials"),
        ):
            self.assertIn(
                words, self.openstack("preemptible", "history", *flags, user="alice", code=1)[1]
            )

    def test_terms_chances_and_notices_follow_the_pools_and_the_scheduler(self):
        self.cloud.create_flavor("spot.warned", 4, 8192, 40, WITH_NOTICE)
        self.cloud.create_flavor(
            "spot.pci", extra_specs={**layout.SPOT, "pci_passthrough:alias": "gpu:1"}
        )
        young = self.cloud.boot("spot.small", "compute-1")
        (warned,) = self.old(1, "spot.warned")
        in_no_pool = self.server(young)
        self.assertLessEqual(to_seconds(in_no_pool["safe_until"]), time.time())
        self.assertEqual(0, in_no_pool["terms"]["min_age_seconds"])

        self.publish()
        terms = {"min_instance_age": 600, "notice_seconds": 30, "preemption_mode": "shelve"}
        self.pool("rack", **terms)
        self.pool(
            "b", [{"availability_zones": [{"name": "zone-b"}]}], cpu_free_percentage=90, **terms
        )
        created = to_seconds(self.cloud.server(young)["created"])
        self.assertEqual(to_text(created + 630), self.server(young)["safe_until"])
        flavors = self.flavors()
        for zone, least in {"zone-a": ["delete", 0, 0], "zone-b": ["shelve", 600, 30]}.items():
            self.assertEqual(least, list(flavors["spot.small", zone]["terms"].values())[:3])
        small = flavors["spot.small", "zone-b"]
        self.assertEqual({"per_hour": 0.016, "currency": "EUR"}, small["price"])
        for name in ("spot.gpu", "spot.pci", "spot.fpga"):
            self.assertEqual(["zone-b"], [zone for each, zone in flavors if each == name])
        self.assertIsNone(flavors["spot.pci", "zone-b"]["boots_now"])
        self.assertIn(("spot.private", "zone-a"), flavors)

        large = flavors["spot.large", "zone-b"]
        self.assertEqual((False, "no-capacity"), (large["boots_now"], large["refusal"]))
        time.sleep(FRESH_SECONDS)  # For the scheduler to see the pool.
        self.refused("spot.large", availability_zone="zone-b")
        self.assertEqual(True, small["boots_now"])
        self.cloud.boot("spot.small", availability_zone="zone-b")

        self.watcher.start_plan(self.plan_for(cpu_free_percentage=75))
        self.wait_for_notice()
        due = self.cloud.server(warned)["metadata"]["lifecycle:preempt_at"]
        forged = {"metadata": {"lifecycle:preempt_at": due, "lifecycle:preempt_action": "delete"}}
        self.cloud.users["alice"].nova.post(f"/servers/{young}/metadata", forged)
        told = self.server(warned)
        self.assertEqual(due, told["notice"]["at"])
        # The deadline is rounded up, so a new notice in its place could end a second sooner.
        self.assertIn(to_seconds(due) - to_seconds(told["safe_until"]), (0, 1))
        rows = {row["ID"]: row["Preempt At"] for row in self.as_member("server", "list")}
        self.assertEqual((due, None), (rows[warned], rows[young]))
        printed = [self.openstack(*each, user="alice")[0] for each in commands_in("tenants")[:4]]
        for words in ("spot.warned", "spot:class:VCPU", "EUR"):
            self.assertIn(words, "".join(printed))

        # The last answers stand, with their time. One that waited for Nova would never come.
        self.sandbox.stall("nova", "watcher")
        stalled_at, token = time.time(), self.cloud.users["alice"].session.get_token()
        self.sandbox.restart("preemptible")
        paths = [f"/v1/{kind}" for kind in permissions.LISTS] * 9
        with ThreadPoolExecutor(len(paths)) as pool:
            answers = list(pool.map(lambda path: self.ask(path, token).json(), paths))
        self.assertIn(warned, json.dumps(answers[1]))
        self.assertLessEqual(max(to_seconds(each["as_of"]) for each in answers), stalled_at)

    def test_boots_now_agrees_with_the_scheduler_on_a_reservation_on_owned_hosts(self):
        self.only("compute-1")
        self.publish()
        self.pool("rack")
        self.cloud.give_hosts("alice", "compute-1")
        alice = self.cloud.users["alice"].project_id
        count = self.cloud.free("compute-1")["VCPU"] // 4
        # It began a few minutes ago, so that it lasts throughout.
        starts = f"{time.gmtime(time.time() - 120).tm_min} * * * *"
        course = {"flavor": "ondemand.large", "count": count, "starts": starts, "seconds": 3000}
        self.assertEqual(True, self.flavors("bob")["spot.large", "zone-a"]["boots_now"])
        self.watcher.create_reservation("course", project=alice, **course)
        self.assertEqual(False, self.flavors("bob")["spot.large", "zone-a"]["boots_now"])
        time.sleep(FRESH_SECONDS)  # For the scheduler to see it.
        self.refused("spot.large", user="bob")

        offers = {each["name"]: each["zones"] for each in self.listed("offers", "bob")}
        self.assertEqual(([], ["zone-a"]), (offers["ondemand.large"], offers["spot.large"]))
        token = self.cloud.users["bob"].session.get_token()
        for kind in permissions.LISTS:
            self.assertNotRegex(self.ask(f"/v1/{kind}", token).text, f"{alice}|course")

    def test_groups_and_ranks_as_the_manual_shows_them(self):
        together = {**layout.SPOT, "lifecycle:preempt_group": "together"}
        self.cloud.create_flavor("spot.job", extra_specs=together)
        self.cloud.create_image("ubuntu")
        booting, cut, listing = section("tenants", "Servers that belong").partition("A few seconds")
        self.follow(booting)  # As the admin, in the admin's own project.
        group = self.cloud.create_group("soft-anti-affinity")
        member = self.cloud.boot("spot.job", group=group, name="worker-1")
        loner = self.cloud.boot("spot.job", metadata={"lifecycle:preempt_rank": "high"})
        unruled = self.cloud.boot("spot.small", group=group)
        for each in self.cloud.servers():
            self.cloud.wait_for_status(each, "ACTIVE")
        (ranking,) = (each for each in commands("tenants") if "preempt_rank" in each)
        self.shell(ranking, "alice")

        told = {
            s["id"]: (s["terms"]["group"], s["group"], s["rank"]) for s in self.listed("servers")
        }
        alone = {"id": group, "name": "soft-anti-affinity", "members": 1}
        self.assertEqual(
            {
                member: ("together", alone, 10),
                loner: ("together", None, None),
                unruled: (None, None, 0),
            },
            told,
        )
        self.follow(cut + listing)
        rules = {row["Name"]: row["Group Rule"] for row in self.as_member("flavor", "list")}
        self.assertEqual(("together", None), (rules["spot.job"], rules["spot.small"]))
        # The ledger's model of Nova counts on this.
        self.cloud.users["alice"].nova.delete(f"/os-server-groups/{group}")
        self.assertIsNone(Clients(self.cloud.admin.session).nova.server_group_of(member))

    def test_a_shelve_by_the_owner_is_not_promised_to_come_back(self):
        ours, again = self.old(2, "spot.shelve")
        self.preempt(cpu_free_percentage=100)
        self.assertShelved(ours, again)
        for action, status in ("unshelve", "ACTIVE"), ("shelve", "SHELVED_OFFLOADED"):
            self.cloud.act(again, action, user="alice")
            self.cloud.wait_for_status(again, status)
        template = self.watcher.create_template(strategy="workload_resumption")
        later = {"cpu_free_percentage": 0, "min_shelved_seconds": 3600}
        self.watcher.create_audit(later, template=template, interval=600, auto_trigger=True)

        self.assertEqual({"preempted_at": None, "resumes": False}, self.server(again)["shelved"])
        (row,) = self.as_member("server", "list", ours.upper())
        self.assertIn("comes back by itself", row["Remark"])
