"""A ledger that follows a model of a cloud, on SQLite unless a subclass has another database."""

import math
from collections import Counter
from pathlib import Path

import fixtures
import sqlalchemy as sa
import testtools

from tests.unit.ledger.model import ModelCloud
from watcher_preemptible.common.times import to_seconds
from watcher_preemptible.ledger import tables
from watcher_preemptible.ledger.database import open_database
from watcher_preemptible.ledger.follower.rounds import Follower, Source
from watcher_preemptible.ledger.follower.sources import sources_of
from watcher_preemptible.ledger.present import ACTIONS, HOSTS, RETENTION, SERVERS
from watcher_preemptible.ledger.report.month import report_of
from watcher_preemptible.ledger.report.period import Period
from watcher_preemptible.ledger.store import Ledger

START = int(to_seconds("2028-01-31T23:50:00"))
INTERVAL = 20
HOUR = 3600


class Process:
    """One of the service's, which makes a round only when it is told to."""

    def __init__(self, engine, cloud):
        self.ledger = Ledger(engine, cloud)
        sources = [s for s in sources_of(cloud, self.ledger, INTERVAL, 13) if s.name != HOSTS]
        hosts = Source(HOSTS, cloud.follow_hosts, lambda: INTERVAL)
        self.follower = Follower(self.ledger, [hosts, *sources])

    def follow(self, *names):
        for name in names or (HOSTS, ACTIONS, SERVERS):
            self.follower.make_round(name, unless_tried_since=math.inf)


class LedgerTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger())
        self.engine = open_database(self.new_database())
        self.addCleanup(self.engine.dispose)
        # SQLite writes its log back whenever its last connection ends, which is slow.
        self.addCleanup(self.engine.connect().close)
        self.begin()

    def new_database(self):
        """Return the address of an empty one."""
        path = Path(self.useFixture(fixtures.TempDir()).path, "ledger.sqlite")
        return f"sqlite:///{path}"

    def begin(self):
        """Begin with an empty cloud, and a ledger that has read nothing."""
        with self.engine.begin() as connection:
            for table in set(tables.METADATA.sorted_tables) - {tables.head}:
                connection.execute(sa.delete(table))
        self.cloud = ModelCloud(START)
        self.restart()

    def restart(self):
        self.process = Process(self.engine, self.cloud)

    def watch(self, seconds):
        """Let time pass while the ledger follows the cloud."""
        self.process.follow()
        for _ in range(seconds // 40):
            self.cloud.sleep(40)
            self.process.follow()

    def save(self, source, document):
        turn = self.process.ledger.take_turn(source, math.inf)
        turn.save_document(source, document)
        turn.end()

    def report(self, month="2028-02", keys=("flavor", "zone")):
        period = Period.of_month(month, self.cloud.time)
        return report_of(self.process.ledger, period, keys, {}, lambda _flavor, _zone: None)

    def counted(self, month="2028-02"):
        """Return the report's seconds in the form of the model's own count, and its gaps."""
        report, seconds = self.report(month), Counter()
        for row in report["rows"]:
            (_id, flavor), (zone, _name) = row["labels"]
            seconds[month, flavor, zone, False] += sum(run["seconds"] for run in row["runs"])
            seconds[month, flavor, zone, True] += row["shelved_seconds"]
        return +seconds, report["gaps"]

    def truth(self, month="2028-02"):
        return Counter({key: n for key, n in self.cloud.seconds.items() if key[0] == month})

    def assertRight(self, month="2028-02"):
        self.assertEqual((self.truth(month), []), self.counted(month))

    def assertGap(self, words, month="2028-02"):
        counted, gaps = self.counted(month)
        self.assertRegex(" ".join(gaps), words)
        self.assertEqual(Counter(), counted - self.truth(month), "nothing may count too much")

    def forget_the_old(self):
        self.process.follow(RETENTION)
