"""Sequential quadratic steps on a working set of rows and of l1 columns.

Cones are linearised, so this cannot reach an optimum at an apex. It then gives up, and the interior-point
method takes over. Where it applies it converges quadratically, takes a warm start and gives exact zeros.
"""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from chanceglm.backends.base import Result, Status
from chanceglm.backends.native.smooth import Point, Smooth
from chanceglm.backends.native.start import least_squares_start
from chanceglm.backends.native.working_set import MOST_COLUMNS, SHORT_STEP, Iterate, Step, WorkingSet
from chanceglm.linalg.quadratic import secant_update
from chanceglm.program import Array, Expansion, Program
from chanceglm.program.memo import Memo
from chanceglm.program.optimality import (
    objective_floor,
    objective_size,
    point_size,
    reach,
    span,
    tightest_radius,
    unbalanced,
)

MOST_ITERATIONS = 100
INSET = 3e-4  # of the tolerance: more than the last step misses a cone by, as a rule
SETTLED = 0.5  # the gap that will do once the next step would be within the tolerance
PATIENCE = 18  # steps without halving the gap, which is how an apex shows
CHEAP_HESSIAN = 2e6  # multiplications, beyond a pass over the cones, up to which a warm start has its own Hessian
COSTLY_HESSIAN = 1.5e7  # and above which one is worth sampling and reusing


def suits(smooth: Smooth) -> bool:
    """Whether the working set can be small, with curvature in nearly all of it."""
    program = smooth.program
    free = np.count_nonzero(program.l1 == 0)
    if program.kinks or not (smooth.losses or program.ridge.any()) or free > MOST_COLUMNS:
        return False
    if any(loss.function.domain != (-np.inf, np.inf) for loss in smooth.losses):  # a barrier keeps eta inside
        return False
    if free > 300 and free > 3 * sum(loss.rows for loss in smooth.losses):
        return False
    if any(loss.rows > 15 and loss.predictors[0].picked() for loss in program.losses):
        return False  # each row has a variable of its own, which the interior-point method eliminates
    if not program.linear.any() and free <= 40:
        return True
    flat = program.ridge == 0
    for rows in (
        *(p for loss in program.losses for p in loss.predictors),
        *(t.margins.bound for t in smooth.margin_losses),
    ):
        flat[rows.columns] = False
        if rows.sparse is not None:
            flat[rows.sparse.indices] = False
    return not program.linear[flat].any() and bool(np.count_nonzero(flat & (program.l1 == 0)) <= 30)


def solve(
    program: Program, tol: float, deadline: float, start: Array | None, memo: Memo, *, is_retry: bool = False
) -> Result:
    """Minimise a program with no kinks or tails. In a retry the cold start has already failed."""
    smooth = Smooth(program)
    search = Search(smooth, tol, deadline)
    earlier: list[Search] = memo.recall("search", search.shape, list)
    result = Result("failed")
    if start is not None:
        if search.working.has_l1:  # another solver's near-zeros would each cost a column
            start = np.where((smooth.program.l1 > 0) & (np.abs(start) < 1e-4 * point_size(start)), 0.0, start)
        if earlier:
            entries = sum(np.size(cone.spread.factored()[0]) for cone in smooth.program.cones)
            search.follow(earlier[0], with_hessian=search.work > CHEAP_HESSIAN + 10 * entries)
        if np.isfinite((warm := smooth.evaluate(start)).value):
            result = search.run(warm, MOST_ITERATIONS, is_warm=not earlier)
    if result.status == "failed":
        if is_retry:
            return Result("failed", iterations=result.iterations)
        search = search if start is None else Search(smooth, tol, deadline)
        if (cold := search.cold_start()) is not None:
            result = search.run(cold, MOST_ITERATIONS)
    earlier[:] = [search] if result.status == "optimal" else []
    if not program.margin_losses or search.end is None or result.duals is None:
        return result
    return replace(result, duals=Expansion(program).duals(result.duals, search.margin_multipliers()))


