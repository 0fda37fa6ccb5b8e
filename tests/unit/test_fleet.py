"""A fleet's rules over time, with a clock and a Nova that the test moves by hand."""

import contextlib
import itertools
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import fixtures
import testtools
from hypothesis import given, settings
from hypothesis import strategies as st

from watcher_preemptible.common.errors import CloudUnreadable, InvalidFile
from watcher_preemptible.common.times import to_text
from watcher_preemptible.model.refusal import NO_CAPACITY, OVER_QUOTA
from watcher_preemptible.tenants.fleet.blueprint import Blueprint, Offer
from watcher_preemptible.tenants.fleet.fleet_file import Fleet, FleetProvider, FleetVolume
from watcher_preemptible.tenants.fleet.journal import Event, Journal, Memory
from watcher_preemptible.tenants.fleet.member import ALIVE, Member, State, member_of, tags
from watcher_preemptible.tenants.fleet.nova import Refused
from watcher_preemptible.tenants.fleet.reconciler import Reconciler
from watcher_preemptible.tenants.fleet.spot_return import counted, is_replaceable

SPOT = FleetProvider("spot", ("big", "small"), ("a", "b"))
STEADY = FleetProvider("steady", ("dear",), ("a",), max_servers=2)


class World:
    """Stands for Nova. A build ends at the next step, in ERROR if its provider is ``full``."""

    def __init__(self, count=1, costs=None, **options):
        options = {"placement": "pack", "providers": (SPOT, STEADY), **options}
        fleet = Fleet(name="ci", count=count, image="image", **options)
        offers = [
            Offer(provider.name, flavor, zone, flavor, flavor in SPOT.flavors)
            for provider in fleet.providers
            for zone in provider.zones
            for flavor in provider.flavors
        ]
        costs = {offer: costs[offer.flavor] for offer in offers} if costs else {}
        self.blueprint = Blueprint(fleet, offers, {}, costs)
        self.fault = "No valid host was found."
        self.now = 1000.0
        self.servers, self.asked, self.events = {}, [], []
        self.full, self.over_quota = set(), set()
        self.locked = self.loses_answers = self.hangs = False
        self._ids = map(str, itertools.count())
        self.restart()

    def undergo(self, what):
        """Return whether it befell the process or the cloud, and not a server."""
        if what == "restart":
            self.restart()
        elif what in ("fill", "free"):
            self.full = {"spot"} if what == "fill" else set()
        elif what in ("cut", "mend"):
            self.loses_answers = what == "cut"
        else:
            return False
        return True

    def restart(self, memory=None):
        self.memory = memory or Memory()
        self.reconciler = Reconciler(
            self.blueprint, self, self.memory, self.events.append, lambda: self.now
        )

    def read(self, _expected):
        return list(self.servers.values())

    def create(self, _request, offer, replaces):
        self.asked.append(str(offer))
        if offer.flavor in self.over_quota:
            raise Refused("Quota exceeded for cores")
        key = next(self._ids)
        self.servers[key] = Member(
            key, key, offer.provider, State.BUILDING, self.now, offer.spot, replaces=replaces
        )
        if self.loses_answers:
            raise CloudUnreadable("timed out")
        return self.servers[key]

    def delete(self, server):
        if self.locked:
            raise Refused("locked")
        del self.servers[server.id]

    def set(self, key, state, **changes):
        self.servers[key] = replace(self.servers[key], state=state, **changes)

    def edit(self, **changes):
        fleet = replace(self.blueprint.fleet, **changes)
        self.blueprint = self.reconciler.blueprint = replace(self.blueprint, fleet=fleet)

    def step(self, seconds=1):
        for _ in range(seconds):
            self.now += 1
            for key, server in self.servers.items():
                if server.state is not State.BUILDING or self.hangs:
                    continue
                if server.provider in self.full:
                    self.set(key, State.REFUSED, detail=self.fault)
                else:
                    self.set(key, State.RUNNING, launched=self.now)
            with contextlib.suppress(CloudUnreadable):
                self.reconciler.tend()

    def tally(self):
        return Counter(each.provider for each in self.servers.values() if each.state in ALIVE)

    def details(self, kind):
        return [event.detail for event in self.events if event.kind == kind]


