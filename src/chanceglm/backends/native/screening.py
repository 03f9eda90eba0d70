"""Many kinks, of which only those near the current point go to another method.

A row far on the flat side is left out, and one far on the steep side is held there. The point comes from a sample of
the rows, solved in the same way. Once no far row changes side, the answer is the optimum.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.backends.native.far_rows import FarRows
from chanceglm.backends.native.interior import AIM
from chanceglm.backends.native.kinks import only_kinks, sampled
from chanceglm.program import AffineMap, Array, Duals, Expansion, Program
from chanceglm.program.cones import reciprocal
from chanceglm.program.optimality import objective_size, point_size, reach, span

METHOD = "solves on the rows near their kinks"
LEAST_ROWS = 50_000
SAMPLE_STEP = 7
MOST_ROUNDS = 12
ROUGH = 3e-2  # the tolerance on a sample
TIED = 1e-4  # rows this close to their kinks are all near, however many they are

#: Solves a program to a tolerance, from a point and slacks of a given size, or from its own start.
Solver: TypeAlias = Callable[[Program, float, tuple[Array, float] | None], Result]


def solve(program: Program, tol: float, start: Array | None, solver: Solver) -> Result:
    """A failure means that the program has no long sum of kinks, or that screening did not pay."""
    if only_kinks(program, LEAST_ROWS) is None or program.margin_losses:
        return Result("failed")
    tally = Tally(solver)
    search = Screening(program, tally)
    if 8 * search.fewest + 20 * sum(rows.rows for rows in search.rest.maps()) > search.rows:
        return Result("failed")
    optimum = None if start is None else search.refine(start, 2 * search.fewest, tol, is_guess=True)
    if optimum := optimum or search.cold(tol):
        return Result("optimal", optimum.x, optimum.duals, tally.iterations, method=METHOD)
    if tally.is_late and (late := _last_feasible(program, tally.points, tol)) is not None:
        return Result("time_limit", late, None, tally.iterations, method=METHOD)
    return Result("failed", iterations=tally.iterations)


def _last_feasible(program: Program, points: list[Array], tol: float) -> Array | None:
    """A fit to any of the rows is a feasible point, unless it was solved too roughly."""
    for x in reversed(points):
        if all(slacks.min() >= -1e-3 * tol for slacks in program.slacks(x)):
            return x
    return None


@dataclass
class Tally:
    """The solves of all the parts."""

    solver: Solver
    iterations: int = 0
    is_late: bool = False
    points: list[Array] = field(default_factory=list)

    def solve(self, program: Program, tol: float, start: tuple[Array, float] | None) -> tuple[Array, Duals] | None:
        result = self.solver(program, tol, start)
        self.iterations, self.is_late = self.iterations + result.iterations, result.status == "time_limit"
        if result.status != "optimal" or result.x is None or result.duals is None:
            return None
        self.points.append(result.x)
        return result.x, result.duals


@dataclass(frozen=True, eq=False)
class Optimum:
    x: Array
    duals: Duals


class Screening:
    def __init__(self, program: Program, tally: Tally) -> None:
        self.program, self.kinks, self.rest = program, program.kinks[0], replace(program, kinks=())
        self.tally, self.rows, self.size = tally, self.kinks.margins.rows, program.size
        self.fewest = 25 * self.size + 200  # near rows

    def cold(self, tol: float) -> Optimum | None:
        sample = Screening(sampled(self.program, SAMPLE_STEP), self.tally)
        if (x := sample._rough()) is None:
            return None
        # A fit to m rows misplaces a margin by about sqrt(size / m) of the margins' spread.
        return self.refine(x, int(1.5 * self.rows * np.sqrt(self.size / sample.rows)), tol)

    def _rough(self) -> Array | None:
        if self.rows >= 4 * self.fewest:
            return optimum.x if (optimum := self.cold(ROUGH)) else None
        solved = self.tally.solve(self.program, ROUGH, None)
        return solved[0] if solved else None

    def refine(self, x: Array, count: int, tol: float, *, is_guess: bool = False) -> Optimum | None:
        """From x, with `count` near rows at first. A guess that proves distant is given up for a sample."""
        batch, cost = self.kinks.margins, self.kinks.cost
        # A long row's margin moves further. A row that has changed side is near from then on, so nothing cycles.
        inverse_lengths, far = reciprocal(np.sqrt(batch.bound.row_squares())), FarRows.none_at(batch, x)
        for _ in range(MOST_ROUNDS):
            distances, count = np.abs(far.margins) * inverse_lengths, min(max(count, self.fewest), self.rows - 1)
            is_far = distances > max(np.partition(distances, count)[count], TIED * point_size(far.x))
            if len(near := (~is_far).nonzero()[0]) > 0.6 * self.rows:
                return None
            far = far.holding(cost * (is_far & (far.margins < 0)))
            if (solved := self._near_solution(far, near, tol)) is None:
                return None
            x, duals = solved
            there = FarRows.none_at(batch, x)
            if not there.norms.sum() <= 4 * far.norms.sum() <= 16 * there.norms.sum():
                return None  # as near an apex, where no model of the norms holds
            crossed = (is_far & ((there.margins < 0) != (far.margins < 0))).nonzero()[0]
            if 3 * len(crossed) > len(near):
                if is_guess:
                    return None
                far, count = FarRows.none_at(batch, self._best_between(far, there)), 2 * len(near)
                continue
            foreseen, far, count = far.foreseen_gradient(x), far.moved_to(there), 10 * len(crossed)
            inverse_lengths[crossed] = 0.0
            box_pull = np.subtract(*duals.inequalities[0].reshape(2, -1))
            objective = self._objective(x, far.margins)
            allowed = tol * objective_size(self.rest, objective)
            distance = span(self.rest, objective, [cost])
            stray = np.abs(far.gradient - foreseen + box_pull) @ reach(x, distance)
            if cost[crossed] @ np.abs(far.margins[crossed]) <= AIM * allowed / distance and stray <= 0.1 * allowed:
                return Optimum(x, self._all_duals(duals, far, near))
        return None

    def _near_solution(self, far: FarRows, near: Array, tol: float) -> tuple[Array, Duals] | None:
        """Within a box around the point, since the far rows' model alone may fall without limit."""
        rest, sides = far.added_to(self.rest), np.concatenate([np.eye(self.size), -np.eye(self.size)])
        box = AffineMap.of(sides, np.tile(reach(far.x), 2) - sides @ far.x)
        program = replace(rest, inequalities=(box, *rest.inequalities), kinks=(self.kinks.take(near),))
        return self.tally.solve(program, tol, (far.x, max(np.abs(far.margins[near]).max(), TIED)))

    def _objective(self, x: Array, margins: Array) -> float:
        return self.rest.objective(x) + float(self.kinks.total(margins))

    def _best_between(self, here: FarRows, there: FarRows) -> Array:
        """A line search, with the margins taken as linear on the way."""
        step, change = there.x - here.x, there.margins - here.margins

        def objective(length: float) -> float:
            return self._objective(here.x + length * step, here.margins + length * change)

        length, least = 1.0, objective(1.0)
        while length > 1e-6 and (value := objective(length / 2)) < least:
            length, least = length / 2, value
        return here.x + length * step

    def _all_duals(self, duals: Duals, far: FarRows, near: Array) -> Duals:
        """Those of the near program without the box, and with a multiplier for every kink."""
        margins, z, vectors = self.kinks.margins, far.z.copy(), duals.cone_vectors
        z[near] = (duals.inequalities if margins.spread is None else duals.cones)[-1]
        if margins.spread is not None and vectors is not None:
            own = margins.dual_vectors(far.x, far.norms, z)
            own[near] = vectors[-1]
            vectors = (*vectors[:-1], own)
        inequalities = duals.inequalities[1 : 1 + len(self.rest.inequalities)]
        constraints = Duals(inequalities, duals.equalities, duals.cones[: len(self.rest.cones)], vectors)
        return Expansion(self.program).duals(constraints, [z])
