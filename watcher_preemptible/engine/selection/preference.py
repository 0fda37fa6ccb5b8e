"""The ``preference`` selection: take candidates in order, then spare the needless."""

from collections.abc import Iterator, Sequence
from operator import add, attrgetter, sub

import numpy as np

from watcher_preemptible.engine.selection.gain_bounds import GainBounds
from watcher_preemptible.engine.targets.combined import Targets
from watcher_preemptible.engine.targets.request_fit import RequestFit
from watcher_preemptible.model.cloud import UNCONFIRMED, Instance

_STRIDE = 256
# Up to this many candidates, trying each is quicker than setting up arrays.
FEW = 32
# When a pool is short, the candidates are taken in at most this many steps.
_MOST_STEPS = 32


def by_preference(
    candidates: list[Instance], targets: Targets
) -> tuple[list[Instance], Targets, RequestFit | None]:
    """Return the victims, the targets within reach, and the fit of a request that they serve.

    Within reach is as much of each short class as all candidates free, and a whole request or none.
    """
    headroom, fit = targets
    end, missing = 0, headroom.missing
    while end < len(candidates) and max(missing, default=0) > 0:
        missing = tuple(map(sub, missing, headroom.total(candidates[end : end + _STRIDE])))
        end += _STRIDE
    shortfall = [max(0, amount) for amount in missing]
    ranks, trial = _enough_for_request(candidates, fit) if fit and not fit.met else (set(), None)
    reach = Targets(headroom.asking(map(sub, headroom.missing, shortfall)), trial and fit)
    if reach.headroom.met:
        taken = [candidates[rank] for rank in sorted(ranks)]
        return needed_among(taken, Targets(reach.headroom.after(taken), trial)), reach, trial
    taken = candidates[: max(end, max(ranks, default=0) + 1)]
    if trial:
        trial.take(each for rank, each in enumerate(taken) if rank not in ranks)
    left = headroom.asking(map(sub, missing, shortfall)).after(taken[end:])
    return needed_among(taken, Targets(left, trial)), reach, trial


def needed_among(taken: Sequence[Instance], left: Targets) -> list[Instance]:
    """Spare, last first, each one without which the targets still hold, and return the rest.

    ``left`` is a copy of the targets with all of them gone, and the spared come back in its fit.
    """
    (headroom, fit), missing = left, left.headroom.missing
    victims, kind_of = [], headroom.kind
    # Sparing only uses slack up, so a kind that the percentages need once is always needed.
    needed_kinds = set()
    for instance in reversed(taken):
        if (kind := kind_of(instance)) in needed_kinds:
            victims.append(instance)
        elif max(more := tuple(map(add, missing, headroom.vector(instance))), default=0) > 0:
            needed_kinds.add(kind)
            victims.append(instance)
        elif fit and fit.needs(instance):
            victims.append(instance)
        else:
            missing = more
            if fit:
                fit.spare((instance,))
    return victims[::-1]


def _enough_for_request(
    candidates: Sequence[Instance], fit: RequestFit
) -> tuple[set[int], RequestFit | None]:
    """Take candidates until the request fits. Return their ranks and that fit, if it ever does."""
    # A look at the first few is much cheaper than one at all, and mostly enough.
    first = [candidates[: len(candidates) // 4]] if len(candidates) > FEW else []
    for some in (*first, candidates):
        trial, taken = fit.after(()), set()
        for ranks in _steps(some, fit):
            trial.take([candidates[rank] for rank in ranks])
            taken.update(ranks)
            if trial.met:
                return taken, trial
    return set(), None


def _steps(candidates: Sequence[Instance], fit: RequestFit) -> Iterator[list[int]]:
    """Yield whom to take at each place in the order where room may be gained.

    Most candidates free nothing that a server could use yet. They are put off until their host
    is close to gaining room, and on most hosts that never happens.
    """
    frees_elsewhere = fit.short_of_pools or UNCONFIRMED in map(attrgetter("status"), candidates)
    if len(candidates) <= FEW or frees_elsewhere:
        # Any of them may free a pool, or the old host of its resize. Those that are taken too many
        # are the first to be spared.
        ranks, step = range(len(candidates)), 1 + len(candidates) // _MOST_STEPS
        yield from (list(ranks[start : start + step]) for start in ranks[::step])
        return
    bounds = GainBounds(fit, candidates)
    rows = np.flatnonzero(bounds.gains_in_order() > 0)
    next_row = bounds.start.tolist()
    for row in rows[np.argsort(bounds.rank[rows])].tolist():
        host = bounds.host[row]
        yield bounds.rank[next_row[host] : row + 1].tolist()
        next_row[host] = row + 1
