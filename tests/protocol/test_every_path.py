"""Under any layout of pools and owners, no path takes a server against what anybody was told."""

from dataclasses import dataclass

import fixtures
import hypothesis
import testtools
from hypothesis import strategies as st

from tests.protocol.site import ALICE, EVERYONE, NOT_BOB, Site
from tests.protocol.world import BOB, CAROL
from tests.sampling import cases, is_quick
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.model import cloud
from watcher_preemptible.policy.pools import Pool, PoolState
from watcher_preemptible.readers.policy import PolicyReader

HOSTS = ("a", "b", "c")
_REQUESTS = ("boot", "reservation")
_UNATTENDED = (*_REQUESTS, "cycle")
_BY_A_PERSON = ("one-shot", "maximum age", "plan", "by hand")
PATHS = (*_UNATTENDED, *_BY_A_PERSON, "drain", "spares")


@dataclass(frozen=True)
class DrawnPool:
    hosts: str | None
    """None stands for the whole cloud."""
    state: str
    terms: tuple
    excludes: str | None
    """Bob, or a host."""
    flaw: str | None

    def create_in(self, site, name):
        terms = {"cpu_free_percentage": 100, **dict(self.terms)}
        exclude = [NOT_BOB] if self.excludes == BOB else []
        exclude += [{"compute_nodes": [{"name": self.excludes}]}] if self.excludes in HOSTS else []
        if self.flaw == "bad entry":
            exclude.append({"instances": [{"uuid": "web-1"}]})
        if self.flaw == "bad parameter":
            terms["shutdown_seconds"] = "soon"
        hosts = [*(self.hosts or ()), *["deleted"] * (self.flaw == "lost aggregate")]
        return site.pool(name, *hosts, state=self.state, exclude=exclude, **terms)

    @property
    def is_resolved(self):
        return self.flaw in (None, "bad parameter")

    @property
    def own_hosts(self):
        return set(self.hosts or HOSTS) - {self.excludes} if self.is_resolved else set()


_TERMS = [
    (("min_instance_age", age), ("notice_seconds", notice), ("preemption_mode", mode))
    for age in (0, 0, 600, 86400)
    for notice in (0, 8, 40)
    for mode in ("delete", "shelve")
]
_POOLS = st.builds(
    DrawnPool,
    st.sampled_from([None, None, "a", "ab", "bc"]),
    st.sampled_from(3 * ["acts"] + ["watches", "suspended", "cancelled"]),
    st.sampled_from(_TERMS),
    st.sampled_from([None, None, BOB, "a"]),
    st.sampled_from(6 * [None] + ["bad entry", "bad parameter", "lost aggregate"]),
)
_FLAVOR_CHANGES = [None, None, ("lifecycle:min_age", "900"), ("lifecycle:preempt_notice", "20")]
_FLAVOR_CHANGES += [("lifecycle:min_age", "0"), ("lifecycle:preempt_policy", "delete")]
# Aggregates, each with its hosts and its owners. All requests are Alice's.
_OWNED = st.lists(
    st.tuples(
        st.sampled_from(["a", "b", "bc"]),
        st.sampled_from([ALICE, BOB, CAROL, f"{ALICE},{CAROL}", "nobody"]),
    ),
    max_size=2,
)


def owners_of(owned, host):
    return {project for hosts, owners in owned if host in hosts for project in owners.split(",")}


def is_open(pools, host, path):
    """The manual's table, worked out without the product."""
    covering = [pool for pool in pools if host in pool.own_hosts]
    if any(pool.flaw for pool in covering):
        return False
    if not (live := [pool for pool in covering if pool.state != "cancelled"]):
        return path not in _UNATTENDED and not any(pool.excludes == host for pool in pools)
    governing = min(live, key=lambda pool: (len(pool.own_hosts), pool.state != "acts"))
    return governing.state == "acts" or (governing.state == "watches" and path in _BY_A_PERSON)


def take(site, path, audits):
    """Try to preempt everybody. Return the action for each victim, and its time if it went."""
    if path == "plan":
        return {server: (action, None) for server, action in site.plan().items()}
    if path == "boot":
        for _host in HOSTS:
            site.boot("ondemand.4")
    elif path == "reservation":
        start = site.loop.time + 360
        # Each has room for one, so that no closed host keeps the others' from being met.
        lab = {"project": ALICE, "interval": 120, "options": {"margin_seconds": 10}}
        site.live_until(start, *(site.reservation(host, start, host, **lab) for host in HOSTS))
    elif path == "cycle":
        for audit in (each for each in audits if each["auto_trigger"]):
            site.cycle(audit)
    elif path == "one-shot":
        site.one_shot()
    elif path == "maximum age":
        site.one_shot(max_instance_age=1, min_instance_age=0)
    elif path == "drain":
        site.drain(*HOSTS)
    elif path == "spares":
        site.reserve_spares(*HOSTS, min_instance_age=0, notice_seconds=0)
    else:
        for guest in site.servers:
            site.delete_by_hand(guest)
    return site.taken()


