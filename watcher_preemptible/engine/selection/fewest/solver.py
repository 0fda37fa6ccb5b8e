"""An integer program in the form that the search needs, solved by HiGHS."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from watcher_preemptible.engine.selection.budget import Budget
from watcher_preemptible.engine.targets.usage import Amount

# The most work that a variable was seen to cause: before any branching, and then in each node.
ROOT_WORK = 900
NODE_WORK = 2
# Even the smallest program costs as much as this many variables.
_OVERHEAD = 10
# Choosing among equally small sets gets little of it.
LEAN_MAX_VARIABLES = 400
LEAN_NODES = 20
LEVEL_NODES = 100
# Beyond this many victims, a set within a thousandth of the lightest will do.
LEAN_EXACT_VICTIMS = 100

_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 1e-9,
    # The default lets a millionth of a large instance pass for a megabyte.
    "mip_feasibility_tolerance": 1e-9,
    # Takes longer to start than most of these programs take to solve. Old releases ignore it.
    "mip_heuristic_run_feasibility_jump": False,
}


class Solution(NamedTuple):
    values: list[int]
    """Of the variables. There are none if no solution was found."""
    bound: int = 0
    """No solution with as few second members has fewer victims."""
    is_optimal: bool = False
    """Whether it is proven to have the fewest second members, and then the fewest victims."""


class IntegerProgram:
    """Minimises these in turn, each among the best solutions of those before it.

    1. The second members of groups that are kept apart.
    2. The victims.
    3. The victims of each level, from the highest down.
    4. The sum of the weights, as far as ``lean_nodes`` of the solver's search allow.
    """

    def __init__(self, lean_nodes: int = LEAN_NODES) -> None:
        self._lean_nodes = lean_nodes
        self._uppers: list[int] = []
        self._levels: list[Sequence[int]] = []
        self._weights: list[float] = []
        self._second_members: dict[int, int] = {}
        self._lowers: list[float] = []
        self._starts: list[int] = []
        self._columns: list[int] = []
        self._factors: list[float] = []

    def variable(self, most: int, levels: Sequence[int] = (), weight: float = 0.0) -> int:
        """Add a variable. ``levels`` has that of each victim that one step of it stands for."""
        self._uppers.append(most)
        self._levels.append(levels)
        self._weights.append(weight)
        return len(self._uppers) - 1

    def second_member(self, counts_as: int) -> int:
        """Add a variable that says whether a group loses one more member."""
        self._second_members[variable := self.variable(1)] = counts_as
        return variable

    def require(self, terms: Mapping[int, Amount], least: Amount) -> None:
        """Demand that the sum of variables times factors is at least ``least``."""
        terms = {column: factor for column, factor in terms.items() if factor}
        # The smallest whole factors keep the solver's floats exact, and tighten the bound.
        scale = math.lcm(*(factor.denominator for factor in terms.values()))
        factors = [int(factor * scale) for factor in terms.values()]
        divisor = math.gcd(*factors) or 1
        self._starts.append(len(self._columns))
        self._columns += terms
        self._factors += [factor // divisor for factor in factors]
        self._lowers.append(-(-least * scale // divisor))

    def solve(self, budget: Budget) -> Solution:
        size = len(self._uppers)
        rounds = 2 if self._second_members else 1
        if not (size and budget.spend(rounds * ROOT_WORK * (size + _OVERHEAD))):
            return Solution([])
        columns = np.arange(size, dtype=np.int32)
        highs = self._load(columns, np.array(self._uppers, dtype=float))
        per_node = NODE_WORK * (size + 10 * _OVERHEAD)

        counts = [np.array(list(map(len, self._levels)), dtype=float)]
        if self._second_members:
            counts.insert(
                0, np.array([self._second_members.get(n, 0.0) for n in range(size)], float)
            )
        is_optimal = True
        for counted in counts:
            # Half, so that the next method has some too.
            values = _minimise(highs, columns, counted, 1 + budget.left // 2 // per_node)
            budget.spend(per_node * max(0, highs.getInfo().mip_node_count - 1))
            if values is None:
                return Solution([])
            bound = math.ceil(max(0, highs.getInfo().mip_dual_bound) - 1e-6)
            is_optimal &= bool(counted @ values <= bound)
            highs.addRow(0, counted @ values, size, columns, counted)
        assert values is not None

        for level in sorted(set().union(*self._levels), reverse=True)[:-1]:
            on_level = np.array([each.count(level) for each in self._levels], dtype=float)
            if on_level @ values and budget.spend(ROOT_WORK * size + LEVEL_NODES * per_node):
                fewer = _minimise(highs, columns, on_level, LEVEL_NODES)
                if fewer is not None and on_level @ fewer < on_level @ values:
                    values = fewer
            highs.addRow(0, on_level @ values, size, columns, on_level)

        weights, nodes = np.array(self._weights, dtype=float), self._lean_nodes
        if size <= LEAN_MAX_VARIABLES and budget.spend(ROOT_WORK * size + nodes * per_node):
            if bound > LEAN_EXACT_VICTIMS:
                highs.setOptionValue("mip_rel_gap", 1e-3)
            leaner = _minimise(highs, columns, weights, nodes)
            if leaner is not None and weights @ leaner < weights @ values:
                values = leaner
        return Solution(values.astype(int).tolist(), bound, is_optimal)

    def _load(self, columns: np.ndarray, uppers: np.ndarray) -> Any:
        import highspy  # Late, since most processes that import the engine never solve a program.

        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        size, rows = len(columns), len(self._lowers)
        highs.addVars(size, np.zeros(size), uppers)
        highs.changeColsIntegrality(size, columns, np.ones(size, dtype=np.uint8))
        highs.addRows(
            rows,
            np.array(self._lowers, dtype=float),
            np.full(rows, np.inf),
            len(self._columns),
            np.array(self._starts, dtype=np.int32),
            np.array(self._columns, dtype=np.int32),
            np.array(self._factors, dtype=float),
        )
        return highs


def may_solve(hosts: int, budget: Budget) -> bool:
    """Say so before it is built, which takes long too. Each host adds at least two variables."""
    return 2 * hosts * ROOT_WORK <= budget.left


def _minimise(highs: Any, columns: np.ndarray, costs: np.ndarray, nodes: int) -> np.ndarray | None:
    from highspy import kSolutionStatusFeasible

    highs.changeColsCost(len(columns), columns, costs)
    highs.setOptionValue("mip_max_nodes", nodes)
    highs.run()
    if highs.getInfo().primal_solution_status != kSolutionStatusFeasible:
        return None
    return np.asarray(np.rint(highs.getSolution().col_value))
