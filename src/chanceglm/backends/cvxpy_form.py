"""From a Program to a cvxpy problem, and from its solution back."""

from __future__ import annotations

from itertools import islice
from typing import Any

import cvxpy as cp
import numpy as np

from chanceglm.program import Duals, Loss, Program
from chanceglm.program.conic import conic_problem


def to_cvxpy(program: Program, x: Any = None) -> cp.Problem:
    """The program as a cvxpy problem in the vector expression `x`, by default a new variable.

    Raises UnsupportedError if the program is not convex or a family has no exact form.
    """
    return conic_problem(program, cp.Variable(program.size, name="x") if x is None else x)


def has_exact_form(loss: Loss) -> bool:
    shape = (loss.rows,) if len(loss.predictors) == 1 else (loss.rows, len(loss.predictors))
    return loss.is_quadratic or loss.function.cvxpy_form(cp, loss.y, cp.Variable(shape)) is not None


def read_duals(program: Program, solved: cp.Problem, unit: float) -> Duals | None:
    """The multipliers of a solved `conic_problem`, if it has them. cvxpy signs those of equalities the other way."""
    if any(part.value is None for rows in solved.constraints for part in rows.dual_variables):
        return None
    constraints = iter(solved.constraints)
    inequalities, equalities, cones = (
        list(islice(constraints, len(batches))) for batches in (program.inequalities, program.equalities, program.cones)
    )
    return Duals(
        tuple(unit * np.ravel(rows.dual_value) for rows in inequalities),
        tuple(-unit * np.ravel(rows.dual_value) for rows in equalities),
        tuple(unit * np.ravel(cone.dual_value[0]) for cone in cones),
        tuple(unit * np.reshape(cone.dual_value[1], cone.args[1].shape) for cone in cones),
    )
