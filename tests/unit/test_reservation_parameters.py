"""A reservation's parameters, and the times that follow from them."""

import random
from datetime import datetime
from zoneinfo import ZoneInfo

import testtools

from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.times import to_seconds, to_text
from watcher_preemptible.policy.reservations import ReservationParameters
from watcher_preemptible.policy.schedule import Schedule

COURSE = {"flavor": "small", "count": 40, "starts": "0 9 * * tue", "seconds": 7200}
# Days on which each zone's clocks change.
CHANGES = {
    "Europe/Berlin": ("2027-03-28", "2027-10-31"),
    "America/New_York": ("2027-03-14", "2027-11-07"),
    "America/Santiago": ("2027-04-04", "2027-09-05"),
}


def starts(cron, zone, after, count):
    schedule, found = Schedule.parse(cron, zone), [to_seconds(after)]
    for _ in range(count):
        found.append(schedule.around(found[-1])[1])
    return [to_text(each)[5:16] for each in found[1:]]


class ScheduleTest(testtools.TestCase):
    def test_nine_stays_nine_when_the_clocks_change(self):
        self.assertEqual(
            ["03-23T08:00", "03-30T07:00"], starts("0 9 * * TUE", "europe/berlin", "2027-03-20", 2)
        )

    def test_a_skipped_time_comes_an_hour_later_and_a_repeated_one_once(self):
        self.assertEqual(
            ["03-27T01:30", "03-28T01:30", "03-29T00:30"],
            starts("30 2 * * *", "Europe/Berlin", "2027-03-27", 3),
        )
        self.assertEqual(
            ["10-30T00:30", "10-31T00:30", "11-01T01:30"],
            starts("30 2 * * *", "Europe/Berlin", "2027-10-30", 3),
        )

    def test_against_every_time_on_the_clock(self):
        for seed in range(300):
            chance = random.Random(seed)
            name = chance.choice(sorted(CHANGES))
            change = to_seconds(chance.choice(CHANGES[name]))
            minutes, hours = chance.sample(range(0, 60, 15), 2), chance.sample((23, 0, 1, 2, 3), 2)
            cron = " ".join(",".join(map(str, each)) for each in (minutes, hours)) + " * * *"
            days = [datetime.fromisoformat(to_text(change + n * 86400)[:10]) for n in range(-3, 4)]
            every = [
                day.replace(hour=hour, minute=minute, tzinfo=ZoneInfo(name)).timestamp()
                for day in days
                for hour in hours
                for minute in minutes
            ]
            moment = change + chance.randrange(-8, 40) * 900 + chance.choice((-0.5, 0, 0.5))
            expected = max(t for t in every if t <= moment), min(t for t in every if t > moment)
            self.assertEqual(expected, Schedule.parse(cron, name).around(moment), seed)


class ParametersTest(testtools.TestCase):
    def test_each_mistake_names_its_parameter(self):
        for change, words in [
            ({"starts": "tuesday 9:00"}, "starts: .* such as '0 9"),
            ({"starts": "0 0 9 * * tue"}, "starts: .* give minute, hour"),
            ({"starts": "0 25 * * *"}, "starts: "),
            ({"starts": "R 9 * * *"}, "starts: "),
            ({"starts": "0 9 30 2 *"}, "starts: .* no year has such a day"),
            ({"starts": "1," * 10**6 + "1 * * * *"}, "starts: "),
            ({"timezone": "Europe/Berln"}, "timezone: .*Europe/Berlin"),
            ({"timezone": "../../etc/passwd"}, "timezone: "),
            ({"timezone": "localtime"}, "timezone: "),
            ({"count": 0}, "count: .*must be at least 1"),
            ({"project": " "}, "project: "),
            ({"options": {"margin": 5}}, "options: margin: no such option"),
            ({"options": {"margin_seconds": True}}, "options: margin_seconds: "),
            ({"start": "@daily"}, "start: no such parameter.*starts"),
            ({"seconds": None}, "seconds: is missing"),
        ]:
            given = {key: value for key, value in (COURSE | change).items() if value is not None}
            error = self.assertRaises(InvalidParameters, ReservationParameters.parse, given)
            self.assertRegex(str(error), f"^{words}")
            self.assertLess(len(str(error)), 255)

    def test_an_occurrence_ends_when_the_next_starts(self):
        hourly = ReservationParameters.parse({**COURSE, "starts": "@hourly"})
        self.assertEqual([(3600, 7200), (7200, 10800)], hourly.periods(3600))
        brief = ReservationParameters.parse({**COURSE, "starts": "@hourly", "seconds": 60})
        self.assertEqual([(7200, 7260)], brief.periods(3660))
