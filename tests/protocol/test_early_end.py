"""A notice ends as soon as its victims are ready, and only by what their tenants do under it."""

from collections import Counter

from tests.protocol.site import EVERYONE, Site, SiteTestCase
from tests.protocol.world import ADMIN, METADATA_QUOTA, MIN_AGE, OWNER, US, Group
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.records.events import events_of
from watcher_preemptible.records.history import preempted
from watcher_preemptible.workflow.guest_notice import TIME_KEY
from watcher_preemptible.workflow.pause import pause, unpause

NOTICE = 150
# A look at the victims, and a moment for Nova.
SOON = 6


class NoticeTestCase(SiteTestCase):
    """One full host, under a pool that gives notice. Times count from the test's start."""

    def fill(self, *flavors, **timing):
        self.site = Site("a", "b", **timing)
        self.world, self.start = self.site.world, self.site.loop.time
        self.world.create("ondemand.8", "b")
        self.pool = self.site.pool("cloud", notice_seconds=NOTICE)
        return [self.site.server("a", each, age=9000 - n) for n, each in enumerate(flavors)]

    def at(self, seconds, deed, *arguments):
        after = self.start + seconds - self.site.loop.time
        self.site.loop.spawn(lambda: deed(*arguments), after=after)

    def owner(self, verb, guest):
        self.world.order(verb, guest, OWNER)

    def run_plan(self):
        """Have an audit take everybody, beginning now."""
        self.site.run(self.site.recommend(**EVERYONE))

    def pause(self):
        pause(self.site.reader, self.site.loop, "admin", "")

    def records(self):
        return [row.record for row in self.site.watcher.actions.values()]

    def history(self):
        rows = preempted(self.records())
        return [(r.server_id, r.outcome, r.action, r.notice_ended_by) for r in rows]

    def events(self, guest):
        rows = (each.row for each in events_of(self.records()))
        return [(each.outcome, each.action) for each in rows if each.server_id == guest.id]

    def assertTakenAt(self, seconds, *guests):
        for guest in guests:
            late = self.site.taken()[guest.id][1] - self.start - seconds
            self.assertTrue(0 <= late <= SOON, f"{guest.id} went {late} s after {seconds} s")


