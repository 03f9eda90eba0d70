"""The one check of an answer, whichever backend gave it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from chanceglm.compiler import Compiled
from chanceglm.program import Array, Duals
from chanceglm.program.optimality import objective_floor, optimality_gap, point_size

FEASIBILITY = 0.03  # of the tolerance, in each row's own unit
FINEST = 1e-9  # a tighter tolerance asks for more digits of the objective; feasibility is never asked to beat rounding


@dataclass(frozen=True, eq=False)
class Verdict:
    """The objective and the slacks at x, from the declared data. `allowed` is the objective's tolerance."""

    x: Array
    values: dict[int, Array]
    objective: float
    slacks: Array
    units: Array
    is_feasible: bool
    allowed: float

    @property
    def violation(self) -> float:
        return max(0.0, -float(self.slacks.min()))

    @property
    def excess(self) -> float:
        """The largest violation in its row's own unit."""
        return -float((self.slacks / self.units).min())

    def gap(self, compiled: Compiled, duals: Duals | None) -> float:
        """How far the objective can be from the optimum, given these multipliers."""
        program = compiled.program
        if duals is None and (program.inequalities or program.equalities or program.cones):
            return np.inf
        if not program.needs.isdisjoint({"nonconvex", "black-box"}):
            return np.inf
        return optimality_gap(program, self.x, duals or Duals(), self.objective, self.allowed)


def verify(compiled: Compiled, x: Array | None, tol: float) -> Verdict | None:
    """None if x is not a finite point of the program."""
    if x is None:
        return None
    x = np.asarray(x, dtype=float)
    if x.shape != (compiled.program.size,) or not np.isfinite(x).all():
        return None
    values, tol = compiled.values(x), max(tol, FINEST)
    with np.errstate(all="ignore"):
        objective = compiled.objective(values)
        slacks = np.concatenate([[np.inf], *(entry.rewrite.slack(values) for entry in compiled.declared)])
    units = compiled.units(x)
    is_feasible = bool((slacks >= -FEASIBILITY * tol * units - compiled.rounding()).all() and np.isfinite(objective))
    allowed = tol * max(abs(objective), objective_floor(compiled.program))
    return Verdict(x, values, objective, slacks, units, is_feasible and _inside_domains(compiled, x, tol), allowed)


def _inside_domains(compiled: Compiled, x: Array, tol: float) -> bool:
    for loss in compiled.program.losses:
        low, high = loss.function.domain
        if np.isfinite(low) or np.isfinite(high):
            eta = loss.eta(x)
            if max(low - eta.min(), eta.max() - high) > FEASIBILITY * tol * np.abs(eta).max():
                return False
    return True


def with_exact_zeros(compiled: Compiled, verdict: Verdict, tol: float, budget: float) -> Verdict:
    """With the l1 variables that are all but zero set to zero, if that moves the objective within `budget`."""
    x = verdict.x
    faint = (compiled.program.l1 > 0) & (x != 0)
    for threshold in (1e-5, 1e-7, 1e-9) if faint.any() else ():
        if not (faint := faint & (np.abs(x) < threshold * point_size(x))).any():
            break
        cleaned = verify(compiled, np.where(faint, 0.0, x), tol)
        if cleaned is not None and cleaned.is_feasible and abs(cleaned.objective - verdict.objective) <= budget:
            return cleaned
    return verdict
