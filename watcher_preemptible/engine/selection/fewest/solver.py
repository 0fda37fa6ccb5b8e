"""An integer program in the form that the search needs, solved by HiGHS."""

import math
from collections.abc import Mapping
from typing import Any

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


class IntegerProgram:
    """Minimises the sum of the variables that have a level.

    Then it minimises that of each level, from the highest down, and then the sum of the weights.
    """

    def __init__(self) -> None:
        self._variables: list[tuple[int, float, float]] = []
        self._lowers: list[float] = []
        self._starts: list[int] = []
        self._columns: list[int] = []
        self._factors: list[float] = []

    def variable(self, most: int, level: int | None = None, weight: float = 0.0) -> int:
        self._variables.append((most, math.nan if level is None else level, weight))
        return len(self._variables) - 1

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

    def solve(self, budget: Budget) -> tuple[list[int], int]:
        """Return the variables' values, or none if it finds none, and a bound on the count."""
        size = len(self._variables)
        if not (size and budget.spend(ROOT_WORK * (size + _OVERHEAD))):
            return [], 0
        uppers, levels, weights = np.array(self._variables, dtype=float).T.copy()
        counted = np.isfinite(levels).astype(float)
        columns = np.arange(size, dtype=np.int32)
        highs = self._load(columns, uppers)
        per_node = NODE_WORK * (size + 10 * _OVERHEAD)
        # Half, so that the next method has some too.
        values = _minimise(highs, columns, counted, 1 + budget.left // 2 // per_node)
        budget.spend(per_node * max(0, highs.getInfo().mip_node_count - 1))
        if values is None:
            return [], 0
        bound = math.ceil(max(0, highs.getInfo().mip_dual_bound) - 1e-6)
        highs.addRow(0, counted @ values, size, columns, counted)
        for level in np.unique(levels[counted > 0])[:0:-1]:
            on_level = (levels == level).astype(float)
            if on_level @ values and budget.spend(ROOT_WORK * size + LEVEL_NODES * per_node):
                fewer = _minimise(highs, columns, on_level, LEVEL_NODES)
                if fewer is not None and on_level @ fewer < on_level @ values:
                    values = fewer
            highs.addRow(0, on_level @ values, size, columns, on_level)
        if size <= LEAN_MAX_VARIABLES and budget.spend(ROOT_WORK * size + LEAN_NODES * per_node):
            if bound > LEAN_EXACT_VICTIMS:
                highs.setOptionValue("mip_rel_gap", 1e-3)
            leaner = _minimise(highs, columns, weights, LEAN_NODES)
            if leaner is not None and weights @ leaner < weights @ values:
                values = leaner
        return values.astype(int).tolist(), bound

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
