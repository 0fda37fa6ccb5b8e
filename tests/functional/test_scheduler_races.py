"""Many requests at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.functional import base, scheduling

TIME_LIMIT = 900


class RaceTest(scheduling.SchedulingTestCase):
    # On two busy cores, twenty boots can take longer than the default time limit.
    options = {"nova": {"api": {"max_limit": 1000}, "preemptible": {"time_limit": TIME_LIMIT}}}

    def boot_at_once(self, count, flavor):
        with ThreadPoolExecutor(count) as pool:
            boots = [pool.submit(self.cloud.boot, flavor, wait=False) for _ in range(count)]
        for server in [boot.result() for boot in boots]:
            self.wait_for(
                lambda s=server: self.cloud.status(s) != "BUILD", "a boot", timeout=TIME_LIMIT
            )
            self.cloud.wait_for_status(server, "ACTIVE")

    @base.only_with_all  # A soak of one scheduler. The next test asserts all the same of two.
    def test_twenty_boots_race_a_stream_of_spot_boots(self):
        self.race()

    @base.needs_full
    def test_two_scheduler_processes_share_the_race(self):
        self.race()

        logs = (self.sandbox.process(name).log for name in ("nova-scheduler", "nova-scheduler-2"))
        for log in logs:
            self.assertIn("makes room on", self._logged_in(log))

    def race(self):
        spot = self.fill("compute-1", "compute-2", "compute-3", flavor="spot.medium", count=4)
        over = threading.Event()

        def stream():
            servers = []
            while not over.is_set():
                servers.append(self.cloud.boot("spot.small", user="bob", wait=False))
                self.wait_for(lambda: self.cloud.status(servers[-1]) != "BUILD", "a spot boot")
            return servers

        with ThreadPoolExecutor(1) as pool:
            rivals = pool.submit(stream)
            try:
                self.boot_at_once(20, "ondemand.small")
            finally:
                over.set()

        self.wait_for_plans_to_end()
        # One after another, every second boot would find room that the one before it had left.
        self.assertEqual(10, len(self.gone(spot)))
        self.assertGreater(len(rivals.result()), 1)
