"""Gordan's alternative on a small dense matrix A: some v has A v > 0, or some weights z >= 0 have A'z = 0.

In the second case the rows with weight are tied: 0 = z'A v is a sum of terms that cannot be negative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.linalg as la

from chanceglm.linalg.nnls import nonnegative_least_squares
from chanceglm.program import Array
from chanceglm.program.deadline import Deadline, factorisation_cost

#: From a matrix and a starting direction, a direction and weights. Either may be useless; both get checked.
Proposer: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]

LEAST_WEIGHT = 1e-3  # relative to the largest; a row with less waits for a later step


def separates(matrix: Array, v: Array, tolerance: float) -> bool:
    return bool((matrix @ v).min() > tolerance * np.sqrt(v @ v))


def cancels(matrix: Array, weights: Array, tolerance: float) -> bool:
    return bool(weights.any() and np.linalg.norm(weights @ matrix) <= tolerance * np.linalg.norm(weights))


def cone_weights(matrix: Array, target: Array) -> Array:
    """The z >= 0 that brings A'z nearest to the target."""
    return nonnegative_least_squares(matrix.T, target)[0]


def nearest_point(matrix: Array) -> tuple[Array, Array]:
    """The direction of widest margin, and the weights of the point of the rows' convex hull nearest the origin."""
    target = np.zeros(matrix.shape[1] + 1)
    target[-1] = 1.0
    weights = cone_weights(np.column_stack([matrix, np.ones(len(matrix))]), target)
    # That point is the direction too, but as a sum that cancels. Solving A v = 1 on its rows keeps the digits.
    support = matrix[weights > 0]
    v = la.lstsq(support, np.ones(len(support)), cond=1e-15, lapack_driver="gelsy", check_finite=False)[0]
    return v, weights


def logistic_steps(matrix: Array, v: Array, deadline: Deadline) -> tuple[Array, Array]:
    """Newton's method on sum log(1 + exp(-a'v)), whose slopes at a minimum are weights that tie many rows at once.

    Rows that run away are set aside, so that the others reach their minimum quickly.
    """
    margins, kept, part = matrix @ v, np.arange(len(matrix)), matrix
    weights = np.zeros(len(matrix))
    for _ in range(40):
        if margins.min() > 0.5:
            break
        near = margins[kept] < 12.0
        if np.count_nonzero(near) < len(kept) and margins.min() < 0 and near.any():
            kept, part = kept[near], part[near]
        deadline.require(factorisation_cost(*part.shape))
        own = margins[kept]
        slopes = np.exp(-np.logaddexp(0.0, own))
        curvatures = slopes * (1.0 - slopes)
        scaled = part * np.sqrt(curvatures)[:, None]
        hessian = scaled.T @ scaled
        hessian.flat[:: len(v) + 1] += 1e-13 * hessian.trace() + 1e-30
        factor, gradient = (la.lapack.dpotrf(hessian.T, overwrite_a=True)[0], False), slopes @ part
        step = la.cho_solve(factor, gradient, check_finite=False)
        change = matrix @ step
        predicted = slopes - curvatures * change[kept]  # the slopes after the step, which cancel by construction
        if (predicted > 0.25 * slopes).all():
            predicted -= curvatures * (part @ la.cho_solve(factor, predicted @ part, check_finite=False))
            weights[kept] = np.maximum(predicted, 0.0)
            break
        length, ceiling = 2.0, np.logaddexp(0.0, -own).sum() - 0.1 * (gradient @ step)
        if not np.isfinite(ceiling):
            break
        while length > 1e-3 and np.logaddexp(0.0, -own - length * change[kept]).sum() > ceiling:
            length, ceiling = length / 2, ceiling + 0.025 * length * (gradient @ step)
        v, margins = v + length * step, margins + length * change
    return v, weights


def alternative(
    matrix: Array, start: Array, tolerance: float, propose: Proposer | None, deadline: Deadline
) -> tuple[Array, Array]:
    """A direction, and the mask of tied rows. If none is tied, the direction is positive on every row."""
    v, weights = (start, np.zeros(len(matrix))) if propose is None else propose(matrix, start)
    if not cancels(matrix, weights, tolerance) and not separates(matrix, v, tolerance):
        deadline.require(factorisation_cost(*matrix.shape, is_blocked=False))
        v, weights = nearest_point(matrix)
    if separates(matrix, v, tolerance):
        return v, np.zeros(len(matrix), dtype=bool)
    return v, weights >= LEAST_WEIGHT * weights.max()
