import contextlib
import dataclasses

import testtools

from tests.contract.contract import Contract
from tests.protocol.loop import Loop
from tests.protocol.watcher import FakeWatcher
from tests.protocol.world import BOB, OLD, OWNER, Group, Timing, World


class FakesTest(Contract, testtools.TestCase):
    HOST, OTHER_HOST = "host-0", "host-1"

    def setUp(self):
        super().setUp()
        self.loop = Loop()
        self.world = World(self.loop, (self.HOST, self.OTHER_HOST), Timing(offloads=False))
        self.watcher = FakeWatcher(self.world)
        self.clients, self.now = self.watcher.clients, self.loop.now

    def until(self, condition):
        self.assertTrue(found := self.loop.wait_until(condition, 100))
        return found

    def spot(self):
        return self.world.create("spot.4", self.HOST, age=OLD).id

    @contextlib.contextmanager
    def slow(self, task):
        self.world.timing = dataclasses.replace(self.world.timing, **{task: 50})
        yield

    scheduling_held_up = contextlib.nullcontext

    def ask_for(self, count, kind):
        return [self.world.create(f"{kind}.4").id for _ in range(count)]

    def give_host(self, owners):
        self.world.give_hosts(owners, self.HOST)

    def reserve(self, name, **fields):
        return self.watcher.create_reservation(name, flavor="ondemand.4", **fields)["uuid"]

    def lock(self, server, by_owner):
        guest = self.world.guests[server]
        self.world.lock(guest, guest.project if by_owner else "admin")

    def a_project(self):
        return BOB

    def member_of(self, policy):
        self.world.groups.append(Group(policy, [self.world.guests[server := self.spot()]]))
        return server

    def owner_resizes(self, server):
        options = {"flavor": "ondemand.4", "host": self.OTHER_HOST}
        self.world.order("resize", self.world.guests[server], OWNER, **options)

    def guest_powers_off(self, server):
        self.world.power_off(self.world.guests[server])

    def owner_stops(self, server):
        self.world.order("stop", self.world.guests[server], OWNER)

    def owner_soft_deletes(self, server):
        self.world.order("soft_delete", self.world.guests[server], OWNER)

    def rename(self, server, name):
        self.world.guests[server].name = name

    def snapshot_owner(self, server):
        return self.world.guests[server].snapshot_owner

    def break_snapshot(self, server):
        self.world.guests[server].snapshot_fails = True

    def unmap(self, server):
        self.world.guests[server].mapped = False

    def fall_silent(self, host, seconds):
        self.world.fall_silent(host, seconds)

    def force_down(self, host):
        self.world.fall_silent(host, None)

    def restart_applier(self):
        self.watcher.restart("applier")
