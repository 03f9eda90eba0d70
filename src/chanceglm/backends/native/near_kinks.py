"""The quadratic subproblem of an objective with kinks, in which the nearest kinks are rows.

For the side s = +1 or -1 that the margin m lies on, cost max(0, -m) is a linear term plus cost max(0, -s m).
So a kink is the row s m >= 0, which changes side if its multiplier would pass the cost.
"""

from __future__ import annotations

import numpy as np

from chanceglm.backends.native.kinks import Kinked
from chanceglm.backends.native.quadratic import cholesky, onto_rows
from chanceglm.backends.native.smooth import Point, accumulator
from chanceglm.backends.native.working_set import Iterate, Step, WorkingSet
from chanceglm.program import Array
from chanceglm.program.affine import NO_COLUMNS, least

MOST_WIDENINGS = 4
MOST_FLIPS = 30  # rounds of them, in one subproblem
FLOOR = 1e-6  # under the curvature, against what the near kinks would have if spread over their window


class NearKinks(WorkingSet):
    """The kinks are the last folded loss. The rows `near` have the multipliers `z`, and the others 0 or their cost.

    It gives up if the optimum looks more than `longest_stride` windows of near kinks away.
    """

    def __init__(self, kinked: Kinked, longest_stride: float) -> None:
        super().__init__(kinked.rest)
        self.kinks, self.cost, self.longest_stride, self.stride = kinked.margins, kinked.cost, longest_stride, 0.0
        self.near, self.z, self.needs_floor = NO_COLUMNS, np.zeros(0), False

    def multipliers(self, point: Point) -> Array:
        z = self.cost * (point.margins[-1] < 0)
        z[self.near] = self.z
        return z

    def balance(self, here: Iterate) -> tuple[Array, float]:
        (pull, complementarity), point = super().balance(here), here.point
        rows, excess = self._excess(point)
        if len(rows):
            pull += self.kinks.take(rows).adjoint(point.x, point.norms[-1][rows], excess)
        return pull, complementarity + float(excess @ point.margins[-1][rows])

    def remaining_step(self, here: Iterate, residual: Array) -> float:
        """Along the last active rows, without which there may be no curvature."""
        if not len(self.z) or self.factor is None:
            return np.inf
        misses = np.zeros(len(self.active_rows))
        misses[: len(self.at_kink)] = (self.sides * here.point.margins[-1][self.near])[self.at_kink]
        return float(np.abs(onto_rows(self.factor, self._free_step(residual), self.active_rows, misses)).max())

    def solve(self, here: Iterate, gradient: Array, hessian: Array) -> Step | None:
        """The kinks that the step would cross first join the near ones."""
        x, margins, norms = here.point.x, here.point.margins[-1], here.point.norms[-1]
        hessian, count = hessian + self._excess_curvature(here.point, len(hessian)), 4 * len(hessian) + 20
        distances, is_steep, self.guess = np.abs(margins), margins < 0, np.zeros(len(x))
        near = least(distances, count)
        for _ in range(MOST_WIDENINGS):
            self.near, self.sides, self.distances = near, np.where(is_steep[near], -1.0, 1.0), distances[near]
            self.normals = self.kinks.take(near).linearise(x, norms[near]).to_dense() * self.sides[:, None]
            cost, self.window = self.cost[near], max(self.distances.max(), 1e-6)
            floor = FLOOR * (cost @ self.normals**2).sum() / (len(x) * self.window)
            if (step := super().solve(here, gradient, hessian + floor * np.eye(len(hessian)))) is None:
                return None
            self.z, after = cost * is_steep[near] + self.sides * self.pushes, self.kinks.evaluate(x + step.direction)[0]
            is_crossed = (after < 0) != is_steep
            is_crossed[near] = False
            if len(crossed := is_crossed.nonzero()[0]) <= 2:
                step.pull = step.pull + self.pushes @ self.normals
                step.complementarity += float(self.pushes @ self.distances)
                step.toll = -float(cost @ np.minimum(self.distances + self.normals @ step.direction, 0.0))
                return step
            shares = margins[crossed] / (margins[crossed] - after[crossed])
            near = np.concatenate([near, crossed[first := least(shares, count)]])
            self.guess = np.median(shares[first]) * step.direction
        self.near, self.z = NO_COLUMNS, np.zeros(0)
        return None

    def _excess(self, point: Point) -> tuple[Array, Array]:
        """The rows whose multiplier is not their side's, which the objective's derivatives use, and by how much."""
        excess = self.z - self.cost[self.near] * (point.margins[-1][self.near] < 0)
        return self.near[differs := excess != 0], excess[differs]

    def _excess_curvature(self, point: Point, size: int) -> Array:
        """What the near cones' last multipliers add to the Hessian."""
        change = np.zeros((2, size, size))
        if self.kinks.spread is not None:
            rows, excess = self._excess(point)
            for z, total in zip((excess, -excess), change, strict=True):
                if len(own := rows[z > 0]):
                    add = accumulator(total, self.columns)
                    self.kinks.take(own).linearise(point.x, point.norms[-1][own], z[z > 0], add)
        return change[0] - change[1]

    def _solve_quadratic(
        self, factor: Array, gradient: Array, rows: Array, slacks: Array
    ) -> tuple[Array, Array] | None:
        """Also sets `pushes`, the multipliers of the kinks' rows. Each round of flips lowers the model."""
        columns, cost = slice(None) if self.columns is None else self.columns, self.cost[self.near]
        normals, guess = self.normals[:, columns], self.guess[columns]
        if not guess.any() and (not len(self.z) or slacks.min(initial=0.0) < -0.01 * self.window):
            # The first sides are those after a step that takes the kinks as spread over their window.
            spread = cholesky(factor.T @ factor + (normals.T * (0.5 * cost / self.window)) @ normals)
            if spread is None or (solved := super()._solve_quadratic(spread, gradient, rows, slacks)) is None:
                return None
            guess, self.stride = solved[0], float(np.abs(normals @ solved[0]).mean()) / self.window
            if self.stride > self.longest_stride:
                return None
        signs = np.where(self.distances + normals @ guess < 0, -1.0, 1.0)
        for _ in range(MOST_FLIPS):
            paid, walls = cost * (signs < 0), np.concatenate([normals * signs[:, None], rows])
            room = np.concatenate([self.distances * signs, slacks])
            if (solved := super()._solve_quadratic(factor, gradient - paid @ normals, walls, room)) is None:
                return None
            (direction, z), own = solved, solved[1][: len(cost)]
            if not (is_over := own > (1 + 1e-9) * cost).any():
                self.pushes, self.at_kink = paid + signs * np.minimum(own, cost), own.nonzero()[0]
                self.active_rows = np.concatenate([normals[self.at_kink], rows[is_tight := z[len(cost) :] > 0]])
                # With so little curvature, rounding leaves the step off its active rows.
                room = np.concatenate([self.distances[self.at_kink], slacks[is_tight]])
                return onto_rows(factor, direction, self.active_rows, room), z[len(cost) :]
            signs[is_over] *= -1
        return None
