"""A backend's own look at an answer, to decide whether another attempt is worth making. The verifier comes later."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.program import Array, Program
from chanceglm.program.optimality import FEW_VARIABLES, objective_size, optimality_gap, point_size

FEASIBILITY = 0.005  # of the tolerance: less than the verifier allows, since one constraint may add up several rows
#: A conic solver's multipliers are good only to about the root of its gap, so they overstate it by up to this factor.
ROUGH_MULTIPLIERS = 300.0


def violation(program: Program, x: Array) -> float:
    """The largest failure of a row, relative to how far it moves with x, or to a cone's constant bound."""
    size = point_size(x)
    squares = [rows.row_squares() for rows in (*program.inequalities, *program.equalities)]
    units = [size * np.sqrt(square) for square in squares]
    for cone in program.cones:
        if cone.bound.is_constant:
            units.append(4 * cone.bound.offset)  # a constraint on its own, which needs less margin than a sum
        else:
            units.append(size * np.sqrt(cone.bound.row_squares() + cone.spread.row_squares()))
    shares = (-slack / np.where(unit > 0, unit, size) for slack, unit in zip(program.slacks(x), units, strict=True))
    return float(np.max([0.0, *(share.max(initial=0.0) for share in shares)]))


def relative_gap(program: Program, result: Result, tol: float) -> float:
    """How far the multipliers leave the objective from proven; infinite without them."""
    if result.x is None or result.duals is None:
        return np.inf
    value = program.objective(result.x)
    curved_tol = tol if program.size <= FEW_VARIABLES else 0.0
    return optimality_gap(program, result.x, result.duals, value, curved_tol) / objective_size(program, value)


def judged(program: Program, result: Result, tol: float) -> Result:
    """The result with the status that its point earns: a solver's tolerances are in other units than ours."""
    x, is_claimed = result.x, result.status == "optimal"
    if x is None or not np.isfinite(x).all():
        return replace(result, x=None, duals=None, status="failed" if is_claimed else result.status)
    is_feasible = violation(program, x) <= FEASIBILITY * max(tol, 1e-9) and program.objective(x) < np.inf
    wanted = ROUGH_MULTIPLIERS * tol if is_claimed else tol / 10  # more is asked when the solver itself has doubts
    if is_feasible and relative_gap(program, result, tol / 10) <= wanted:
        return replace(result, status="optimal")
    if result.status in ("time_limit", "unbounded"):
        return result
    return replace(result, status="feasible" if is_feasible else "failed")
