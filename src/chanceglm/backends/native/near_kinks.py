"""The quadratic subproblem of an objective with kinks, in which the nearest kinks are linearised and kept exact."""

from __future__ import annotations

import numpy as np

from chanceglm.backends.native.smooth import Point
from chanceglm.backends.native.working_set import Iterate, Step, WorkingSet
from chanceglm.linalg.elastic import solve_elastic
from chanceglm.linalg.quadratic import onto_rows
from chanceglm.program import Array, Program
from chanceglm.program.affine import NO_COLUMNS, least

MOST_WIDENINGS = 4
AT_KINK = 1e-6  # such rows do not count towards the near ones, since ties can make them very many
FLOOR = 1e-6  # under the curvature, against what the near kinks would have if spread over their window
HARD = 1e4  # the price of a constraint, against that of all the near kinks


class NearKinks(WorkingSet):
    """The kinks are the last loss of a margin. Those `near` have the multipliers `z`, the rest 0 or their cost."""

    #: The near margins are offsets + normals @ step, and lie within `window` of zero.
    offsets: Array
    normals: Array
    window: float
    objective: float

    def __init__(self, program: Program, count: int, inset: float) -> None:
        super().__init__(program, inset)
        self.kinks, self.cost = program.kinks[0].margins, program.kinks[0].cost
        self.count, self.needs_floor = count, False
        self.near, self.z = NO_COLUMNS, np.zeros(0)
        #: The kinks that the last step ended on, and its active rows, theirs first. None unless they are independent.
        self.active: tuple[Array, Array] | None = None

    def multipliers(self, point: Point) -> Array:
        z = self.cost * (point.margins[-1] < 0)
        z[self.near] = self.z
        return z

    def balance(self, here: Iterate) -> tuple[Array, float]:
        (pull, complementarity), point = super().balance(here), here.point
        excess = self.z - self.cost[self.near] * (point.margins[-1][self.near] < 0)  # over what the gradient has
        rows, excess = self.near[differs := excess != 0], excess[differs]
        if len(rows):
            pull += self.kinks.take(rows).adjoint(point.x, point.norms[-1][rows], excess)
        return pull, complementarity + float(excess @ point.margins[-1][rows])

    def remaining_step(self, here: Iterate, residual: Array) -> float:
        """Along the last active rows, without which there may be no curvature."""
        if self.active is None or self.factor is None:
            return np.inf
        kinks, rows = self.active
        misses = np.concatenate([here.point.margins[-1][kinks], np.zeros(len(rows) - len(kinks))])
        return float(np.abs(onto_rows(self.factor, self._free_step(residual), rows, misses)).max())

    def solve(self, here: Iterate, gradient: Array, hessian: Array) -> Step | None:
        """The kinks that the step would cross first join the near ones."""
        x, margins, norms = here.point.x, here.point.margins[-1], here.point.norms[-1]
        distances, is_steep, self.objective = np.abs(margins), margins < 0, here.objective
        near = least(distances, self.count + int(np.count_nonzero(distances < AT_KINK)))
        for _ in range(MOST_WIDENINGS):
            self.near, self.offsets, cost = near, margins[near], self.cost[near]
            self.normals = self.kinks.take(near).linearise(x, norms[near]).to_dense()
            self.window, paid = max(np.abs(self.offsets).max(), AT_KINK), cost * is_steep[near]
            floor = FLOOR * (cost @ self.normals**2).sum() / (len(x) * self.window)
            step = super().solve(here, gradient + paid @ self.normals, hessian + floor * np.eye(len(hessian)))
            if step is None:
                return None
            is_crossed = ((after := self.kinks.evaluate(x + step.direction)[0]) < 0) != is_steep
            is_crossed[near] = False
            if len(crossed := is_crossed.nonzero()[0]) <= 2:
                self.active = None if len(crossed) else self.active  # the step is not yet the model's optimum
                after = self.offsets + self.normals @ step.direction
                step.pull = step.pull + (self.z - paid) @ self.normals
                step.complementarity += float((self.z - paid) @ self.offsets)
                step.toll = float(paid @ after - cost @ np.minimum(after, 0.0))
                return step
            shares = margins[crossed] / (margins[crossed] - after[crossed])
            near, self.active = np.concatenate([near, crossed[least(shares, 2 * len(near))]]), None
        return None

    def _solve_quadratic(
        self, factor: Array, gradient: Array, rows: Array, slacks: Array, tolls: Array = NO_COLUMNS
    ) -> tuple[Array, Array] | None:
        """Also sets `z`. The gradient is without the near kinks."""
        normals, cost = self.normals if self.columns is None else self.normals[:, self.columns], self.cost[self.near]
        if self.active and (solved := self._on_sides(factor, gradient, rows, slacks, normals, self.offsets)):
            return solved
        prices = np.concatenate([cost, np.full(hard := len(slacks) - len(tolls), HARD * cost.sum()), tolls])
        both = np.concatenate([normals, rows]), np.concatenate([self.offsets, slacks])
        if (rough := solve_elastic(factor.T @ factor, gradient, *both, prices, self.window, self.objective)) is None:
            return None
        direction, z = rough
        if solved := self._on_sides(factor, gradient, rows, slacks, normals, self.offsets + normals @ direction):
            return solved
        # With tied kinks the multipliers are not unique, and only the central ones stay within their costs.
        self.z, self.active, z = z[: len(cost)], None, z[len(cost) :]
        z[hard:] *= np.abs(slacks + rows @ direction)[hard:] < 1e-7  # the columns that stop at zero
        return direction, z

    def _on_sides(
        self, factor: Array, gradient: Array, rows: Array, slacks: Array, normals: Array, guess: Array
    ) -> tuple[Array, Array] | None:
        """The exact step, if it leaves each margin m on the side s of its `guess`, or at zero.

        There the kink is linear, and the row s m >= 0 holds it if the multiplier is no more than the cost.
        """
        cost, sides = self.cost[self.near], np.where(guess < 0, -1.0, 1.0)
        held, z = least(np.abs(guess), len(factor) * 3 // 2 + 5), cost * (guess < 0)
        walls = np.concatenate([normals[held] * sides[held, None], rows])
        room = np.concatenate([self.offsets[held] * sides[held], slacks])
        if (solved := super()._solve_quadratic(factor, gradient - z @ normals, walls, room)) is None:
            return None
        pushes, is_active = solved[1][: len(held)], solved[1] > 0
        # With so little curvature, rounding leaves the step off its active rows.
        direction = onto_rows(factor, solved[0], walls[is_active], room[is_active])
        if (pushes > (1 + 1e-9) * cost[held]).any() or (sides * (self.offsets + normals @ direction)).min() < -1e-11:
            return None
        z[held] += sides[held] * np.minimum(pushes, cost[held])
        ended = held[pushes > 0]
        self.z, self.active = z, (self.near[ended], np.concatenate([normals[ended], rows[is_active[len(held) :]]]))
        return direction, solved[1][len(held) :]
