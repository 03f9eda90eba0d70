"""A Program as a vectorised cvxpy problem: one expression for each batch, and no loop over rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from chanceglm.errors import UnsupportedError
from chanceglm.program import AffineMap, Array, ConeBatch, DiagonalSpread, Duals, Loss, Program


@dataclass(frozen=True, eq=False)
class CvxpyForm:
    """The cvxpy problem, whose objective is the program's divided by `unit`, and its constraints batch by batch."""

    problem: cp.Problem
    x: Any
    unit: float
    inequalities: list[Any]
    equalities: list[Any]
    cones: list[Any]

    def duals(self) -> Duals | None:
        """The multipliers after a solve, if the solver gave them. cvxpy signs those of equalities the other way."""
        if any(part.value is None for rows in self.problem.constraints for part in rows.dual_variables):
            return None
        return Duals(
            tuple(self.unit * np.ravel(rows.dual_value) for rows in self.inequalities),
            tuple(-self.unit * np.ravel(rows.dual_value) for rows in self.equalities),
            tuple(self.unit * np.ravel(cone.dual_value[0]) for cone in self.cones),
            tuple(self.unit * np.reshape(cone.dual_value[1], cone.args[1].shape) for cone in self.cones),
        )


def to_cvxpy(program: Program, x: Any = None) -> cp.Problem:
    """The program as a cvxpy problem in the vector expression `x`, by default a new variable."""
    return cvxpy_form(program, x).problem


def cvxpy_form(program: Program, x: Any = None, unit: float = 1.0) -> CvxpyForm:
    """Raises UnsupportedError if the program is not convex or a family has no exact form."""
    if program.nonconvex:
        raise UnsupportedError(f"cvxpy does not take non-convex constraints. {program.nonconvex[0].reason}")
    x = cp.Variable(program.size, name="x") if x is None else x
    objective = sum((_loss(loss, x, unit) for loss in program.losses), _penalty(program, x, unit))
    inequalities = [_affine(rows, x) >= 0 for rows in program.inequalities]
    equalities = [_affine(rows, x) == 0 for rows in program.equalities]
    definitions: list[Any] = []
    cones = [_cones(batch, x, definitions) for batch in program.cones]
    problem = cp.Problem(cp.Minimize(objective), [*inequalities, *equalities, *cones, *definitions])
    return CvxpyForm(problem, x, unit, inequalities, equalities, cones)


def has_exact_form(loss: Loss) -> bool:
    shape = (loss.rows,) if len(loss.predictors) == 1 else (loss.rows, len(loss.predictors))
    return loss.is_quadratic or loss.function.cvxpy_form(cp, loss.y, cp.Variable(shape)) is not None


def _entries(x: Any, columns: Array) -> Any:
    """x[columns] for sorted columns; a slice is cheaper to canonicalise than a list."""
    if len(columns) == x.size:
        return x
    first, last = int(columns[0]), int(columns[-1])
    return x[first : last + 1] if last - first + 1 == len(columns) else x[columns]


def _affine(rows: AffineMap, x: Any) -> Any:
    product = rows.dense @ x if rows.is_full else rows.to_sparse() @ x
    return product + rows.offset if rows.offset.any() else product


def _penalty(program: Program, x: Any, unit: float) -> Any:
    total = (program.linear / unit) @ x + program.constant / unit
    if len(columns := np.flatnonzero(program.ridge)):
        total += cp.sum_squares(cp.multiply(np.sqrt(program.ridge[columns] / (2 * unit)), _entries(x, columns)))
    if len(columns := np.flatnonzero(program.l1)):
        total += (program.l1[columns] / unit) @ cp.abs(_entries(x, columns))
    return total


def _loss(loss: Loss, x: Any, unit: float) -> Any:
    if loss.is_quadratic:  # one cone for the whole sum, not one for each row
        residuals = loss.predictors[0].with_offset(loss.predictors[0].offset - loss.y)
        return cp.sum_squares(_affine(residuals.scaled(np.sqrt(loss.weights / (2 * unit))), x))
    eta = _affine(AffineMap.stack(loss.predictors), x)
    if len(loss.predictors) > 1:
        eta = cp.reshape(eta, (loss.rows, len(loss.predictors)), order="F")
    values = loss.function.cvxpy_form(cp, loss.y, eta)
    if values is None:
        raise UnsupportedError(
            f"The {loss.function.name} loss has no exact cvxpy form. Give the family a cvxpy_form(cp, y, eta), or "
            "call solve(), where cvxpy's solvers take sequential quadratic steps."
        )
    return (loss.weights / unit) @ values


def _cones(batch: ConeBatch, x: Any, definitions: list[Any]) -> Any:
    spread = batch.spread
    if isinstance(spread, DiagonalSpread) and spread.inner.column_counts().sum() > 2 * spread.width < spread.rows:
        # Name the shared vector once, so that each entry of each cone holds one variable.
        shared = cp.Variable(spread.width)
        definitions.append(shared == _affine(spread.inner, x))
        identity = AffineMap.picking(spread.width, np.arange(spread.width))
        vectors = _affine(DiagonalSpread(spread.scales, identity).to_map(), shared)
    else:
        vectors = _affine(spread.to_map(), x)
    return cp.SOC(_affine(batch.bound, x), cp.reshape(vectors, (spread.rows, spread.width), order="C"), axis=1)
