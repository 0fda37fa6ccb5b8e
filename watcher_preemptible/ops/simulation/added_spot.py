"""Makes up spot demand, for a history that has none."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from watcher_preemptible.common.durations import to_percentage
from watcher_preemptible.common.errors import InvalidParameters
from watcher_preemptible.common.text import counted, plain
from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.flavor import FLAG, Flavor
from watcher_preemptible.ops.simulation.datacenter import Datacenter
from watcher_preemptible.ops.simulation.workload import Job, Warn, period_of
from watcher_preemptible.policy.parameters import find_flavor

_DEFAULT_AMOUNT = "25%"
_MOST_SERVERS = 1_000_000


@dataclass(frozen=True)
class SpotDemand:
    flavor: Flavor
    at_a_time: float
    """How many servers would run on average, if none were refused or preempted."""

    @classmethod
    def parse(cls, text: str, cloud: Cloud) -> "SpotDemand":
        """Read ``NAME``, ``NAME=40`` or ``NAME=25%``: a share of those that the hosts can hold."""
        name, _equals, amount = text.rpartition("=")
        if not name or text in cloud.flavors:
            name, amount = text, _DEFAULT_AMOUNT
        flavor = find_flavor(cloud.flavors, name.strip(), "--add-spot")
        flavor = replace(flavor, extra_specs={**flavor.extra_specs, FLAG: "true"})
        number = to_percentage(amount)
        if number is None or not 0 < number <= _MOST_SERVERS:
            raise InvalidParameters(
                f"--add-spot {plain(text, 80)}: after the flavor, give how many servers are wanted "
                f"at a time, from 1 to {_MOST_SERVERS}, or a share of the hosts, such as 25%"
            )
        if not (most := Datacenter(cloud).room_for(flavor, _MOST_SERVERS)):
            raise InvalidParameters(f"--add-spot: not even an empty host holds {plain(name, 80)}")
        return cls(flavor, most * number / 100 if "%" in amount else number)

    def jobs(self, period: float, mean_duration: float, chance: random.Random) -> Iterator[Job]:
        """Yield Poisson arrivals with exponential lives, which end with the period at the latest.

        The first ones are there at the start, so that a short history gets its full share too.
        """

        def job(arrival: float) -> Job:
            duration = min(chance.expovariate(1 / mean_duration), period - arrival)
            return Job(arrival, duration, self.flavor)

        yield from (job(0) for _ in range(round(self.at_a_time)))
        now = 0.0
        while (now := now + chance.expovariate(self.at_a_time / mean_duration)) < period:
            yield job(now)


def with_added_spot(
    history: Sequence[Job], demands: Sequence[SpotDemand], mean_duration: float, tell: Warn
) -> list[Job]:
    """Return the history with the demands' servers. The same input gives the same servers."""
    period, jobs = period_of(history), list(history)
    if sum(each.at_a_time for each in demands) * (1 + period / mean_duration) > _MOST_SERVERS:
        raise InvalidParameters(
            f"--add-spot would add more than {_MOST_SERVERS} servers; "
            "ask for fewer, or give a longer --spot-duration"
        )
    for number, demand in enumerate(demands):
        added = list(demand.jobs(period, mean_duration, random.Random(number)))
        tell(
            f"Added {counted(len(added), 'spot server')} of {demand.flavor.name}, "
            f"about {round(demand.at_a_time, 1):g} at a time."
        )
        jobs += added
    return sorted(jobs, key=lambda job: job.arrival)