class Search:
    """One run of the method. Gaps are in units of what the verifier allows."""

    negligible_gap = 1e-3  # which will do whatever the next step
    rounding_gap = 1e3  # which the verifier's curvature may yet close, once the steps are mere rounding

    def __init__(self, smooth: Smooth, tol: float, deadline: float, working: WorkingSet | None = None) -> None:
        self.smooth, self.program, self.tol, self.deadline = smooth, smooth.program, tol, deadline
        self.working = working or WorkingSet(self.program, INSET * tol)
        #: The program whose objective the gap is relative to.
        self.whole = self.program
        self.feasibility = 1e-3 * tol
        self.rows = max((loss.rows for loss in smooth.losses), default=0)
        self.width = min(self.program.size, 50) if self.working.has_l1 else self.program.size
        self.work = self.rows * (self.width + 10) ** 2 * (4 if smooth.margin_losses else 1)
        self.is_costly = self.work > COSTLY_HESSIAN
        #: After a longer step the test of arrival seldom passes, and costs nearly as much as the step it might save.
        is_quadratic = all(loss.is_quadratic for loss in self.program.losses)
        self.long_step = np.inf if self.is_costly or is_quadratic else SHORT_STEP
        self.hessian: Array | None = None
        self.pull, self.gap, self.penalty = np.zeros(self.program.size), np.inf, 0.0
        self.recent: list[Iterate] = []
        self.end: Point | None = None

    def shape(self) -> list[int]:
        return [self.program.size, self.working.has_l1, *(batch.rows for batch in self.working.batches)]

    def follow(self, other: Search, *, with_hessian: bool) -> None:
        """Begin from what a search of a like problem ended with. These are guesses, on which no result rests."""
        self.working.held, self.working.duals = list(other.working.held), list(other.working.duals)
        if not self.working.has_l1:
            self.working.factor = other.working.factor
            if with_hessian:
                self.hessian, self.is_costly = other.hessian, True

    def margin_multipliers(self) -> list[Array]:
        """Those of the losses of a margin, at the point where the search ended."""
        assert self.end is not None
        if not self.end.firsts:
            self.smooth.gradient(self.end)
        return self.smooth.margin_multipliers(self.end)

    def cold_start(self) -> Point | None:
        """For many rows, a few steps on a sample of them."""
        step = self.rows // (60 * (self.width + 5))
        if not self.is_costly or step < 4:
            return least_squares_start(self.smooth)
        rough = Search(self.smooth.sampled(min(step, 16) | 1), 1e-2, self.deadline)
        point = rough.cold_start()
        x = None if point is None else rough.run(point, 6).x
        if x is not None and np.isfinite((point := self.smooth.evaluate(x)).value):
            if rough.shape() == self.shape():
                self.follow(rough, with_hessian=rough.rows > 1000 * self.width)
            return point
        return least_squares_start(self.smooth)

    def run(self, point: Point, most_iterations: int, *, is_warm: bool = False) -> Result:
        here, radius = self._visit(point), tightest_radius(self.program)
        least_gap, idle, crawls, last, may_arrive = np.inf, 0, 0, None, True
        for iteration in range(most_iterations):
            x, gradient = here.point.x, self.smooth.gradient(here.point)
            if last is not None and self.is_costly and self.hessian is not None and not self.working.has_l1:
                self.hessian = secant_update(self.hessian, last[0], gradient - last[1])
            size = point_size(x)
            slight = self.feasibility * min(size, radius)
            if here.is_partial and here.violation <= slight and (here := self._visit(here.point)).violation > slight:
                self.working.release()
            is_feasible = here.violation <= slight
            if is_feasible and may_arrive and self._has_arrived(here, gradient, size):
                return self._result("optimal", here, iteration)
            step = self._newton_step(here, gradient, is_warm=is_warm and not iteration)
            if step is None:
                return Result("failed", iterations=iteration)
            if is_feasible and self.gap <= (SETTLED if step.length <= self.tol else self.negligible_gap):
                return self._result("optimal", here, iteration)
            if time.perf_counter() > self.deadline:
                return self._result("time_limit", here, iteration)
            moved, length, slope = self._line_search(here, gradient, step)
            is_rounding = is_feasible and not len(step.vanishing) and abs(slope) <= self._least_slope(here)
            crawls += is_rounding or (length < 0.1 and bool(self.program.cones or self.smooth.margin_losses))
            is_stuck = is_rounding and crawls >= 3
            if (is_stuck and self._is_within_rounding(here)) or (moved is None and is_feasible and self.gap < 1):
                return self._result("optimal", here, iteration)
            least_gap, idle = (self.gap, 0) if self.gap < least_gap / 2 else (least_gap, idle + 1)
            if moved is None or crawls >= 5 or idle > PATIENCE:
                return self._result("failed", here, iteration)
            here, last = moved, (moved.point.x - x, gradient)
            may_arrive = step.length < self.long_step
        return self._result("failed", here, most_iterations)

    def _has_arrived(self, here: Iterate, gradient: Array, size: float) -> bool:
        """The test of `run` with the last step's multipliers and Hessian, which saves computing the next step."""
        residual, gap = self._measure(here, gradient, *self.working.balance(here))
        return gap <= self.negligible_gap or (
            gap <= SETTLED and self.working.remaining_step(here, residual) <= self.tol * size
        )

    def _measure(self, here: Iterate, gradient: Array, pull: Array, complementarity: float) -> tuple[Array, float]:
        """The Lagrangian's gradient, and the gap."""
        x, residual = here.point.x, gradient - pull
        if self.working.has_l1:
            residual = unbalanced(residual, self.program.l1, x)
        box = reach(x, span(self.program, here.objective, here.point.firsts + here.point.seconds))
        return residual, (float(np.abs(residual) @ box) + complementarity) / (self.tol * self._size(here))

    def _newton_step(self, here: Iterate, gradient: Array, *, is_warm: bool) -> Step | None:
        """The step, which also sets `gap`. A costly Hessian is kept for as long as it gains a digit a step."""
        x, working, last_gap = here.point.x, self.working, self.gap
        is_outdated = working.choose_columns(x, gradient - self.pull) or not self.is_costly
        if working.columns is not None and len(working.columns) > MOST_COLUMNS:
            return None
        for is_fresh in (True,) if is_outdated else (False, True):
            if is_fresh or self.hessian is None:
                self.hessian, is_fresh = self.smooth.hessian(here.point, working.columns), True
            step = working.solve(here, gradient, self.hessian)
            if step is not None and is_warm and self.program.cones and step.multipliers.any():
                step = working.solve(here, gradient, self.hessian)  # now with the curvature that the multipliers give
            if step is None:
                return None
            self.pull, self.gap = step.pull, self._measure(here, gradient, step.pull, step.complementarity)[1]
            if is_fresh or self.gap < max(SETTLED, 0.08 * last_gap):
                break
        return step

    def _line_search(self, here: Iterate, gradient: Array, step: Step) -> tuple[Iterate | None, float, float]:
        """The next iterate, the step length and the slope of the merit, objective + penalty * violation.

        The merit falls along the step once the penalty exceeds the multipliers' sum.
        """
        x, least = here.point.x, 2 * step.multipliers.sum()
        self.penalty = penalty = max(least, (self.penalty + least) / 2)
        slope = float(gradient @ step.direction) + step.toll - penalty * here.violation
        if self.working.has_l1:
            slope += self.program.l1 @ (np.abs(x + step.direction) - np.abs(x))
        merit = max(old.objective + penalty * old.violation for old in (*self.recent, here))
        length = 1.0
        while length > 1e-14:
            trial = x + length * step.direction
            moved = self._visit(self.smooth.evaluate(trial), step if length == 1 else None)
            if moved.objective + penalty * moved.violation <= merit + 1e-4 * length * slope + 1e-13 * self._scale(here):
                # Comparing with recent iterates as well lets a full step follow a cone's curve.
                self.recent = [*self.recent[-1:], here] if self.program.cones and length == 1 else []
                return moved, length, slope
            length /= 2 if np.isfinite(moved.objective) and length > 0.1 else 8
        return None, 0.0, slope

    def _visit(self, point: Point, step: Step | None = None) -> Iterate:
        """`step` is the one that ended at this point."""
        margins = self.working.margins(point.x) if step is None else step.margins
        objective = point.value + (float(self.program.l1 @ np.abs(point.x)) if self.working.has_l1 else 0.0)
        violation = max([0.0, *(-slacks.min() for slacks, _ in margins)])
        return Iterate(point, margins, objective, violation, step is not None and step.is_partial)

    def _scale(self, here: Iterate) -> float:
        """What the objective's rounding is relative to."""
        return max(abs(here.objective), objective_floor(self.whole))

    def _size(self, here: Iterate) -> float:
        """What its accuracy is relative to, which is less beside heavy rows."""
        return objective_size(self.whole, here.objective)

    def _least_slope(self, here: Iterate) -> float:
        """A step that gains less is lost in the objective's rounding, and does nothing for the light rows either."""
        return min(1e-15 * self._scale(here), 1e-3 * self.tol * self._size(here))

    def _is_within_rounding(self, here: Iterate) -> bool:
        return self.gap * self._size(here) < self.rounding_gap * self._scale(here)

    def _result(self, status: Status, here: Iterate, iterations: int) -> Result:
        self.end = here.point
        return Result(
            status, here.point.x, self.working.all_duals(), iterations, method="Newton steps on a working set"
        )