def rests(*seconds):
    return [f"not tried again for {each} s" for each in seconds]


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

    def test_servers_that_spell_their_provider_as_a_number_count_towards_its_ceiling(self):
        world = World(providers=(replace(STEADY, name="8", max_servers=1),))
        world.step(2)
        renamed = World(count=2, providers=(replace(STEADY, name="010", max_servers=1),))
        renamed.servers = world.servers
        renamed.step(2)
        self.assertEqual(([], {"8": 1}), (renamed.asked, renamed.tally()))

    def test_a_marker_says_which_offers_would_be_refused_too(self):
        again = FleetProvider("again", ("big", "dear"), ("a",))
        spot = ["big in a", "small in a", "big in b", "small in b"]
        for fault, asked, why in (
            (OVER_QUOTA, ["big in a", "dear in a"], "over the spot quota"),
            (NO_CAPACITY, [*spot, "dear in a"], "full"),
            ("", [*spot, "big in a"], "full"),
        ):
            world = World(providers=(SPOT, again))
            world.full, world.fault = {"spot"}, f"No valid host was found. {fault} Sorry."
            world.step(7)
            self.assertEqual((asked, why), (world.asked, world.memory.backoffs["spot"].why))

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
            if not world.undergo(what) and world.servers:
                world.set(min(world.servers), what)
            world.step()
            self.assertLessEqual(world.tally().total(), 3)
            self.assertLessEqual(world.tally()["steady"], 2)
        world.full, world.loses_answers = set(), False
        world.step(12)
        self.assertEqual(3, world.tally().total())
        self.assertEqual(
            3, sum(s.state not in (State.LEAVING, State.SHELVED) for s in world.servers.values())
        )

    def test_a_shelved_member_is_replaced_and_kept_and_the_fleet_shrinks_when_it_returns(self):
        world = World(providers=(replace(SPOT, max_servers=1),))
        world.step(3)
        world.set("0", State.SHELVED, detail="shelved")
        world.step(3)
        self.assertEqual([State.SHELVED, State.RUNNING], [s.state for s in world.servers.values()])
        world.set("0", State.RUNNING)
        world.step()
        self.assertEqual(["0"], list(world.servers))
        self.assertEqual(
            (["shelved"], ["unshelved"]), (world.details("lost"), world.details("returned"))
        )

    def test_with_one_job_a_shelved_member_is_deleted_and_a_suspended_one_is_not(self):
        world = World(count=2, one_job=True)
        world.step(3)
        world.set("0", State.SHELVED)
        world.set("1", State.STOPPED, frozen=True)
        world.step(3)
        self.assertEqual(["1", "2"], list(world.servers))
        world.edit(count=1)
        world.step()
        self.assertEqual(["1", "2"], list(world.servers))

    def test_no_member_that_its_owner_has_put_to_rest_is_replaced_on_spot(self):
        body = {"id": "1", "name": "n", "tags": tags("ci", "steady"), "flavor": {}, "metadata": {}}
        for status in "ACTIVE", "SHUTOFF", "SUSPENDED", "PAUSED", "RESCUE", "SHELVED_OFFLOADED":
            member = member_of("ci", {**body, "status": status, "created": "2030-01-01"}, 0)
            self.assertEqual(status == "ACTIVE", is_replaceable(member), status)
            self.assertEqual(status != "SHELVED_OFFLOADED", member.state in ALIVE, status)


