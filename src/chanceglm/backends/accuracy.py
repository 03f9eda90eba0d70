"""A backend's own look at an answer, to decide whether another attempt is worth making. The verifier comes later."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.program import Array, Program
from chanceglm.program.optimality import objective_floor, optimality_gap

FEASIBILITY = 0.02  # of the tolerance, in each row's own unit: a little less than the verifier allows


def objective_size(program: Program, value: float) -> float:
    """What the objective's accuracy is relative to."""
    return max(abs(value), objective_floor(program)) if np.isfinite(value) else objective_floor(program)


def violation(program: Program, x: Array) -> float:
    """The largest failure of a row, relative to how far it moves with x, or for a cone to its constant bound."""
    size = max(np.abs(x).max(), 0.1)
    squares = [rows.row_squares() for rows in (*program.inequalities, *program.equalities)]
    units = [size * np.sqrt(square) for square in squares]
    for cone in program.cones:
        moving = cone.bound.row_squares()
        is_constant = (moving == 0) & (cone.bound.offset > 0)
        units.append(np.where(is_constant, cone.bound.offset, size * np.sqrt(moving + cone.spread.row_squares())))
    shares = (-slack / np.where(unit > 0, unit, size) for slack, unit in zip(program.slacks(x), units, strict=True))
    return float(np.max([0.0, *(share.max(initial=0.0) for share in shares)]))


def relative_gap(program: Program, result: Result, tol: float) -> float:
    """How far the multipliers leave the objective from proven; infinite without them."""
    if result.x is None or result.duals is None:
        return np.inf
    value = program.objective(result.x)
    size = objective_size(program, value)
    return optimality_gap(program, result.x, result.duals, value, tol * size) / size


def judged(program: Program, result: Result, tol: float) -> Result:
    """The result with the status that its point earns: a solver's tolerances are in other units than ours."""
    if result.x is None or not np.isfinite(result.x).all():
        return replace(result, x=None, duals=None, status="failed" if result.status == "optimal" else result.status)
    is_feasible = violation(program, result.x) <= FEASIBILITY * max(tol, 1e-9) and program.objective(result.x) < np.inf
    unchecked = result.duals is None and result.status == "optimal"
    wanted = tol if result.status == "optimal" else tol / 10  # more is asked when the solver itself has doubts
    if is_feasible and (unchecked or relative_gap(program, result, wanted) <= wanted):
        return replace(result, status="optimal")
    if result.status in ("time_limit", "unbounded"):
        return result
    return replace(result, status="feasible" if is_feasible else "failed")
