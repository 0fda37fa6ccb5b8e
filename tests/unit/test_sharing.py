"""Reads that are shared between threads."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import testtools

from watcher_preemptible.common.sharing import SharedReads
from watcher_preemptible_sandbox.waiting import wait_for


class Key:
    """Counts the callers that have joined the line, since each looks it up once."""

    lookups = 0

    def __hash__(self):
        self.lookups += 1
        return 0


class SharedReadsTest(testtools.TestCase):
    def test_those_who_come_during_a_read_share_the_next(self):
        reads, key, numbers = SharedReads(), Key(), itertools.count(1)
        begun, may_end = threading.Event(), threading.Event()

        def call():
            begun.set()
            may_end.wait()
            return next(numbers)

        with ThreadPoolExecutor(6) as pool:
            first = pool.submit(reads.read, key, call)
            begun.wait()
            later = [pool.submit(reads.read, key, call) for _ in range(5)]
            wait_for(lambda: key.lookups == 6)
            may_end.set()

        self.assertEqual([1, 2, 2, 2, 2, 2], [each.result() for each in (first, *later)])
        self.assertEqual(3, reads.read(key, call))

    def test_an_error_is_not_remembered(self):
        reads = SharedReads()
        self.assertRaises(ZeroDivisionError, reads.read, "key", lambda: 1 / 0)
        self.assertEqual(1, reads.read("key", lambda: 1))