class EarlyEndTest(NoticeTestCase):
    def test_a_boot_gets_its_room_once_its_victim_is_ready(self):
        for way, deed in (
            ("power-off", lambda guest: self.world.power_off(guest)),
            ("power-off", lambda guest: self.owner("stop", guest)),
            ("ready", lambda guest: self.world.say(guest, "true")),
            ("ready", lambda guest: self.world.say(guest, " True")),
            ("delete", lambda guest: self.owner("soft_delete", guest)),
        ):
            (victim,) = self.fill("spot.8")
            self.at(20, deed, victim)
            boot = self.site.scheduler.boot("ondemand.8")
            self.site.loop.sleep(20 + SOON + 2)

            self.assertEqual("ACTIVE", boot.status)
            self.assertTakenAt(20, victim)
            self.assertEqual([(victim.id, "preempted", "delete", way)], self.history())
            (row,) = preempted(self.records())
            self.assertEqual(NOTICE, row.notice_seconds)
            self.assertEqual(["notice", "order"], [e.kind for e in events_of(self.records())])

    def test_nothing_from_before_the_notice_counts(self):
        for deed in (
            lambda guest: self.world.say(guest, "true"),
            lambda guest: self.world.power_off(guest),
            lambda guest: self.owner("stop", guest),
        ):
            # The second is still shutting down when its notice begins.
            for shutdown in 1, 20:
                (victim,) = self.fill("spot.8", stop=shutdown)
                deed(victim)
                self.site.loop.sleep(2)
                self.assertIsNone(self.site.boot())
                self.assertTakenAt(2 + NOTICE, victim)
                self.assertEqual([(victim.id, "preempted", "delete", None)], self.history())

    def test_a_server_that_was_off_can_run_and_power_off_again(self):
        (victim,) = self.fill("spot.8")
        self.owner("stop", victim)
        self.site.loop.sleep(2)
        self.at(10, self.owner, "start", victim)
        self.at(30, self.world.power_off, victim)
        self.site.boot()
        self.assertTakenAt(30, victim)

    def test_a_key_from_before_does_not_count_where_nova_took_no_notice(self):
        (victim,) = self.fill("spot.8")
        self.world.say(victim, "true")
        victim.status = "RESCUE"
        self.site.boot()
        self.assertTakenAt(NOTICE, victim)

    def test_a_key_from_before_gives_its_place_to_the_notice(self):
        (victim,) = self.fill("spot.8")
        victim.metadata = dict.fromkeys(map(str, range(METADATA_QUOTA - 2)), "")
        self.world.say(victim, "true")
        self.site.boot()
        self.assertEqual(["whole"], [r.inputs.delivered for r in self.records() if r.action])

    def test_only_the_tenants_own_say_counts(self):
        def restart_host(guest):
            self.world.fall_silent("a")
            self.at(40, self.world.silent.clear)
            self.at(40, self.world.power_off, guest)

        for deed in (
            lambda guest: self.world.order("stop", guest, ADMIN),
            lambda guest: self.world.say(guest, "false"),
            lambda guest: self.world.say(guest, "yes"),
            restart_host,
        ):
            (victim,) = self.fill("spot.8")
            self.at(20, deed, victim)
            self.run_plan()
            self.assertTakenAt(NOTICE, victim)

    def test_a_tenant_says_it_anew_at_each_notice(self):
        first, second = self.fill("spot.4", "spot.4")
        self.at(10, self.world.say, first, "true")
        self.at(20, self.pause)
        self.run_plan()
        self.assertEqual(({}, {}), (self.site.taken(), first.metadata))

        unpause(self.site.watcher.clients)
        self.world.say(first, "true")  # Too late for the one, and too early for the other.
        self.at(50, self.world.say, second, "true")
        self.at(80, self.world.say, first, "true")
        self.run_plan()
        self.assertTakenAt(80, first, second)

    def test_a_set_goes_when_its_last_is_ready(self):
        for run in lambda: self.site.boot(), self.run_plan:
            first, second = self.fill("spot.4", "shelve.4")
            self.at(10, self.world.power_off, second)
            self.at(40, self.world.say, first, "true")
            run()
            self.assertTakenAt(40, first, second)

    def test_one_that_changes_its_mind_before_then_keeps_its_notice(self):
        for says, unsays in (
            (lambda guest: self.world.say(guest), lambda guest: self.world.say(guest, None)),
            (lambda guest: self.world.power_off(guest), lambda guest: self.owner("start", guest)),
        ):
            first, second = self.fill("spot.4", "spot.4")
            self.at(10, says, first)
            self.at(30, unsays, first)
            self.at(40, self.world.say, second)
            self.site.boot()
            self.assertTakenAt(NOTICE, first, second)

    def test_one_that_is_owed_less_keeps_the_time_that_it_was_told(self):
        (first,) = self.fill("spot.4")
        self.site.set_property("spot.2", "lifecycle:preempt_notice", "0")
        second = self.site.server("a", "spot.2")
        self.at(10, self.world.power_off, first)
        self.site.boot()
        self.assertTakenAt(NOTICE, first, second)

    def test_a_soft_deleted_one_holds_nobody_up(self):
        first, second = self.fill("spot.4", "spot.4")
        self.owner("soft_delete", second)
        self.at(10, self.world.power_off, first)
        self.site.boot()
        self.assertTakenAt(10, first, second)

    def test_the_looks_cost_no_more_with_many_victims(self):
        def reads_in_a_minute(hosts):
            site, calls = Site(*map(str, range(hosts))), Counter()
            for host in site.world.generations:
                for _ in range(4):
                    site.server(host, "spot.2")
            site.watcher.launch(site.recommend(cpu_free_percentage=100, notice_seconds=NOTICE))
            site.loop.sleep(10)
            site.loop.disturb = lambda name: calls.update([name] * name.startswith("nova."))
            site.loop.sleep(60)
            return calls.total()

        self.assertLessEqual(reads_in_a_minute(25), 4 * 60 / 2)
        self.assertEqual(reads_in_a_minute(50), reads_in_a_minute(25))


