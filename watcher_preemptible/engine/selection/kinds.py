"""Helps the searches that try whole sets of instances."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from watcher_preemptible.model.cloud import Instance


def by_host(instances: Iterable[Instance]) -> defaultdict[str, list[Instance]]:
    found = defaultdict(list)
    for each in instances:
        found[str(each.host)].append(each)
    return found


def sets_of(kinds: Sequence[list[Instance]], size: int) -> Iterator[list[Instance]]:
    """Yield the sets of that size, where those of one kind are alike, and its first ones go."""
    if not size:
        yield []
    elif size <= sum(map(len, kinds)):
        for count in range(min(size, len(kinds[0])), -1, -1):
            yield from (kinds[0][:count] + rest for rest in sets_of(kinds[1:], size - count))
