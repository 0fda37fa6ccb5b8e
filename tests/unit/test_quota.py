"""Limits, their reading from Keystone, and which requests they admit."""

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
from watcher_preemptible.scheduler.admission import Counted, Excess, excess

CPUS, SERVERS = "spot:class:VCPU", "spot:servers"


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

    def test_a_list_that_is_cut_short_is_an_error(self):
        error = self.assertRaises(CloudUnreadable, self.limits, {"limits": [], "truncated": True})
        self.assertIn("list_limit", str(error))


class AdmissionTest(testtools.TestCase):
    def test_a_multi_create_counts_whole_and_later_boots_do_not(self):
        servers = [Counted("old", of(1)), Counted("later", of(9), "other", 3)]
        servers += [Counted(f"new{n}", of(2), "own", n) for n in (1, 2)]
        self.assertIsNone(excess({CPUS: 5}, servers, ["new1"], of(2)))
        self.assertEqual(Excess(CPUS, 4, 1, 4), excess({CPUS: 4}, servers, ["new1"], of(2)))

    def test_deleting_its_first_server_does_not_get_a_multi_create_through(self):
        rest = [Counted(f"new{n}", of(2), "own", n) for n in (2, 3)]
        self.assertIsNotNone(excess({CPUS: 3}, rest, ["new1"], of(2)))

    def test_a_resize_is_refused_only_for_what_it_adds(self):
        servers = [Counted("a", of(4)), Counted("b", of(4, spot=False))]
        self.assertIsNone(excess({CPUS: 0, SERVERS: 0}, servers, ["a"], of(2)))
        self.assertIsNone(excess({CPUS: 6, SERVERS: 0}, servers, ["a"], of(6)))
        self.assertEqual(Excess(CPUS, 6, 4, 3), excess({CPUS: 6}, servers, ["a"], of(7)))
        self.assertEqual(Excess(SERVERS, 1, 1, 1), excess({SERVERS: 1}, servers, ["b"], of(1)))

    @hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=300)
    @hypothesis.given(
        st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3)), min_size=1, max_size=6),
        st.integers(0, 20),
        st.randoms(use_true_random=False),
    )
    def test_boots_never_overshoot_however_they_interleave(self, boots, limit, random):
        # Nova records each server of a boot, checks them together, and then places or drops each.
        steps = {
            f"r{number}": [
                *(("record", f"r{number}-{n}", vcpus) for n in range(count)),
                ("check", f"r{number}-0", vcpus),
                *(("settle", f"r{number}-{n}", vcpus) for n in range(count)),
            ]
            for number, (vcpus, count) in enumerate(boots)
        }
        servers, admitted, arrival = {}, set(), 0
        while waiting := [boot for boot in steps if steps[boot]]:
            step, server, vcpus = steps[boot := random.choice(waiting)].pop(0)
            if step == "record":
                servers[server] = Counted(server, of(vcpus), boot, arrival := arrival + 1)
            elif step == "check":
                if not excess({CPUS: limit}, list(servers.values()), [server], of(vcpus)):
                    admitted.add(boot)
            elif boot in admitted:
                servers[server] = Counted(server, of(vcpus))
            else:
                del servers[server]
        self.assertLessEqual(sum(each.usage[CPUS] for each in servers.values()), limit)
        if sum(vcpus * count for vcpus, count in boots) <= limit:
            self.assertEqual(steps.keys(), admitted)

    def test_the_marker_comes_first_and_is_only_for_spot(self):
        self.assertRegex(refusals.over_quota(Excess(CPUS, 1, 1, 1)), r"^\[spot:over-quota\] ")
        self.assertNotIn("[", refusals.over_quota(Excess("on-demand:servers", 1, 1, 1)))
