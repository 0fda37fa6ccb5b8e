"""What a tenant is told where room is kept, or hosts have owners. Each host is a zone."""

import json
from types import SimpleNamespace

from tests.unit.ledger.base import LedgerTestCase
from tests.unit.ledger.model import FLAVORS, HOST_NAMES, OWNER, flavor_body
from watcher_preemptible.common.times import to_text
from watcher_preemptible.ledger import present
from watcher_preemptible.records.audits import PREEMPTION_STRATEGY, RESERVATION_STRATEGY
from watcher_preemptible.tenants.pricing.price_file import PriceFile
from watcher_preemptible.tenants.service import following
from watcher_preemptible.tenants.service.answers import Answers
from watcher_preemptible.tenants.service.pages import Asked
from watcher_preemptible.tenants.service.reading import Reads

# The clock begins at 23:50, and this lasts from 01:00 to 02:00.
COURSE = {"flavor": "ondemand.small", "count": 4, "starts": "0 1 * * *", "seconds": 3600}
FIRST = [{"compute": [{"availability_zones": [{"name": "compute-1"}]}]}]


class AnswersTestCase(LedgerTestCase):
    """The tenants' API, on a cloud with one pool whose minimum age is 600 s."""

    def setUp(self):
        super().setUp()
        self.cloud.vcpus = 4
        only_cpus = {"ram": 0, "disk": 0, "os-flavor-access:is_public": True}
        listed = [{**flavor_body(name), "id": name, **only_cpus} for name in FLAVORS]
        self.save(present.FLAVORS, {"flavors": listed, "access": {}})
        self.save(following.SCHEDULERS, True)
        self.save(following.LIMITS, {"defaults": {}, "by_project": {}})
        self.audit(PREEMPTION_STRATEGY, {"cpu_free_percentage": 0, "min_instance_age": 600})

    def audit(self, strategy, parameters, scope=(), acts=True):
        name = f"secret-{len(self.cloud.audits[strategy])}-{strategy}"
        self.cloud.audits[strategy].append(
            {
                **dict.fromkeys(("uuid", "name"), name),
                **dict.fromkeys(("start_time", "end_time")),
                "state": "ONGOING",
                "audit_type": "CONTINUOUS",
                "auto_trigger": acts,
                "parameters": parameters,
                "scope": scope,
                "interval": "10",
                "created_at": to_text(self.cloud.time),
            }
        )

    def catch_up(self):
        self.process.follow(present.HOSTS, present.ACTIONS, present.SERVERS, present.AUDITS)

    def answers(self):
        options = SimpleNamespace(history_days=1, cache_seconds=10)
        return Answers(Reads(self.process.ledger, options, PriceFile(1, 0)))


class BootsNowTest(AnswersTestCase):
    def listed(self, kind, project=OWNER):
        self.catch_up()
        rows = list(getattr(self.answers(), kind)(Asked(project, 100)).by_key.values())
        self.assertNotRegex(json.dumps(rows), "secret|bob" if project == OWNER else "secret")
        return rows

    def boots_now(self):
        """Return for each zone whether a small spot server would boot."""
        small = {f["zone"]: f for f in self.listed("flavors") if f["name"] == "spot.small"}
        return [small[zone]["boots_now"] for zone in HOST_NAMES]

    def wait_until(self, hour, minute):
        self.cloud.time += (3600 * hour + 60 * minute - self.cloud.time) % 86400

    def test_a_reservation_keeps_its_room_until_its_servers_have_come(self):
        self.audit(RESERVATION_STRATEGY, {**COURSE, "count": 3}, FIRST)
        self.cloud.boot("spot.small", "compute-1")
        self.wait_until(0, 45)
        self.assertEqual([True] * 3, self.boots_now())
        self.wait_until(0, 50)  # One that booted now would be too young to go in time.
        self.assertEqual([False, True, True], self.boots_now())
        self.wait_until(1, 1)
        self.assertEqual([False, True, True], self.boots_now())
        self.cloud.boot("ondemand.small", "compute-2")
        self.assertEqual([True] * 3, self.boots_now())

    def test_a_reservation_that_watches_is_faulty_or_is_over_keeps_nothing(self):
        self.audit(RESERVATION_STRATEGY, COURSE, FIRST, acts=False)
        self.audit(RESERVATION_STRATEGY, {**COURSE, "project": "gone"}, FIRST)
        self.wait_until(1, 1)
        self.assertEqual([True] * 3, self.boots_now())
        self.audit(RESERVATION_STRATEGY, COURSE, FIRST)
        self.assertEqual([False, True, True], self.boots_now())
        self.save(following.SCHEDULERS, False)
        self.assertEqual([None, True, True], self.boots_now(), "a stock one may lack the filter")
        self.wait_until(2, 0)
        self.assertEqual([True] * 3, self.boots_now())

    def test_a_reservation_has_no_room_on_the_hosts_of_others(self):
        self.audit(RESERVATION_STRATEGY, {**COURSE, "count": 8, "project": "bob"})
        self.wait_until(1, 1)
        self.assertEqual([True] * 3, self.boots_now(), "any two hosts would do")
        self.cloud.owners = {"compute-1": OWNER, "compute-2": "bob"}
        self.assertEqual([True, False, False], self.boots_now())

    def test_a_host_is_closed_while_a_pools_request_has_yet_to_get_its_room_there(self):
        self.audit(PREEMPTION_STRATEGY, {"request_resources": {"VCPU": 4}}, FIRST)
        blocker = self.cloud.boot("spot.small", "compute-1")
        self.assertEqual([False, True, True], self.boots_now())
        self.cloud.sleep(10)
        self.cloud.order(blocker, "delete")
        self.cloud.boot("ondemand.small", "compute-1")  # Now it can never be met.
        self.assertEqual([True] * 3, self.boots_now())

    def test_an_on_demand_flavor_is_not_on_offer_on_the_hosts_of_others(self):
        def zones(project):
            offered = {each["name"]: each["zones"] for each in self.listed("offers", project)}
            self.assertEqual(list(HOST_NAMES), offered["spot.small"])
            quotes = self.listed("prices", project)
            priced = [each["zone"] for each in quotes if each["flavor"] == "ondemand.small"]
            self.assertEqual(offered["ondemand.small"], priced)
            return priced

        self.cloud.owners = {"compute-1": "bob", "compute-2": ""}
        self.assertEqual([True] * 3, self.boots_now())
        self.assertEqual(["compute-3"], zones(OWNER))
        self.assertEqual(["compute-1", "compute-3"], zones("bob"))
        self.assertEqual(list(HOST_NAMES), zones(None))

    def test_a_reservations_victim_is_told_why_but_not_for_whom(self):
        self.cloud.preempt(self.cloud.boot("spot.small", "compute-1"), "delete")
        inputs = self.cloud.actions[0]["input_parameters"]
        inputs |= {"cause": "request", "reservation": "secret", "reason": "for secret"}
        (event,) = self.listed("events")
        reason = "the room was reserved for on-demand servers from a set time"
        self.assertEqual(("request", reason), (event["cause"], event["reason"]))
