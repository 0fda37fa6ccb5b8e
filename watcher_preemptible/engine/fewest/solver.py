"""An integer program in the form that the search needs, solved by HiGHS."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import highspy
import numpy as np

from watcher_preemptible.engine.stock import Amount

# The solver's work is about nodes times variables, and both are limited.
MAX_VARIABLES = 12_000
WORK = 2_000_000
MAX_NODES = 20_000
# Choosing among equally small sets gets little of it.
LEAN_MAX_VARIABLES = 400
LEAN_NODES = 20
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


@dataclass(frozen=True)
class Solution:
    values: list[int] | None
    bound: int


class IntegerProgram:
    """Minimises the sum of the counted variables, then the sum of the weights."""

    def __init__(self) -> None:
        self._variables: list[tuple[int, bool, float]] = []
        self._lowers: list[float] = []
        self._starts: list[int] = []
        self._columns: list[int] = []
        self._factors: list[float] = []

    def variable(self, most: int, counted: bool = False, weight: float = 0.0) -> int:
        self._variables.append((most, counted, weight))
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

    def solve(self) -> Solution:
        size = len(self._variables)
        if not 0 < size <= MAX_VARIABLES:
            return Solution(None, 0)
        uppers, counted, weights = np.array(self._variables, dtype=float).T.copy()
        columns = np.arange(size, dtype=np.int32)
        highs = self._load(columns, uppers)
        values = _minimise(highs, columns, counted, min(MAX_NODES, WORK // size))
        if values is None:
            return Solution(None, 0)
        bound = math.ceil(max(0, highs.getInfo().mip_dual_bound) - 1e-6)
        if size <= LEAN_MAX_VARIABLES:
            highs.addRow(0, counted @ values, size, columns, counted)
            if bound > LEAN_EXACT_VICTIMS:
                highs.setOptionValue("mip_rel_gap", 1e-3)
            leaner = _minimise(highs, columns, weights, LEAN_NODES)
            if leaner is not None and weights @ leaner < weights @ values:
                values = leaner
        return Solution(values.astype(int).tolist(), bound)

    def _load(self, columns: np.ndarray, uppers: np.ndarray) -> highspy.Highs:
        highs = highspy.Highs()
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        size, rows = len(columns), len(self._lowers)
        highs.addVars(size, np.zeros(size), uppers)
        highs.changeColsIntegrality(size, columns, np.ones(size, dtype=np.uint8))
        highs.addRows(
            rows,
            np.array(self._lowers, dtype=float),
            np.full(rows, highspy.kHighsInf),
            len(self._columns),
            np.array(self._starts, dtype=np.int32),
            np.array(self._columns, dtype=np.int32),
            np.array(self._factors, dtype=float),
        )
        return highs


def _minimise(
    highs: highspy.Highs, columns: np.ndarray, costs: np.ndarray, nodes: int
) -> np.ndarray | None:
    highs.changeColsCost(len(columns), columns, costs)
    highs.setOptionValue("mip_max_nodes", nodes)
    highs.run()
    if highs.getInfo().primal_solution_status != highspy.kSolutionStatusFeasible:
        return None
    return np.rint(highs.getSolution().col_value)
