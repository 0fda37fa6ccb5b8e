"""Several people pause, and nobody ends a pause that they have not seen."""

import itertools
from unittest import mock

from tests.protocol.site import EVERYONE, Site, SiteTestCase
from watcher_preemptible.records.pause import MARKER, longest_reason, read_pause
from watcher_preemptible.workflow.guest_notice import TIME_KEY
from watcher_preemptible.workflow.pause import PauseChanged, pause, unpause
from watcher_preemptible.workflow.stoppage import stop_plan


class PauseTest(SiteTestCase):
    def setUp(self):
        super().setUp()
        self.site = Site("a")
        self.clients = self.site.watcher.clients

    def pause(self, by, reason=""):
        return pause(self.site.reader, self.site.loop, by, reason)

    def reasons(self):
        standing = read_pause(self.clients.watcher)
        return [(each.by, each.text) for each in standing.reasons] if standing else []

    def test_every_reason_stands_once_until_the_pause_ends(self):
        said = [("ann", "storage"), ("bea", "network"), ("ann", "")]
        news = [self.pause(*each).is_new for each in (*said, *said)]
        self.assertEqual(([True] + 5 * [False], said), (news, self.reasons()))
        self.assertRegex(str(unpause(self.clients)), "^by ann .*: storage; and by bea .*: network")
        self.assertEqual({}, self.site.watcher.templates)

    def test_a_description_fits_watchers_column_and_has_its_warning(self):
        for length in (1, 23, 24, 50, 255):
            by = "n" * length
            self.pause(by, "r" * 300)
            self.pause(by, "s" * 300)
            descriptions = [row["description"] for row in self.site.watcher.templates.values()]
            self.assertLessEqual(max(map(len, descriptions)), 255)
            self.assertIn("Archiving this ends the pause", descriptions[0])
            self.assertEqual(2 * [longest_reason(by)], [len(text) for _by, text in self.reasons()])
            unpause(self.clients)
        self.assertEqual(200, longest_reason("n" * 23))

    def test_a_released_marker_has_its_reason(self):
        body = {"name": MARKER, "description": "ann\nticket 7"}
        self.clients.watcher.call("POST", "/audit_templates", body)
        self.pause("bea", "more")
        self.assertEqual([("ann", "ticket 7"), ("bea", "more")], self.reasons())

    def test_a_pause_that_has_changed_is_not_ended(self):
        seen = self.pause("ann").pause.version
        self.pause("bea")
        self.assertRaises(PauseChanged, unpause, self.clients, seen)
        unpause(self.clients)
        self.pause("ann")
        self.assertRaises(PauseChanged, unpause, self.clients, seen)
        self.assertEqual([("ann", "")], self.reasons())

    def test_the_reasons_of_a_marker_that_was_archived_by_hand_do_not_come_back(self):
        self.pause("ann")
        first = self.pause("bea").pause.reasons[0]
        self.clients.watcher.call("DELETE", f"/audit_templates/{first.template_id}")
        self.pause("cy")
        self.assertEqual([("cy", "")], self.reasons())
        unpause(self.clients)
        self.assertEqual({}, self.site.watcher.templates)

    def before_call(self, nth, deed):
        """Return a patch under which a deed comes just before that call to Watcher."""
        watcher, calls = self.clients.watcher, itertools.count()

        def interrupted(real):
            def call(*arguments, **options):
                if next(calls) == nth:
                    deed()
                return real(*arguments, **options)

            return call

        return mock.patch.multiple(
            watcher, call=interrupted(watcher.call), each=interrupted(watcher.each)
        )

    def test_a_pause_at_any_moment_of_an_unpause_stands(self):
        for nth in range(5):
            seen = self.pause("ann").pause.version
            with self.before_call(nth, lambda: self.pause("bea", "late")):
                self.assertRaises(PauseChanged, unpause, self.clients, seen)
            self.assertIn(("bea", "late"), self.reasons())
            unpause(self.clients)

    def test_a_pause_outlasts_an_unpause_that_had_not_seen_it(self):
        for nth in range(4):
            self.pause("ann")
            with self.before_call(nth, lambda: unpause(self.clients)):
                self.pause("bea", "late")
            self.assertEqual([("bea", "late")], self.reasons())
            unpause(self.clients)


class StopTest(SiteTestCase):
    def test_wherever_a_stop_falls_a_victim_is_either_spared_or_named_as_past_saving(self):
        outcomes = set()
        for tenths in range(0, 140, 3):
            site = Site("a")
            site.pool("cloud", notice_seconds=8)
            victim = site.server("a", age=9000)
            plan, found = site.recommend(**EVERYONE), []

            def stop(site=site, plan=plan, found=found, victim=victim):
                found.append(stop_plan(site.reader, site.loop, plan["uuid"]))
                self.assertFalse(found[0].spared and TIME_KEY in victim.metadata)

            site.loop.spawn(stop, after=tenths / 10)
            site.run(plan)
            (stoppage,) = found
            self.assertEqual(len(victim.orders), len(stoppage.past_saving), tenths)
            outcomes.add((len(stoppage.spared), len(stoppage.past_saving)))
        self.assertEqual({(1, 0), (0, 1)}, outcomes)