class HandedOverTest(NoticeTestCase):
    def test_what_a_tenant_has_said_holds_for_the_plan_that_takes_over(self):
        for says in (lambda g: self.world.power_off(g)), (lambda g: self.world.say(g)):
            first, second = self.fill("shelve.4", "shelve.4")
            self.at(10, says, first)
            self.at(20, self.site.watcher.restart, "applier")
            self.at(60, self.world.say, second)
            self.assertIsNone(self.site.boot())

            self.assertEqual(2, len(self.site.watcher.plans))
            self.assertTakenAt(60, first, second)
            self.world.generations["c"] = 1
            self.assertEqual("Resume 2 servers.", self.site.resume())

    def test_it_also_holds_where_a_notice_replaces_another(self):
        first, second = self.fill("shelve.4", "shelve.4")
        self.at(10, self.world.power_off, first)
        self.at(10, self.world.say, second)
        self.at(5, self.site.watcher.restart, "applier")
        plans = [self.site.recommend(cpu_free_percentage=100) for _ in range(2)]
        self.site.watcher.launch(plans[0])
        self.at(30, self.site.watcher.launch, plans[1])
        self.site.loop.run()

        self.assertTakenAt(30, first, second)
        self.assertEqual("Resume 2 servers.", self.site.resume())

    def test_a_group_has_one_deadline_though_a_member_was_warned_before(self):
        self.fill()
        self.site.set_property("spot.4", "lifecycle:preempt_group", "together")
        members = old, _young = [self.site.server("a", "spot.4", age=MIN_AGE + n) for n in (0, -20)]
        self.world.groups.append(Group("soft-affinity", members))
        self.site.scheduler.boot("ondemand.4")
        self.site.loop.sleep(25)
        self.assertEqual([old.id], list(self.site.warned()))

        self.site.watcher.restart("applier")
        self.site.loop.sleep(10)
        (deadline,) = {to_seconds(each.metadata[TIME_KEY]) for each in members}
        self.assertGreaterEqual(deadline, self.start + 25 + NOTICE)

        self.site.watcher.restart("applier")  # Now that both have the same, they keep it.
        self.site.loop.run()
        self.assertTakenAt(deadline - self.start, *members)


class SparedTest(NoticeTestCase):
    def test_a_guest_that_powered_itself_off_is_started_again(self):
        guests = own, owners, admins, _other = self.fill(*4 * ["spot.2"])
        self.at(10, self.world.power_off, own)
        self.at(10, self.owner, "stop", owners)
        self.at(10, self.world.order, "stop", admins, ADMIN)
        self.at(20, self.pause)
        self.run_plan()

        self.assertEqual(["ACTIVE", "SHUTOFF", "SHUTOFF", "ACTIVE"], [g.status for g in guests])
        self.assertEqual(("start", US), own.orders[-1][::2])
        self.assertEqual(4 * [{}], [each.metadata for each in guests])

    def test_so_is_one_that_nova_finds_off_just_after_the_withdrawal(self):
        guests = late, much_later = self.fill("spot.4", "spot.4")
        self.at(20, self.pause)
        self.at(50, self.world.power_off, late)
        self.at(100, self.world.power_off, much_later)
        self.run_plan()
        self.site.cycle(self.pool)

        self.assertEqual(["ACTIVE", "SHUTOFF"], [each.status for each in guests])
