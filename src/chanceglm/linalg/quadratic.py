"""Small dense quadratic programs, by least-distance programming.

See chapter 23 of Lawson and Hanson, Solving Least Squares Problems (1974).
"""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf, dtrtrs

from chanceglm.errors import SolveError
from chanceglm.linalg.nnls import nonnegative_least_squares
from chanceglm.program import Array

CONFLICT = 1e-6  # a smaller residual means a step a million times longer than any one row asks for


def cholesky(matrix: Array, damping: float = 1e-13) -> Array | None:
    """Upper R with R'R = matrix plus a multiple of its diagonal: `damping`, raised until the factor exists."""
    diagonal = np.abs(matrix.diagonal())
    diagonal = np.maximum(diagonal, 1e-30 * diagonal.max(initial=0.0) or 1.0)
    while damping < 1.0:
        damped = matrix.copy()
        damped.ravel()[:: len(matrix) + 1] += damping * diagonal
        factor, failed = dpotrf(damped.T, overwrite_a=True)
        if not failed and np.isfinite(factor[-1:, -1:]).all():
            return factor
        damping *= 100
    return None


def secant_update(hessian: Array, step: Array, change: Array) -> Array:
    """The BFGS update for a step and the gradient's change along it, unless that is far from what was foreseen."""
    foreseen = hessian @ step
    if not 0.5 * (curvature := step @ foreseen) < step @ change < 2 * curvature:
        return hessian
    return hessian + np.outer(change, change / (step @ change)) - np.outer(foreseen, foreseen / curvature)


def least_change(factor: Array, rows: Array, misses: Array) -> tuple[Array, Array] | None:
    """The d of least |factor d| with rows @ d + misses = 0, and its multipliers. None if the rows are dependent."""
    normals = dtrtrs(factor, rows.T, trans=1)[0]
    _, multipliers, failed = dposv(normals.T @ normals, -misses)
    return None if failed else (dtrtrs(factor, normals @ multipliers)[0], multipliers)


def onto_rows(factor: Array, step: Array, rows: Array, slacks: Array) -> Array:
    """The step nearest to `step` with rows @ step + slacks = 0, unless the rows are dependent."""
    found = least_change(factor, rows, rows @ step + slacks) if len(rows) else None
    return step if found is None else step + found[0]


def solve_quadratic(factor: Array, gradient: Array, rows: Array, slacks: Array) -> tuple[Array, Array] | None:
    """The d minimising gradient'd + |factor d|^2 / 2 with rows @ d + slacks >= 0, and the multipliers.

    With y = R d + R^-T g this is: minimise |y| subject to G y >= h, for G = rows R^-1. Its multipliers are
    u / (1 - h'u), where u >= 0 brings [G'; h'] u nearest to (0, 1). None means that the rows conflict.
    """
    y = dtrtrs(factor, gradient, trans=1)[0]
    multipliers = np.zeros(len(slacks))
    if len(slacks):
        system = np.empty((len(y) + 1, len(slacks)))
        normals = system[:-1] = dtrtrs(factor, rows.T, trans=1)[0]
        system[-1] = y @ normals - slacks
        lengths = np.sqrt(np.einsum("ij,ij->j", normals, normals))
        lengths[lengths == 0] = 1.0
        system /= lengths
        distance = system[-1].max()
        if distance > 0:
            system[-1] /= distance
            target = np.zeros(len(system))
            target[-1] = 1.0
            try:
                weights, residual = nonnegative_least_squares(system, target)
            except SolveError:
                return None
            if residual < CONFLICT:
                return None
            multipliers = weights * (distance / (1 - system[-1] @ weights)) / lengths
            y = y - normals @ multipliers
    return -dtrtrs(factor, y)[0], multipliers
