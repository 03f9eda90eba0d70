"""Non-negative least squares, with the answer checked.

On degenerate matrices SciPy's `nnls` now and then returns a wrong point, and a residual of zero for it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.optimize import lsq_linear, nnls

from chanceglm.errors import SolveError
from chanceglm.program import Array

STATIONARY = 1e-11  # of the terms in a slope; rounding leaves about 1e-15, and a wrong answer about 0.1
STEPS_PER_LINE = 30  # active-set steps for each row and column, beyond which the method is cycling


def nonnegative_least_squares(matrix: Array, target: Array) -> tuple[Array, float]:
    """The x >= 0 that minimises |matrix @ x - target|, and that length. Raises SolveError if none is confirmed."""
    lengths = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    for x in _candidates(matrix, target):
        residual = target - matrix @ x
        # The Karush-Kuhn-Tucker conditions: no entry gains by growing, and no positive one by shrinking.
        descent = residual @ matrix
        gains = np.where(x > 0, np.abs(descent), descent)
        size = np.sqrt(target @ target) + lengths @ x
        if (gains <= STATIONARY * size * lengths).all():
            return x, float(np.sqrt(residual @ residual))
    raise SolveError("no solution of a non-negative least-squares problem passed its check")


def _candidates(matrix: Array, target: Array) -> Iterator[Array]:
    """Lawson and Hanson's method, and then the slower one of Stark and Parker, which factors afresh at every step."""
    if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        return
    steps = STEPS_PER_LINE * sum(matrix.shape)
    with suppress(RuntimeError):  # it ran out of steps
        yield nnls(matrix, target, maxiter=steps)[0]
    bounded = lsq_linear(matrix, target, (0.0, np.inf), method="bvls", tol=1e-3 * STATIONARY, max_iter=steps)
    yield np.maximum(bounded.x, 0.0)
