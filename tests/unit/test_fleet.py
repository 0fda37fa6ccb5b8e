"""A fleet's rules over time, with a clock and a Nova that the test moves by hand."""

import contextlib
import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path

import fixtures
import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from watcher_preemptible.common.errors import CloudUnreadable, InvalidFile
from watcher_preemptible.common.times import to_text
from watcher_preemptible.tenants.fleet.blueprint import Blueprint, Offer
from watcher_preemptible.tenants.fleet.fleet_file import Fleet, FleetProvider
from watcher_preemptible.tenants.fleet.journal import Event, Journal, Memory
from watcher_preemptible.tenants.fleet.member import ALIVE, Member, State, member_of, tags
from watcher_preemptible.tenants.fleet.nova import Refused
from watcher_preemptible.tenants.fleet.reconciler import Reconciler

SPOT = FleetProvider("spot", ("big", "small"), ("a", "b"))
STEADY = FleetProvider("steady", ("dear",), ("a",), max_servers=2)


class World:
    """Stands for Nova. A build ends at the next step, in ERROR if its provider is ``full``."""

    def __init__(self, count=1, **options):
        options.setdefault("placement", "pack")
        fleet = Fleet(name="ci", count=count, image="image", providers=(SPOT, STEADY), **options)
        offers = [
            Offer(provider.name, flavor, zone, flavor, provider is SPOT)
            for provider in fleet.providers
            for zone in provider.zones
            for flavor in provider.flavors
        ]
        self.blueprint = Blueprint(fleet, offers, {}, {})
        self.now = 1000.0
        self.servers, self.asked, self.events = {}, [], []
        self.full, self.over_quota = set(), set()
        self.locked = self.loses_answers = self.hangs = False
        self._ids = map(str, itertools.count())
        self.restart()

    def restart(self, memory=None):
        self.memory = memory or Memory()
        self.reconciler = Reconciler(
            self.blueprint, self, self.memory, self.events.append, lambda: self.now
        )

    def read(self, _expected):
        return list(self.servers.values())

    def create(self, _request, offer):
        self.asked.append(str(offer))
        if offer.flavor in self.over_quota:
            raise Refused("Quota exceeded for cores")
        key = next(self._ids)
        self.servers[key] = Member(key, key, offer.provider, State.BUILDING, self.now, offer.spot)
        if self.loses_answers:
            raise CloudUnreadable("timed out")
        return self.servers[key]

    def delete(self, server):
        if self.locked:
            raise Refused("locked")
        del self.servers[server.id]

    def set(self, key, state):
        self.servers[key] = replace(self.servers[key], state=state)

    def step(self, seconds=1):
        for _ in range(seconds):
            self.now += 1
            for key, server in self.servers.items():
                if server.state is State.BUILDING and not self.hangs:
                    self.set(key, State.REFUSED if server.provider in self.full else State.RUNNING)
            with contextlib.suppress(CloudUnreadable):
                self.reconciler.tend()

    def tally(self):
        return Counter(each.provider for each in self.servers.values() if each.state in ALIVE)

    def details(self, kind):
        return [event.detail for event in self.events if event.kind == kind]


def rests(*seconds):
    return [f"left alone for {each} s" for each in seconds]


class KeeperTest(testtools.TestCase):
    def test_every_flavor_in_a_zone_then_the_next_zone_but_a_quota_only_once(self):
        world = World()
        world.full = {"spot"}
        world.step(6)
        self.assertEqual(
            ["big in a", "small in a", "big in b", "small in b", "dear in a"], world.asked
        )
        world = World()
        world.full, world.over_quota = {"spot"}, {"big"}
        world.step(6)
        self.assertEqual(["big in a", "small in a", "small in b", "dear in a"], world.asked)

    def test_rests_grow_however_many_servers_are_refused_and_a_success_resets_them(self):
        world = World(count=6)
        world.full = {"spot"}
        world.step(300)
        self.assertEqual(rests(15, 30, 60, 120, 120), world.details("full"))
        self.assertEqual({"steady": 2}, world.tally())
        world.full = set()
        asked = len(world.asked)
        world.step(60)
        self.assertEqual(asked, len(world.asked))
        world.step(10)
        self.assertEqual({"spot": 4, "steady": 2}, world.tally())
        world.full = {"spot"}
        world.servers.popitem()
        world.step(6)
        self.assertEqual(rests(15), world.details("full")[5:])

    def test_a_provider_whose_servers_die_young_is_rested_until_one_lasts(self):
        world = World()

        def lose_one():
            world.servers.clear()
            world.step(2)

        world.step(2)
        for provider in ("spot", "spot", "steady"):
            lose_one()
            self.assertEqual({provider: 1}, world.tally())
        world.step(300)
        lose_one()
        lose_one()
        self.assertEqual(rests(15, 30), world.details("unstable"))
        world.step(300)
        lose_one()
        world.step(300)
        lose_one()
        lose_one()
        self.assertEqual(rests(15, 30), world.details("unstable"))

    def test_spread_evens_out_and_a_finished_job_is_followed_on_spot(self):
        world = World(count=4, placement="spread", one_job=True)
        world.step(2)
        self.assertEqual({"spot": 2, "steady": 2}, world.tally())
        world.set("1", State.STOPPED)
        world.step(2)
        self.assertEqual({"spot": 3, "steady": 1}, world.tally())
        self.assertEqual([], world.details("lost"))

    def test_a_running_job_is_not_cut_short_and_a_stopped_server_is_kept(self):
        for one_job, left in ((True, {"0", "1"}), (False, {"0"})):
            world = World(one_job=one_job)
            world.step(2)
            for state in (State.LEAVING, State.RUNNING):
                world.set("0", state)
                world.step(2)
            self.assertEqual(left, set(world.servers))
        world.set("0", State.STOPPED)
        world.step(2)
        self.assertEqual({"0"}, set(world.servers))

    def test_a_build_that_hangs_is_a_refusal(self):
        world = World(build_timeout=10)
        world.hangs = True
        world.step(12)
        self.assertEqual((["big in a", "small in a"], {"1"}), (world.asked, set(world.servers)))

    def test_a_locked_server_is_reported_once_and_replaced(self):
        world = World()
        world.step(2)
        world.locked = True
        world.set("0", State.DEAD)
        world.step(5)
        self.assertEqual((["locked"], {"spot": 1}), (world.details("error"), world.tally()))

    def test_a_restart_remembers_rests_and_sees_what_was_lost_meanwhile(self):
        journal = Journal(Path(self.useFixture(fixtures.TempDir()).path))
        world = World()
        world.full = {"spot"}
        world.step(6)
        journal.remember(world.memory)
        world.servers.clear()
        world.restart(journal.recall())
        world.step()
        self.assertEqual((["gone"], {"steady": 1}), (world.details("lost"), world.tally()))

    @settings(derandomize=True, max_examples=60, deadline=None, database=None)
    @given(
        st.sampled_from(["pack", "spread"]),
        st.lists(st.sampled_from(["restart", "fill", "free", "cut", "mend", *State]), max_size=30),
    )
    def test_whatever_happens_it_keeps_its_limits_and_settles(self, placement, happenings):
        world = World(count=3, placement=placement, backoff_seconds=(2, 4))
        for what in happenings:
            if what == "restart":
                world.restart()
            elif what in ("fill", "free"):
                world.full = {"spot"} if what == "fill" else set()
            elif what in ("cut", "mend"):
                world.loses_answers = what == "cut"
            elif world.servers:
                world.set(min(world.servers), what)
            world.step()
            self.assertLessEqual(world.tally().total(), 3)
            self.assertLessEqual(world.tally()["steady"], 2)
        world.full, world.loses_answers = set(), False
        world.step(12)
        self.assertEqual(3, world.tally().total())
        self.assertEqual(3, sum(s.state is not State.LEAVING for s in world.servers.values()))


