"""Reads the whole cloud for a report on what preemption could reclaim."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.terms import Initiator
from watcher_preemptible.policy.parameters import Parameters
from watcher_preemptible.readers.live import EVERYTHING, LiveReader


def read_reclaimable(
    reader: LiveReader, given: Mapping[str, Any] | None = None
) -> tuple[Cloud, Parameters]:
    """Return the cloud as a boot meets it, and the terms that ``given`` adds to the pools'.

    Before there is any pool, a boot would get nothing. The report then shows what a first pool
    with those terms would offer.
    """
    parameters = replace(Parameters.parse_terms(given or {}), initiator=Initiator.BOOT)
    cloud = reader.read(EVERYTHING, parameters)
    if not cloud.policies:
        parameters = replace(parameters, initiator=Initiator.ONE_SHOT)
    return cloud, parameters