def broken_promises(pools, owned, flavor_change, path, take, tally):
    site = Site(*HOSTS)
    for host in HOSTS:
        site.server(host, "spot.4", BOB, age=100_000)
        site.server(host, "spot.2", ALICE, age=7200)
        site.server(host, "spot.2", ALICE, age=300)
    for given, owners in owned:
        site.world.give_hosts(owners, *given)
        site.set_property("spot.4", "lifecycle:preempt_priority", "1")  # No shield for a guest.
    if flavor_change:
        site.set_property("spot.2", *flavor_change)
    audits = [pool.create_in(site, f"pool-{n}") for n, pool in enumerate(pools)]
    shown, hosts = site.shown(), {guest.id: guest.host for guest in site.servers}
    began = site.loop.now()

    taken = take(site, path, audits)
    for server, (action, at) in taken.items():
        tally.add(path)
        host, terms = hosts[server], shown[server]["terms"]
        binding = [pool for pool in pools if host in pool.own_hosts or not pool.is_resolved]
        guest = next(each for each in site.servers if each.id == server)
        if not is_open(pools, host, path):
            yield f"{host} is closed to it"
        excludes_bob, owners = any(pool.excludes == BOB for pool in binding), owners_of(owned, host)
        if guest.project == BOB and excludes_bob:
            yield "it is excluded"
        if path in _REQUESTS and owners and ALICE not in owners:
            yield f"{host} is another project's"
        # Bob's server makes a request's room alone, and is old enough for any pool.
        bobs = next(each for each in site.servers if hosts[each.id] == host)
        is_a_guest = ALICE in owners and BOB not in owners
        if path in _REQUESTS and is_a_guest and not (excludes_bob or bobs.id in taken):
            yield "an owner's server went before a guest's"
        if action == "delete" and terms["action"] != "delete":
            yield "it was to be shelved"
        # No flavor here has terms from its boot, so none of them undercuts a pool.
        for name, key in (
            ("min_instance_age", "min_age_seconds"),
            ("notice_seconds", "notice_seconds"),
        ):
            if (terms[key] or 0) < max((dict(pool.terms)[name] for pool in binding), default=0):
                yield f"its owner was shown less than a pool's {name}"
        if (at or began) - guest.created < (terms["min_age_seconds"] or 0):
            yield "it is too young"
        if at and at < to_seconds(shown[server]["safe_until"] or "9999-01-01"):
            yield "it went before its safe_until"
        if at and at - site.warned().get(server, at) < (terms["notice_seconds"] or 0):
            yield "its notice was too short"


def explore(count, paths=PATHS, take=take):
    """Fail on a broken promise, or return the paths that took anybody."""
    tally = set()

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(
        st.lists(_POOLS, min_size=1, max_size=3),
        _OWNED,
        st.sampled_from(_FLAVOR_CHANGES),
        st.sampled_from(paths),
    )
    def holds(pools, owned, flavor_change, path):
        broken = sorted(set(broken_promises(pools, owned, flavor_change, path, take, tally)))
        assert not broken, f"{path}: {broken}"

    holds()
    return tally


class EveryPathTest(testtools.TestCase):
    def test_no_server_goes_against_what_was_shown(self):
        taking = explore(cases(300))
        if not is_quick():  # In so few, a path may never have the chance.
            self.assertEqual(set(PATHS), taking)

    def test_it_fails_when_one_path_skips_the_policy(self):
        for path in PATHS:
            error = self.assertRaises(AssertionError, explore, 500, [path], take_without_the_policy)
            self.assertTrue(str(error).startswith(f"{path}: "), error)

    def test_it_fails_when_a_request_knows_of_no_owners(self):
        for path in _REQUESTS:
            error = self.assertRaises(AssertionError, explore, 500, [path], take_without_owners)
            self.assertIn("is another project's", str(error))

    def test_it_fails_when_owners_do_not_go_last(self):
        self.useFixture(fixtures.MockPatchObject(cloud, "OWN_HOST_LEVELS", 0))
        error = self.assertRaises(AssertionError, explore, 500, _REQUESTS)
        self.assertIn("went before a guest's", str(error))


def take_without_owners(site, path, audits):
    site.world.aggregate_metadata.clear()
    return take(site, path, audits)


def take_without_the_policy(site, path, audits):
    """Let the path read a policy whose one pool acts everywhere, and protects nobody."""
    lax = Pool("lax", "lax", PoolState.ACTS, 0, EVERYONE, [])

    def on(reader, places, _pools, *others, real=PolicyReader.on):
        return real(reader, places, [lax], *others)

    with fixtures.MockPatchObject(PolicyReader, "on", on):
        return take(site, path, audits)