class ServerTest(testtools.TestCase):
    def state(self, **changes):
        body = {"id": "a", "name": "a", "status": "ACTIVE", "created": to_text(0), "flavor": {}}
        server = member_of("ci", {**body, "tags": tags("ci", "spot"), **changes}, 10_000)
        return server and server.state

    def test_only_its_exact_tags_make_a_server_its_own(self):
        self.assertEqual(State.RUNNING, self.state(tags=["other", *tags("ci", "spot")]))
        for others in (tags("CI", "spot"), ["fleet=ci"], ["fleet=two", *tags("ci", "spot")]):
            self.assertIsNone(self.state(tags=others))

    def test_a_notice_counts_unless_it_is_long_overdue_or_no_time(self):
        for due, state in (
            (to_text(9_500), State.LEAVING),
            (to_text(9_000), State.RUNNING),
            ("soon", State.RUNNING),
        ):
            self.assertEqual(state, self.state(metadata={"lifecycle:preempt_at": due}))

    def test_an_error_is_a_loss_only_if_the_server_ran(self):
        self.assertEqual(State.REFUSED, self.state(status="ERROR"))
        self.assertEqual(State.DEAD, self.state(status="ERROR", **{"OS-SRV-USG:launched_at": "x"}))


class FilesTest(testtools.TestCase):
    START = "name: ci\ncount: 1\nimage: ubuntu\n"
    PROVIDERS = "providers: [{name: spot, flavors: big}]\n"

    def setUp(self):
        super().setUp()
        self.directory = Path(self.useFixture(fixtures.TempDir()).path)

    def load(self, text):
        (self.directory / "ci.yaml").write_text(self.START + text)
        return Fleet.load(self.directory / "ci.yaml")

    def test_one_name_or_a_number_will_do_and_paths_start_at_the_file(self):
        (self.directory / "boot.sh").write_bytes(b"\x1f\x8b")
        fleet = self.load(
            "user_data_file: boot.sh\nprices: p.yaml\nnetworks: private\n"
            "providers: [{name: 1, flavors: [42, big], zones: az1}]"
        )
        self.assertEqual((FleetProvider("1", ("42", "big"), ("az1",)),), fleet.providers)
        self.assertEqual((b"\x1f\x8b", ("private",)), (fleet.user_data, fleet.networks))
        self.assertEqual(str(self.directory / "p.yaml"), fleet.prices)

    def test_a_mistake_names_its_key(self):
        for text, message in {
            "providers: []": "providers: [] is not valid",
            "providers: [{name: a, flavor: b}]": "providers[0].flavor: no such key; did you mean",
            "providers: [{name: a/b, flavors: b}]": "providers[0].name: 'a/b' is not valid: use",
            "providers: [{name: a, flavors: b}, {name: a, flavors: c}]": "providers[1].name: a is",
            self.PROVIDERS + "placement: cheapest": "prices: is missing",
            self.PROVIDERS + "user_data_file: nowhere": "user_data_file: ",
            self.PROVIDERS + f"user_data: {'x' * 49150}": "user_data: Nova takes at most",
        }.items():
            self.assertIn(message, str(self.assertRaises(InvalidFile, self.load, text)))

    def test_the_journal_stays_small_and_survives_damage(self):
        journal = Journal(self.directory)
        for number in range(40):
            journal.record(Event(str(number), detail="x" * 100_000))
        with (self.directory / "events.jsonl").open("a") as log:
            log.write('{"kind": "to')
        (self.directory / "memory.json").write_text("{")
        self.assertEqual([str(n) for n in range(22, 40)], [e.kind for e in journal.events()])
        self.assertEqual(Memory(), journal.recall())
