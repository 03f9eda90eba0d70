"""Linear programs through `scipy.optimize.linprog`, which calls HiGHS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from chanceglm.backends.base import Backend, Result, Status
from chanceglm.backends.batches import split_by_batch
from chanceglm.backends.deadline import Deadline
from chanceglm.program import AffineMap, Array, Duals, Program

METHODS = {
    "highs": "highs",
    "simplex": "highs-ds",
    "highs-ds": "highs-ds",
    "interior-point": "highs-ipm",
    "ipm": "highs-ipm",
    "highs-ipm": "highs-ipm",
}
NAMES = {"highs": "linprog", "highs-ds": "linprog:simplex", "highs-ipm": "linprog:interior-point"}
STATUSES: dict[int, Status] = {0: "optimal", 1: "time_limit", 2: "infeasible", 3: "unbounded"}
UNDECIDED = 4


class LinprogBackend(Backend):
    """`method` is "simplex" or "interior-point"; by default HiGHS chooses."""

    supports = frozenset()

    def __init__(self, method: str = "highs") -> None:
        if method not in METHODS:
            raise ValueError(f"linprog's method must be one of {', '.join(METHODS)}, not {method!r}")
        self.method = METHODS[method]
        self.name = NAMES[self.method]

    def solve(self, program: Program, *, tol: float, time_limit: float | None, start: Array | None) -> Result:
        deadline, linear = Deadline(time_limit), program.without_l1()
        unit = np.abs(linear.linear).max(initial=0.0) or 1.0  # HiGHS's tolerances are absolute
        aim = float(np.clip(tol / 1000, 1e-10, 1e-7))  # it takes nothing below 1e-10
        arguments = (*_at_most(linear.inequalities), *_at_most(linear.equalities))
        for presolve in (True, False):  # presolve may stop at "infeasible or unbounded"
            options = {"primal_feasibility_tolerance": aim, "dual_feasibility_tolerance": aim}
            options |= {"presolve": presolve, "time_limit": deadline.remaining}
            found = linprog(linear.linear / unit, *arguments, bounds=(None, None), method=self.method, options=options)
            if found.status != UNDECIDED:
                break
        x = None if found.x is None else found.x[: program.size]
        duals = None
        if found.success:
            duals = Duals(
                split_by_batch(-unit * found.ineqlin.marginals, program.inequalities),
                split_by_batch(-unit * found.eqlin.marginals, program.equalities),
            )
        return Result(STATUSES.get(found.status, "failed"), x, duals, found.nit, found.message, self.method)


def _at_most(batches: Sequence[AffineMap]) -> tuple[Any, Any]:
    """A and b such that the rows are b - A x."""
    if not batches:
        return None, None
    return -sp.vstack([rows.to_sparse() for rows in batches]), np.concatenate([rows.offset for rows in batches])
