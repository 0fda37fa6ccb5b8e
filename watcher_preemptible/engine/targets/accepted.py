"""A test of fit for a snapshot, which has no Nova to ask, and so lists what Nova accepted."""

from dataclasses import replace

from watcher_preemptible.model.cloud import Cloud
from watcher_preemptible.model.request import Footprint


class AcceptedSets:
    def __init__(self, cloud: Cloud, count: int) -> None:
        self._sets = [each.victims for each in cloud.accepted or () if each.count == count]
        self._host_of = {each.id: each.host for each in cloud.instances}

    def accepts(self, host: str, gone: frozenset[str], most: int) -> int:
        """Accept a host once the members of any set have all left it."""
        for victims in self._sets:
            members = {key for key, there in victims.items() if there == host}
            if members and all(self._host_of.get(key) != host for key in members - gone):
                return most
        return 0

    def with_others_protected(self, cloud: Cloud) -> Cloud:
        members = set[str]().union(*self._sets)
        why = "the snapshot lists it in no set of victims that Nova's filters accepted"
        instances = [
            each if each.id in members or each.protected else replace(each, protected=why)
            for each in cloud.instances
        ]
        return replace(cloud, instances=instances)

    def footprint(self, host: str, server_id: str) -> Footprint:
        return Footprint(details=server_id)
