"""The mirror's servers, against a table that changes at random."""

import random
import types

import testtools

from watcher_preemptible.readers.cache import FULL_REFRESH_SECONDS
from watcher_preemptible.readers.mirror.servers import FEW_SERVERS, Mirror


class MirrorTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.now, self.rows, self.whole_reads = 1000, {}, 0
        for number in range(2 * FEW_SERVERS):
            self.write(number, "host", at=0)
        clock = types.SimpleNamespace(now=lambda: self.now)
        placement = types.SimpleNamespace(providers=dict)
        clients = types.SimpleNamespace(
            placement=placement, together=lambda a, b: (a(), b()), concurrently=lambda *_: []
        )
        self.mirror = Mirror(clients, self, clock)
        self.check()

    def write(self, key, host, at):
        self.rows[key] = types.SimpleNamespace(id=key, host=host, updated=at)

    def placed(self):
        return [row for row in self.rows.values() if row.host]

    def nodes(self):
        return []

    def servers(self):
        self.whole_reads += 1
        return self.placed()

    def changed_servers(self, since):
        return [row for row in self.rows.values() if row.updated >= since], len(self.placed())

    def check(self):
        listed = {server.id: server.host for server in self.mirror.read().servers}
        self.assertEqual({row.id: row.host for row in self.placed()}, listed)

    def test_boots_moves_and_deletes_need_no_whole_read_even_from_a_slow_clock(self):
        chance = random.Random(0)
        for _ in range(100):
            self.now += chance.randrange(30)
            for key in chance.sample(range(3 * FEW_SERVERS), 3):
                self.write(key, chance.choice(("a", "b", None)), self.now - chance.randrange(60))
            self.check()
        self.assertEqual(1, self.whole_reads)

    def test_a_row_that_is_archived_unseen_is_noticed_by_the_count(self):
        del self.rows[7]
        self.write("new", "a", self.now)
        self.check()

    def test_a_change_without_a_stamp_shows_after_the_full_refresh(self):
        self.write(7, "elsewhere", at=0)
        self.now += FULL_REFRESH_SECONDS
        self.check()
