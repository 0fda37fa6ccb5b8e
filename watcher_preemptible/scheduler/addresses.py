"""Whether a request's ports would get addresses, and on which hosts."""

from collections.abc import Collection, Mapping

from watcher_preemptible.clients import Clients

# Neutron keeps an aggregate of this name for each segment of a routed network.
_SEGMENT_AGGREGATE = "Neutron segment id {}"


class Addresses:
    """Of one request. Its methods raise ``CloudUnreadable``."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._hosts: set[str] | None = None

    def exhausted_network(self, needed: Mapping[str, int]) -> str | None:
        """Return a network that cannot give that many addresses on any one host, if any."""
        common: set[str] | None = None
        for network, count in needed.items():
            left = self._clients.neutron.addresses_left(network, count)
            if (hosts := self._hosts_with_enough(left, count)) is not None:
                common = hosts if common is None else common & hosts
                if not common:
                    return network
        self._hosts = common
        return None

    def hosts(self) -> Collection[str] | None:
        """Return the hosts on which the last check found them all, or ``None`` for any."""
        return self._hosts

    def _hosts_with_enough(self, left: Mapping[str | None, float], count: int) -> set[str] | None:
        """On a routed network, a port can only have an address of its host's segment."""
        enough = [segment for segment, free in left.items() if free >= count]
        if None in left or not enough:
            return None if enough else set()
        hosts_of = {each["name"]: each["hosts"] for each in self._clients.nova.aggregates()}
        if hosts_of.keys().isdisjoint(map(_SEGMENT_AGGREGATE.format, left)):
            # Nobody says which host is on which, so every segment must have enough.
            return None if len(enough) == len(left) else set()
        return {
            host for each in enough for host in hosts_of.get(_SEGMENT_AGGREGATE.format(each), ())
        }
