"""An exact active-set solver for many SVM duals on one kernel, each with its own row left out.

With t_i = +-1 and b_i = t_i alpha_i, the dual is: minimise b'Kb / 2 - t'b, with sum b = 0 and b_i between 0 and C t_i.
The constraints do not involve K, so a solution for one kernel is a feasible start for the next.
"""

from __future__ import annotations

from copy import copy

import numpy as np

from chanceglm.program import Array

TOLERANCE = 1e-7  # on the margins, which are about 1
RIDGE = 1e-11  # relative to K's diagonal: along a singular direction the step becomes long and ends at a bound


class GrowingKernel:
    """The linear kernel of the first `count` columns."""

    def __init__(self, columns: Array) -> None:
        self.columns, self.count = columns, 0
        self.gram = np.zeros((len(columns), len(columns)))

    @property
    def used(self) -> Array:
        return self.columns[:, : self.count]

    def grow(self) -> None:
        column = self.columns[:, self.count]
        self.gram += column[:, None] * column
        self.count += 1

    def among(self, rows: Array) -> GrowingKernel:
        part = copy(self)
        part.columns, part.gram = self.used[rows], self.gram[np.ix_(rows, rows)]
        return part

    def times(self, duals: Array) -> Array:
        """duals @ K, through the columns while they are few."""
        if 2 * self.count >= len(self.gram):
            return duals @ self.gram
        return (duals @ self.used) @ self.used.T


def improve_among(rows: Array, kernel: GrowingKernel, signs: Array, duals: Array, lower: Array, upper: Array) -> None:
    """Optimise the variables of these rows in place. The others are held, and so only shift the linear term."""
    part, moving = kernel.among(rows), duals[:, rows]
    targets = signs[rows] - kernel.times(duals)[:, rows] + part.times(moving)
    solve_duals(part, targets, moving, lower[:, rows], upper[:, rows])
    duals[:, rows] = moving


def solve_duals(
    kernel: GrowingKernel, signs: Array, duals: Array, lower: Array, upper: Array, passes: int | None = None
) -> tuple[Array, Array]:
    """Improve each feasible row of `duals` in place. Returns the intercepts, and which rows reached their optimum.

    Each pass takes a Newton step on the free variables, as far as the bounds allow. After a whole step, the bound
    variable whose margin is most wrong is freed.
    """
    intercepts, solved = np.zeros(len(duals)), np.zeros(len(duals), dtype=bool)
    pending = np.arange(len(duals))
    current, free = duals.copy(), (duals > lower) & (duals < upper)
    signs = np.broadcast_to(signs, duals.shape)
    residuals = signs - kernel.times(current)
    ridge = RIDGE * (kernel.gram.diagonal().mean() or 1.0)
    for _ in range(passes or 100 + 10 * duals.shape[1]):
        whole = _newton_step(kernel.gram, ridge, residuals, current, free, lower, upper)
        residuals = signs - kernel.times(current)
        # At the optimum the intercept lies above the residuals of variables that can rise, and below the others'.
        rising, falling = np.where(current < upper, residuals, -np.inf), np.where(current > lower, residuals, np.inf)
        top, bottom = rising.max(axis=1), falling.min(axis=1)
        done = top - bottom <= TOLERANCE
        if done.any():
            finished = pending[done]
            duals[finished], intercepts[finished], solved[finished] = current[done], (top + bottom)[done] / 2, True
            if done.all():
                return intercepts, solved
        anchor = np.where(free.any(axis=1), residuals[np.arange(len(free)), free.argmax(axis=1)], bottom)
        entering = np.where(top - anchor >= anchor - bottom, rising.argmax(axis=1), falling.argmin(axis=1))
        free[whole, entering[whole]] = True
        if done.any():
            pending, signs, current, free, residuals, lower, upper = (
                part[~done] for part in (pending, signs, current, free, residuals, lower, upper)
            )
    duals[pending] = current
    return intercepts, solved


def _newton_step(
    gram: Array, ridge: float, residuals: Array, duals: Array, free: Array, lower: Array, upper: Array
) -> Array:
    """Move `duals`, and bind in `free` the variables that stop the move. Returns which rows took the whole step."""
    counts = free.sum(axis=1)
    width = counts.max()
    if width < 2:
        return np.ones(len(free), dtype=bool)
    # Each problem's free variables come first; the rest of its system is padding, an identity.
    rows, index = np.arange(len(free))[:, None], np.argsort(~free, axis=1, kind="stable")[:, :width]
    real = (np.arange(width) < counts[:, None]) & (counts[:, None] > 1)
    system = np.zeros((len(free), width + 1, width + 1))
    system[:, :-1, :-1] = gram.take(index[:, :, None] * len(gram) + index[:, None, :])
    system[:, :-1, -1] = system[:, -1, :-1] = 1.0
    padding = np.nonzero(~real)
    system[padding[0], padding[1], :] = system[padding[0], :, padding[1]] = 0.0
    system[:, np.arange(width), np.arange(width)] += np.where(real, ridge, 1.0)
    system[:, -1, -1] = counts < 2
    target = np.zeros((len(free), width + 1, 1))
    target[:, :-1, 0] = residuals[rows, index] * real
    step = np.linalg.solve(system, target)[:, :-1, 0]

    start, limit = duals[rows, index], np.where(step > 0, upper[rows, index], lower[rows, index])
    room = np.divide(limit - start, step, out=np.full(step.shape, np.inf), where=step != 0)
    length = np.minimum(room.min(axis=1, keepdims=True), 1.0)
    stopped = room <= length * (1 + 1e-9)
    duals[rows, index] = np.where(stopped, limit, start + length * step)
    free[rows, index] &= ~stopped
    return length[:, 0] == 1.0