class ReturnTest(testtools.TestCase):
    def fallen_back(self, **options):
        """Return a fleet on demand, at the moment that spot has room again."""
        settings = {"return_to_spot": True, "return_seconds": 100, "young_seconds": 20}
        world = World(**settings | options)
        world.full = {"spot"}
        world.step(10)
        world.full = set()
        world.asked.clear()
        self.assertFalse(any(server.spot for server in counted(world.servers)))
        return world

    def until_trial(self, world):
        """Return the seconds until a spot server is asked for, and its id."""
        for seconds in range(1, 5000):
            world.step()
            if world.tally()["spot"]:
                return seconds, next(key for key, each in world.servers.items() if each.spot)
        self.fail("it never returned")

    def test_only_if_the_file_says_so(self):
        world = self.fallen_back(return_to_spot=False)
        world.step(1000)
        self.assertEqual([], world.asked)

    def test_the_old_server_goes_once_the_new_has_run_a_while_even_after_a_restart(self):
        world = self.fallen_back()
        world.hangs = True
        seconds, new = self.until_trial(world)
        self.assertEqual(95, seconds)
        world.step(50)
        world.hangs = False
        world.restart()
        world.step(20)
        self.assertEqual({"spot": 1, "steady": 1}, world.tally())
        world.step()
        self.assertEqual([new], list(world.servers))
        self.assertEqual([f"replaced on spot by {new}"], world.details("removed"))
        self.assertEqual([], world.details("lost"))

    def test_without_room_each_offer_is_tried_once_in_a_while_and_no_provider_is_rested(self):
        world = self.fallen_back(count=2)
        world.full, before = {"spot"}, set(world.servers)
        world.step(250)
        self.assertEqual(["big in a", "small in a", "big in b", "small in b"] * 2, world.asked)
        self.assertEqual((before, rests(15)), (set(world.servers), world.details("full")))

    def test_each_return_that_does_not_last_doubles_the_wait_until_one_does(self):
        world = self.fallen_back()
        (old,), waits = world.servers, []
        _, new = self.until_trial(world)
        for _ in range(5):
            world.step(5)
            del world.servers[new]
            seconds, new = self.until_trial(world)
            waits.append(seconds - 1)
        self.assertEqual([200, 400, 800, 1600, 1600], waits)
        self.assertIn(old, world.servers)
        world.step(1600)
        del world.servers[new]
        world.full = {"spot"}
        world.step(10)
        world.full = set()
        self.assertEqual(95, self.until_trial(world)[0])

    def test_a_return_is_called_off(self):
        for change in (
            lambda world, old, new: world.edit(return_to_spot=False),
            lambda world, old, new: world.set(old, State.RUNNING, locked=True),
            lambda world, old, new: world.set(old, State.STOPPED),
            lambda world, old, new: world.set(new, State.STOPPED),
            lambda world, old, new: world.set(new, State.DEAD),
        ):
            world = self.fallen_back()
            (old,) = world.servers
            _, new = self.until_trial(world)
            world.step(5)
            change(world, old, new)
            world.step(90)
            self.assertEqual(([old], ["big in a"]), (list(world.servers), world.asked))

    def test_a_server_on_trial_takes_over_from_one_that_is_lost(self):
        world = self.fallen_back()
        (old,) = world.servers
        _, new = self.until_trial(world)
        del world.servers[old]
        world.step(50)
        self.assertEqual(([new], ["big in a"]), (list(world.servers), world.asked))

    def test_it_returns_only_to_what_the_placement_prefers(self):
        base = replace(STEADY, name="base", max_servers=1)
        for options, asked, tally in (
            ({"placement": "spread"}, ["big in a"] * 2, {"spot": 2}),
            ({"providers": (base, SPOT, STEADY)}, ["big in a"], {"base": 1, "spot": 1}),
            (
                {"placement": "cheapest", "costs": {"big": 3, "small": 1, "dear": 2}},
                ["small in a"] * 2,
                {"spot": 2},
            ),
            (
                {"placement": "cheapest", "costs": {"big": 3, "small": 3, "dear": 2}},
                [],
                {"steady": 2},
            ),
        ):
            world = self.fallen_back(count=2, **options)
            world.step(500)
            self.assertEqual((asked, tally), (world.asked, world.tally()))

    @settings(derandomize=True, max_examples=100, deadline=None, database=None)
    @given(
        st.sampled_from(["pack", "spread"]),
        st.lists(st.sampled_from(["restart", "fill", "free", "cut", "mend", "lose"]), max_size=30),
    )
    def test_whatever_happens_it_never_deletes_below_the_count(self, placement, happenings):
        quick = {"return_seconds": 2, "young_seconds": 3, "backoff_seconds": (2,)}
        world = self.fallen_back(count=2, placement=placement, **quick)
        delete = world.delete

        def checked_delete(server):
            delete(server)
            if server.state is State.RUNNING:
                running = [each for each in world.servers.values() if each.state is State.RUNNING]
                self.assertGreaterEqual(len(running), 2)

        world.delete = checked_delete
        for what in happenings:
            if not world.undergo(what) and world.servers:
                world.servers.popitem()
            world.step(2)
            self.assertLessEqual(len(counted(world.servers)), 2)
        world.full, world.loses_answers = set(), False
        world.step(60)
        self.assertEqual({"spot": 2}, world.tally())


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
        launched = {"OS-SRV-USG:launched_at": "1970-01-01T00:00:09.000000"}
        self.assertEqual(State.DEAD, self.state(status="ERROR", **launched))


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

    def test_sizes_may_have_a_unit_and_metadata_becomes_text(self):
        for size in ("20", "'20'", "020", "020G", "20.0", "20G", "20 GB", "20Gi", "20 GiB", "20gb"):
            fleet = self.load(f"{self.PROVIDERS}volumes: [{{size: {size}, type: 7}}]")
            self.assertEqual((FleetVolume(20, "7"),), fleet.volumes)
        fleet = self.load(self.PROVIDERS + "metadata: {team: ci, 1: 2, empty: ''}")
        self.assertEqual({"team": "ci", "1": "2", "empty": ""}, fleet.metadata)

    def test_names_and_metadata_stay_as_written_and_a_count_is_decimal(self):
        self.START = "name: 007\ncount: 010\nimage: 22.10\none_job: yes\n"
        fleet = self.load("metadata: {v: 1.10, no: no}\nproviders: [{name: 0x10, flavors: 1e3}]")
        self.assertEqual(("007", 10, "22.10"), (fleet.name, fleet.count, fleet.image))
        self.assertEqual(({"v": "1.10", "no": "no"}, True), (fleet.metadata, fleet.one_job))
        self.assertEqual((FleetProvider("0x10", ("1e3",)),), fleet.providers)

    def test_a_released_memory_opens_whole_and_the_wait_for_a_return_is_kept(self):
        server = {"name": "a", "provider": "p", "created": 1, "building": False}
        backoff = {"since": 1, "until": 16, "why": "full", "times_full": 1, "young_deaths": 2}
        released = {
            "servers": {"id": server | {"written_off": "lost"}},
            "backoffs": {"p": backoff | {"last_young_death": 1}},
        }
        (self.directory / "memory.json").write_text(json.dumps(released))
        memory = Journal(self.directory).recall()
        self.assertEqual(released["backoffs"]["p"], vars(memory.backoffs["p"]))
        self.assertEqual(
            released["servers"]["id"] | {"by_return": False}, vars(memory.servers["id"])
        )
        memory.returns.lost(now=10, seconds=600, age=5)
        Journal(self.directory).remember(memory)
        self.assertEqual(1210, Journal(self.directory).recall().returns.until)

    def test_a_mistake_names_its_key(self):
        for text, message in {
            "providers: []": "providers: [] is not valid",
            "providers: [{name: a, flavor: b}]": "providers[0].flavor: no such key; did you mean",
            "providers: [{name: a/b, flavors: b}]": "providers[0].name: 'a/b' is not valid: use",
            "providers: [{name: a, flavors: b}, {name: a, flavors: c}]": "providers[1].name: a is",
            self.PROVIDERS + "one_job: true\nreturn_to_spot: true": "return_to_spot: would cut",
            self.PROVIDERS + "metadata: {a: [1]}": "metadata.a: ['1'] is not valid: must be text",
            self.PROVIDERS + "volumes: [{size: 1:00}]": "size: line 5: '1:00' is not valid",
            self.PROVIDERS + "metadata: {a/b: c}": "metadata.a/b: Nova takes keys of",
            self.PROVIDERS + f"metadata: {{a: {'x' * 256}}}": "length of at most 255",
            self.PROVIDERS + "metadata: {'lifecycle:preempt_at': x}": "is kept for the notice",
            self.PROVIDERS + "volumes: [{size: 1T}]": "size: '1T' is not valid: give whole GiB",
            self.PROVIDERS + "volumes: [{size: 0}]": "size: 0 is not valid: give whole GiB",
            self.PROVIDERS + "volumes: [&a {size: 1, boot: true}, *a]": "volumes[1].boot: a server",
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
