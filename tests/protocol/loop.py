"""Runs threads one at a time on a virtual clock. They can change places at every call."""

import contextlib
import functools
import heapq
import itertools

import greenlet

from watcher_preemptible.common.clock import Clock

START = 1_800_000_000
# A thread may always oversleep. That it does so saves most of the polls.
_SHORTEST_SLEEP = 2


class Thread(greenlet.greenlet):
    """``process`` is what dies with it, and ``action`` the row of the action that it runs."""

    process = None
    action = None


class FakeSignal:
    def __init__(self, loop):
        self.count, self._loop, self._alarms = 0, loop, []

    def notify(self):
        self.count += 1
        while self._alarms:
            self._loop.wake_early(self._alarms.pop(0))

    def wait(self, seen, seconds):
        if self.count == seen:
            self._loop.pause(max(seconds, 1), self._alarms.append)


class Loop(Clock):
    """``order`` is a cycle of numbers, each of which picks among the threads that are ready."""

    def __init__(self, order=(0,)):
        self.time = START
        #: Called with a call's name before it. It may raise, or return an error for afterwards.
        self.disturb = lambda name: None
        self.order = itertools.cycle(order)
        self._ready = []
        self._sleeping = []
        self._serial = itertools.count()
        self._threads = []
        self._hub = greenlet.getcurrent()
        self._is_atomic = False

    def now(self):
        return self.time

    monotonic = now

    def sleep(self, seconds):
        self.pause(max(seconds, _SHORTEST_SLEEP))

    def signal(self):
        return FakeSignal(self)

    def wake_early(self, alarm):
        if (thread := alarm[2]) is not None:
            alarm[2] = None
            self._ready.append(thread)

    def pause(self, seconds, keep_alarm=lambda alarm: None):
        if (thread := greenlet.getcurrent()) is self._hub:
            self.run(until=self.time + seconds)
        else:
            heapq.heappush(
                self._sleeping, alarm := [self.time + seconds, next(self._serial), thread]
            )
            keep_alarm(alarm)
            self._hub.switch()

    def spawn(self, work, process=None, after=0, action=None):
        thread = Thread(work, self._hub)
        thread.process, thread.action = process, action
        self._threads.append(thread)
        heapq.heappush(self._sleeping, [self.time + after, next(self._serial), thread])

    def crash(self, process):
        """End a process's threads where they stand. Nothing that they do afterwards is heard."""
        doomed = [each for each in self._threads if each.process == process]
        for thread in doomed:
            thread.process = "dead"
        if greenlet.getcurrent() in doomed:
            raise greenlet.GreenletExit

    def run(self, until=None):
        ready, sleeping = self._ready, self._sleeping
        began = self.time
        while ready or (sleeping and (until is None or sleeping[0][0] <= until)):
            if not ready:
                self.time = sleeping[0][0]
                assert self.time < began + 3000, "something never ends"
            while sleeping and sleeping[0][0] <= self.time:
                self.wake_early(heapq.heappop(sleeping))
            if not ready:
                continue
            thread = ready.pop(next(self.order) % len(ready) if len(ready) > 1 else 0)
            thread.throw() if thread.process == "dead" else thread.switch()
        self.time = until or self.time

    @contextlib.contextmanager
    def atomically(self):
        """Let nothing happen around the calls that are made meanwhile."""
        self._is_atomic = True
        try:
            yield
        finally:
            self._is_atomic = False

    def before_call(self, name):
        if self._is_atomic:
            return None
        thread = greenlet.getcurrent()
        if thread is not self._hub:
            if thread.process == "dead":
                raise greenlet.GreenletExit
            if self._ready or (self._sleeping and self._sleeping[0][0] <= self.time):
                self._ready.append(thread)
                self._hub.switch()
        return self.disturb(name)

    @contextlib.contextmanager
    def holding(self, locks, name):
        """``locks`` has the threads that wait for each lock that is held."""
        while name in locks:
            locks[name].append(greenlet.getcurrent())
            self._hub.switch()
        locks[name] = []
        try:
            yield
        finally:
            self._ready += locks.pop(name)


def current():
    return greenlet.getcurrent()


CALLS = []


def remote(name):
    """Mark a method of a fake as a call, around which anything can happen."""
    if name not in CALLS:
        CALLS.append(name)

    def decorate(method):
        @functools.wraps(method)
        def called(self, *args, **kwargs):
            error = self.loop.before_call(name)
            result = method(self, *args, **kwargs)
            if error:
                raise error
            return result

        return called

    return decorate
