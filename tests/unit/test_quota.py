"""Limits, their reading from Keystone, and which requests they admit."""

import itertools
from collections import Counter
from unittest import mock

import hypothesis
import testtools
from hypothesis import strategies as st
from keystoneauth1 import exceptions

from watcher_preemptible.clients.keystone import KeystoneApi
from watcher_preemptible.common.errors import CloudUnreadable
from watcher_preemptible.ops.doctor.limits import misspelt
from watcher_preemptible.policy.quota import Limits, usage_of
from watcher_preemptible.readers.limits import read_limits
from watcher_preemptible.scheduler import refusals
from watcher_preemptible.scheduler.admission.excess import Boot, Excess, ProjectUsage, excess

CPUS, SERVERS = "spot:class:VCPU", "spot:servers"
SEEDED = hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=200)
# The vCPUs of a boot's servers, and how many there are.
SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 3))
RANDOMS = st.randoms(use_true_random=True)


def of(vcpus, spot=True):
    return Counter(usage_of([(spot, {"VCPU": vcpus})]))


def keystone_with(registered, limits=()):
    """Return clients in region ``here``. Rows are ([project,] region, name, limit)."""
    clients = mock.Mock()
    clients.adapter().region_name = "here"
    clients.keystone.service_ids.return_value = ["ours"]
    columns = "region_id", "resource_name"
    clients.keystone.registered_limits.return_value = [
        dict(zip((*columns, "default_limit"), row, strict=True)) for row in registered
    ]
    clients.keystone.limits.return_value = [
        dict(zip(("project_id", *columns, "resource_limit"), row, strict=True)) for row in limits
    ]
    return clients


def race(shapes, limit, random, deleting=False):
    """Interleave the steps that Nova takes for each boot, and return the vCPUs that are placed."""
    servers, records, numbers = {}, {}, itertools.count(1)

    def visible():
        for (boot, vcpus, size), rows in records.items():
            if rows:
                yield Boot(of(vcpus), size, {i: f"{boot}-{i}" for i in rows}, rows.get(0))

    def steps(boot, vcpus, size):
        rows = records[boot, vcpus, size] = {}
        for index in range(size):
            rows[index] = next(numbers)
            yield True
        usage = ProjectUsage(servers, list(visible()))
        refused = excess({CPUS: limit}, usage, [f"{boot}-0"], of(vcpus))
        yield True
        servers.update({} if refused else {f"{boot}-{index}": of(vcpus) for index in rows})
        rows.clear()

    running = [steps(boot, *shape) for boot, shape in enumerate(shapes)]
    while running:
        if not next(chosen := random.choice(running), False):
            running.remove(chosen)
        if deleting and random.random() < 0.2:
            random.choice(list(records.values())).pop(random.randrange(3), None)
    return sum(each[CPUS] for each in servers.values())


class LimitsTest(testtools.TestCase):
    def test_a_projects_own_limit_wins_and_only_what_is_limited_is_listed(self):
        defaults = {CPUS: 8, SERVERS: -1, "spot:cores": 0, "on-demand:class:CUSTOM_X": 0}
        limits = Limits(defaults, {"a": {CPUS: -1, SERVERS: 2}})
        self.assertEqual({SERVERS: 2, "on-demand:class:CUSTOM_X": 0}, limits.of("a"))
        self.assertEqual({CPUS: 8, "on-demand:class:CUSTOM_X": 0}, limits.of("b"))

    def test_use_is_summed_by_kind(self):
        used = usage_of([(True, {"VCPU": 1, "DISK_GB": 0}), (True, {"VCPU": 2}), (False, {})])
        self.assertEqual({SERVERS: 2, CPUS: 3, "on-demand:servers": 1}, used)

    def test_this_region_wins_over_none_and_others_and_domains_are_ignored(self):
        registered = [("here", CPUS, 1), (None, CPUS, 2), (None, SERVERS, 3), ("there", SERVERS, 4)]
        own = [("a", "here", CPUS, 5), ("a", None, CPUS, 6), ("b", "there", SERVERS, 7)]
        limits = read_limits(keystone_with(registered, [*own, (None, None, CPUS, 8)]))
        self.assertEqual(Limits({CPUS: 1, SERVERS: 3}, {"a": {CPUS: 5}}), limits)

    def test_with_nothing_registered_no_projects_limits_are_read(self):
        self.assertEqual(Limits(), read_limits(clients := keystone_with([])))
        clients.keystone.limits.assert_not_called()

    def test_the_doctor_names_what_limits_nothing(self):
        names = ["cores", "ondemand:servers", CPUS, "spot:class:vcpu", "spot:class:CUSTOM_X"]
        faults = misspelt(mock.Mock(clients=keystone_with([(None, name, 1) for name in names])))
        meant = [f"a name like {SERVERS} or {CPUS}", "on-demand:servers", CPUS]
        self.assertEqual([f"Replace it with {each}." for each in meant], [f.fix for f in faults])


