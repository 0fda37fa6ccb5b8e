"""The report by owner, while hosts change hands and the ledger comes and goes."""

from collections import Counter

import hypothesis
from hypothesis import strategies as st

from tests.sampling import cases
from tests.unit.ledger.base import HOUR, LedgerTestCase
from tests.unit.ledger.model import FLAVORS, HOST_NAMES
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.ledger.present import ACTIONS, HOSTS, OWNERS, SERVERS, NotReadYet

KEYS = ("owner", "project", "use")
HOST, WHICH = st.sampled_from(HOST_NAMES), st.integers(0, 3)
DEEDS = st.one_of(
    st.tuples(
        st.just("boot"), st.sampled_from(sorted(FLAVORS)), HOST, st.sampled_from(["alice", "bob"])
    ),
    st.tuples(st.just("give"), HOST, st.sampled_from([None, "", "alice", "bob", "BOB, alice"])),
    st.tuples(
        st.just("order"),
        WHICH,
        st.sampled_from(["shelve", "unshelve", "live-migration", "delete"]),
        HOST,
    ),
)


class OwnersTest(LedgerTestCase):
    def begin(self):
        super().begin()
        self.cloud.sleep(HOUR)  # Into February.

    def boot(self, flavor, host, project):
        guest = self.cloud.boot(flavor, host)
        guest.project = project
        return guest

    def give(self, host, owners):
        self.cloud.owners.pop(host, None)
        self.cloud.owners |= {} if owners is None else {host: owners}

    def follow(self):
        self.process.follow(OWNERS, HOSTS, ACTIONS, SERVERS)

    def watch(self, seconds):
        self.follow()
        for _ in range(seconds // 40):
            self.cloud.sleep(40)
            self.follow()

    def by_owner(self):
        """Return each row's seconds, and the gaps."""
        report = self.report(keys=KEYS)
        seconds = {
            (owner, project, use): sum(run["seconds"] for run in row["runs"])
            for row in report["rows"]
            for (owner, _), (project, _), (_, use) in [row["labels"]]
        }
        self.assertEqual(sum(seconds.values()), sum(r["seconds"] for r in report["total"]["runs"]))
        return seconds, " ".join(report["gaps"])

    def order(self, which, kind, host):
        if living := self.cloud.living():
            self.cloud.order(living[which % len(living)], kind, host=host)

    @hypothesis.settings(derandomize=True, max_examples=cases(8), deadline=None, database=None)
    @hypothesis.given(st.lists(DEEDS, min_size=10, max_size=20))
    def test_each_second_counts_once_for_those_who_owned_the_host_then(self, deeds):
        self.begin()
        self.give("compute-1", "alice")
        self.follow()
        truth = Counter()
        for deed, *details in [("boot", "spot.small", "compute-1", "bob"), *deeds]:
            getattr(self, deed)(*details)
            self.watch(40)
            for guest in self.cloud.living():
                if (value := self.cloud.owners.get(guest.host)) is not None:
                    owners = sorted(value.lower().replace(",", " ").split())
                    whose = "own" if guest.project in owners else "lent"
                    kind = "spot" if guest.flavor.startswith("spot") else "on-demand"
                    truth[",".join(owners), guest.project, f"{whose} {kind}"] += 40
        self.assertEqual((dict(truth), ""), self.by_owner())

    def test_a_preemption_counts_for_the_owner_whose_host_it_was(self):
        self.give("compute-1", "bob")
        self.follow()
        guests = [self.boot("spot.small", host, "alice") for host in HOST_NAMES[:2]]
        self.watch(80)
        for guest in guests:
            self.cloud.preempt(guest, "delete")
        self.watch(40)
        self.give("compute-1", None)
        self.give("compute-2", "alice")
        self.watch(40)
        (row,) = self.report(keys=KEYS)["rows"]
        self.assertEqual((("bob", None), {"headroom": 1}), (row["labels"][0], row["events"]))

    def test_the_time_before_the_first_start_is_a_gap_and_nobodys(self):
        self.give("compute-1", "alice")
        self.boot("ondemand.small", "compute-1", "alice")
        self.cloud.sleep(400)
        self.process.follow()
        self.assertRaises(NotReadYet, self.by_owner)
        self.watch(80)
        seconds, gaps = self.by_owner()
        self.assertEqual({("alice", "alice", "own on-demand"): 80}, seconds)
        self.assertIn("does not know who owned hosts before 2028-02-01T00:56:40Z", gaps)

    def test_a_change_during_an_outage_is_a_gap_only_where_servers_ran(self):
        self.cloud.owners = dict.fromkeys(HOST_NAMES, "alice")
        self.follow()
        for host in HOST_NAMES[:2]:
            self.boot("spot.small", host, "alice")
        self.watch(40)
        self.give("compute-3", "bob")
        self.cloud.sleep(400)
        self.follow()
        self.assertEqual(({("alice", "alice", "own spot"): 880}, ""), self.by_owner())

        self.give("compute-1", "bob")
        self.cloud.sleep(400)
        self.watch(40)
        seconds, gaps = self.by_owner()
        expected = {("alice", "alice", "own spot"): 1320, ("bob", "alice", "lent spot"): 40}
        self.assertEqual(expected, seconds)
        self.assertIn("owners of 1 host (compute-1) changed unseen between 2028-02-01T00:57", gaps)
        self.assertEqual([], self.report()["gaps"], "a bill does not depend on owners")

    def test_owners_that_cannot_be_read_are_a_gap(self):
        def refuse():
            raise CloudUnreadable("no aggregates")

        self.follow()
        self.cloud.aggregates = refuse
        self.watch(200)
        self.assertRegex(self.by_owner()[1], "has not read the owners since .*: no aggregates")

    def test_an_on_demand_server_that_vanishes_is_a_gap_only_on_an_owned_host(self):
        self.give("compute-1", "alice")
        self.follow()
        guests = [self.boot("ondemand.small", host, "alice") for host in HOST_NAMES[:2]]
        self.watch(400)
        for guest in guests:
            self.cloud.order(guest, "delete")
        self.cloud.archive()
        self.watch(400)
        self.assertRegex(self.by_owner()[1], r"^Archived before .* 1 server \(s1\)\.$")
        self.assertEqual([], self.report()["gaps"])
