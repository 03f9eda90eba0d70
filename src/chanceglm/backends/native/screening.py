"""Many kinks, of which only those near the current point go to another method.

A row far on the flat side is left out, and one far on the steep side is held there. The point comes from a sample of
the rows, solved in the same way. Once no far row changes side, the answer is the optimum. This is the preprocessing
of Portnoy and Koenker, The Gaussian hare and the Laplacian tortoise (1997), extended to cones and constraints.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from chanceglm.backends.native.far_rows import FarRows
from chanceglm.backends.native.interior import AIM, DUAL_AIM
from chanceglm.backends.native.kinks import only_kinks, sampled
from chanceglm.backends.native.line_search import backtrack
from chanceglm.backends.native.outcome import Breakdown, Outcome, Stop
from chanceglm.backends.native.task import PathState, Task
from chanceglm.program import AffineMap, Array, Duals, Expansion, Program
from chanceglm.program.acceptance import NEWTON_FEASIBILITY, objective_size, point_size, reach, span
from chanceglm.program.cones import reciprocal

SAMPLE_STRIDE = 7
MOST_ROUNDS = 12
ROUGH = 3e-2  # the tolerance on a sample
TIED = 1e-4  # rows this close to their kinks are all near, however many they are
MOST_NEAR = 0.6  # the share of near rows beyond which screening saves nothing
NORM_CHANGE = 4  # the factor by which the norms may change before the far rows' model of them is useless


def applies(task: Task) -> bool:
    """Whether there is one sum of kinks, and it is long beside the near rows and the program's other rows."""
    program = task.program
    if (kinks := only_kinks(program, task.settings.screening_rows)) is None or program.margin_losses:
        return False
    other_rows = sum(rows.rows for rows in replace(program, kinks=()).maps())
    return 8 * _fewest_near(program) + 20 * other_rows <= kinks.margins.rows


def solve(task: Task, solver: Callable[[Task], Outcome]) -> Outcome:
    """Minimise a program to which the method `applies`. `solver` gets the samples and the programs on near rows."""
    parts = Parts(task, solver)
    try:
        x, duals = Screening(task.program, parts).optimum(task.start, task.tol)
    except Breakdown as breakdown:
        late = parts.last_feasible() if breakdown.stop is Stop.TIME_LIMIT else None
        return Outcome(breakdown.stop, late, None, parts.iterations, str(breakdown))
    return Outcome(Stop.CONVERGED, x, duals, parts.iterations)


def _fewest_near(program: Program) -> int:
    return 25 * program.size + 200


@dataclass(eq=False)
class Parts:
    """The solves of all the smaller programs of one task."""

    task: Task
    solver: Callable[[Task], Outcome]
    iterations: int = 0
    points: list[Array] = field(default_factory=list)

    def solve(
        self, program: Program, tol: float, start: Array | None = None, slack: float | None = None
    ) -> tuple[Array, Duals]:
        settings = replace(self.task.settings, rescue=True)  # the parts belong to one method
        outcome = self.solver(Task(program, tol, self.task.deadline, settings, start, slack, PathState()))
        self.iterations += outcome.iterations
        if outcome.stop is not Stop.CONVERGED or outcome.x is None or outcome.duals is None:
            # A part that conflicts may owe that to its box, so the whole program gets its own test.
            stop = Stop.UNMET if outcome.stop is Stop.INFEASIBLE else outcome.stop
            raise Breakdown(stop, f"on a part of the rows, {outcome.words}")
        self.points.append(outcome.x)
        return outcome.x, outcome.duals

    def last_feasible(self) -> Array | None:
        """A fit to any of the rows is a feasible point, unless it was solved too roughly."""
        for x in reversed(self.points):
            if all(slacks.min() >= -NEWTON_FEASIBILITY * self.task.tol for slacks in self.task.program.slacks(x)):
                return x
        return None