class KeystoneTest(testtools.TestCase):
    def limits(self, *answers, rescoping=None):
        session = mock.Mock()
        session.auth.get_access().project_id = "own"
        session.get().json.side_effect = answers
        with mock.patch("keystoneauth1.identity.v3.Token.get_access", side_effect=rescoping):
            return [each["project_id"] for each in KeystoneApi(session, 0).limits("ours")]

    def test_a_list_that_may_be_only_our_projects_is_read_again_on_the_system(self):
        own, both = ({"limits": [{"project_id": p} for p in ps]} for ps in (["own"], ["own", "a"]))
        self.assertEqual(["own", "a"], self.limits(both))
        self.assertEqual(["own", "a"], self.limits(own, both))
        self.assertEqual(["own"], self.limits(own, rescoping=exceptions.Unauthorized))

    def test_a_system_token_is_asked_for_once_whatever_the_answer(self):
        for rescoping in None, exceptions.Unauthorized:
            session = mock.Mock()
            session.auth.get_access().project_id = "own"
            session.get().json.return_value = {"limits": []}
            keystone = KeystoneApi(session, 0)
            with mock.patch(
                "keystoneauth1.identity.v3.Token.get_access", side_effect=rescoping
            ) as ask:
                keystone.limits("ours"), keystone.limits("ours")
                self.assertEqual(1, ask.call_count)
                session.auth.get_access().auth_token = "its successor"
                keystone.limits("ours")
                self.assertEqual(2, ask.call_count)

    def test_a_list_that_is_cut_short_is_an_error(self):
        error = self.assertRaises(CloudUnreadable, self.limits, {"limits": [], "truncated": True})
        self.assertIn("list_limit", str(error))


class AdmissionTest(testtools.TestCase):
    def test_earlier_boots_count_whole_and_later_ones_do_not(self):
        earlier, later = Boot(of(1), 3, {0: "e"}, 1), Boot(of(9), 1, {0: "l"}, 3)
        usage = ProjectUsage({"old": of(1)}, [earlier, later, Boot(of(2), 2, {0: "a", 1: "b"}, 2)])
        self.assertIsNone(excess({CPUS: 8}, usage, ["a"], of(2)))
        self.assertEqual(Excess(CPUS, 7, 4, 4), excess({CPUS: 7}, usage, ["a"], of(2)))

    def test_a_resize_is_refused_only_for_what_it_adds(self):
        usage = ProjectUsage({"a": of(4), "b": of(4, spot=False)})
        self.assertIsNone(excess({CPUS: 0, SERVERS: 0}, usage, ["a"], of(2)))
        self.assertIsNone(excess({CPUS: 6, SERVERS: 0}, usage, ["a"], of(6)))
        self.assertEqual(Excess(CPUS, 6, 4, 3), excess({CPUS: 6}, usage, ["a"], of(7)))
        self.assertEqual(Excess(SERVERS, 1, 1, 1), excess({SERVERS: 1}, usage, ["b"], of(1)))

    @SEEDED
    @hypothesis.given(st.lists(SHAPES, max_size=6), st.integers(0, 20), RANDOMS)
    def test_boots_never_overshoot_even_if_servers_are_deleted_meanwhile(
        self, shapes, limit, random
    ):
        self.assertLessEqual(race(shapes, limit, random, deleting=True), limit)

    @SEEDED
    @hypothesis.given(SHAPES, st.integers(1, 6), st.integers(0, 20), RANDOMS)
    def test_as_many_equal_boots_as_fit_are_admitted(self, shape, boots, limit, random):
        size = shape[0] * shape[1]
        self.assertEqual(size * min(boots, limit // size), race([shape] * boots, limit, random))

    def test_the_marker_comes_first_and_is_only_for_spot(self):
        self.assertRegex(refusals.over_quota(Excess(CPUS, 1, 1, 1)), r"^\[spot:over-quota\] ")
        self.assertNotIn("[", refusals.over_quota(Excess("on-demand:servers", 1, 1, 1)))