class Screening:
    """The method on one program, which is the task's own or a sample of it."""

    def __init__(self, program: Program, parts: Parts) -> None:
        self.program, self.parts = program, parts
        self.kinks, self.rest = program.kinks[0], replace(program, kinks=())
        self.rows, self.size = self.kinks.margins.rows, program.size
        self.fewest = _fewest_near(program)

    def optimum(self, guess: Array | None, tol: float) -> tuple[Array, Duals]:
        """Refine the guess. If there is none or it proves distant, refine the fit to a sample."""
        if guess is not None:
            with suppress(Breakdown):
                return self._refine(guess, 2 * self.fewest, tol, is_guess=True)
        sample = Screening(sampled(self.program, SAMPLE_STRIDE), self.parts)
        is_long = sample.rows >= 4 * sample.fewest
        x, _ = sample.optimum(None, ROUGH) if is_long else self.parts.solve(sample.program, ROUGH)
        # A fit to m rows misplaces a margin by about sqrt(size / m) of the margins' spread.
        return self._refine(x, int(1.5 * self.rows * np.sqrt(self.size / sample.rows)), tol)

    def _refine(self, x: Array, count: int, tol: float, *, is_guess: bool = False) -> tuple[Array, Duals]:
        """Solve on the `count` rows nearest their kinks at x, and on others until no far row changes side."""
        batch, cost = self.kinks.margins, self.kinks.cost
        inverse_lengths = reciprocal(np.sqrt(batch.bound.row_squares()))  # a long row's margin moves further
        far = FarRows.none_at(batch, x)
        for _ in range(MOST_ROUNDS):
            distances = np.abs(far.margins) * inverse_lengths
            count = min(max(count, self.fewest), self.rows - 1)
            is_far = distances > max(np.partition(distances, count)[count], TIED * point_size(far.x))
            if len(near := (~is_far).nonzero()[0]) > MOST_NEAR * self.rows:
                raise Breakdown(Stop.OUTGROWN, "most rows are near their kinks")
            far = far.holding(cost * (is_far & (far.margins < 0)))
            x, duals = self._near_solution(far, near, tol)
            there = FarRows.none_at(batch, x)
            if not there.norms.sum() / NORM_CHANGE <= far.norms.sum() <= NORM_CHANGE * there.norms.sum():
                raise Breakdown(Stop.STALLED, "the norms change too fast to be modelled, as they do near an apex")
            crossed = (is_far & ((there.margins < 0) != (far.margins < 0))).nonzero()[0]
            if 3 * len(crossed) > len(near):
                if is_guess:
                    raise Breakdown(Stop.OUTGROWN, "the start is far from the optimum")
                far = FarRows.none_at(batch, self._best_between(far, there))
                count = 2 * len(near)
                continue
            foreseen = far.foreseen_gradient(x)
            far = far.moved_to(there)
            box_gradient = np.subtract(*duals.inequalities[0].reshape(2, -1))
            if self._has_converged(far, crossed, far.gradient - foreseen + box_gradient, tol):
                return x, self._all_duals(duals, far, near)
            inverse_lengths[crossed] = 0.0  # a row that has changed side is near from then on, so nothing cycles
            count = 10 * len(crossed)
        raise Breakdown(Stop.ITERATION_LIMIT, f"rows still changed side after {MOST_ROUNDS} rounds")

    def _has_converged(self, far: FarRows, crossed: Array, dual_residual: Array, tol: float) -> bool:
        """The measure of convergence: what the rows on the wrong side cost, and what the dual residual can gain."""
        objective = self._objective(far.x, far.margins)
        allowed = tol * objective_size(self.rest, objective)
        distance = span(self.rest, objective, [self.kinks.cost])
        gap = float(self.kinks.cost[crossed] @ np.abs(far.margins[crossed]))
        dual = float(np.abs(dual_residual) @ reach(far.x, distance))
        return gap <= AIM * allowed / distance and dual <= DUAL_AIM * allowed

    def _near_solution(self, far: FarRows, near: Array, tol: float) -> tuple[Array, Duals]:
        """The optimum within a box around the point, since the far rows' model alone may fall without limit."""
        rest = far.added_to(self.rest)
        sides = np.concatenate([np.eye(self.size), -np.eye(self.size)])
        box = AffineMap.of(sides, np.tile(reach(far.x), 2) - sides @ far.x)
        program = replace(rest, inequalities=(box, *rest.inequalities), kinks=(self.kinks.take(near),))
        return self.parts.solve(program, tol, far.x, max(np.abs(far.margins[near]).max(), TIED))

    def _objective(self, x: Array, margins: Array) -> float:
        return self.rest.objective(x) + float(self.kinks.total(margins))

    def _best_between(self, here: FarRows, there: FarRows) -> Array:
        """A line search, with the margins taken as linear on the way."""
        step, change = there.x - here.x, there.margins - here.margins

        @cache
        def objective(length: float) -> float:
            return self._objective(here.x + length * step, here.margins + length * change)

        _, length = backtrack(objective, lambda value, length: not objective(length / 2) < value, shortest=1e-6)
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
