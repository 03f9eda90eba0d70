"""Newton steps for a sum of kinks: on ever less rounded kinks, and then on the kinks themselves.

A rounded kink is a parabola across a window of margins. Once the window holds a few rows for each variable,
the optimum is only a few kinks away.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.backends.native.active_set import INSET, Search, suits
from chanceglm.backends.native.kinks import only_kinks
from chanceglm.backends.native.near_kinks import NearKinks
from chanceglm.backends.native.smooth import Smooth
from chanceglm.backends.native.start import least_squares_fit
from chanceglm.backends.native.working_set import Iterate, Step
from chanceglm.program import Array, Expansion, Loss, LossFunction, MarginLoss, Program, Squares
from chanceglm.program.memo import Memo

METHOD = "Newton steps on rounded, then exact kinks"
LEAST_ROWS = 10
LAST_WINDOW = 20  # rows for each variable
NEAR_ROWS = 12  # likewise, in an exact step
MOST_COLUMNS, MOST_L1_COLUMNS = 200, 60
SMALL = 1_000_000  # entries
NARROWING = 8
STEPS_PER_WINDOW = 3
MOST_EXACT_STEPS = 9
MOST_STEPS = 40
MOST_CRAWLS = 4


def solve(program: Program, tol: float, deadline: float, start: Array | None, memo: Memo) -> Result:
    """A failure means that the program has no sum of kinks in few variables, or that its optimum is at an apex."""
    if only_kinks(program, LEAST_ROWS) is None or not _suits(program):
        return Result("failed")
    earlier: list[Search] = memo.recall("kinks", lambda: [rows.rows for rows in program.maps()], list)
    descent = Descent(program, tol, deadline, earlier[0] if earlier else None)
    result, last = descent.run(start), descent.last
    earlier[:] = [last] if last and result.status == "optimal" else []
    if result.status == "failed" or last is None or last.end is None:
        return Result("failed", iterations=descent.iterations)
    duals = None
    if isinstance(last.working, NearKinks) and result.duals is not None:
        others = last.margin_multipliers()[:-1] if program.margin_losses else []
        duals = Expansion(program).duals(result.duals, [last.working.multipliers(last.end), *others])
    return Result(result.status, last.end.x, duals, descent.iterations, "", METHOD)


def _suits(program: Program) -> bool:
    """The near kinks are held as a dense matrix, and all may be near."""
    rows = program.kinks[0].margins.bound
    is_narrow = rows.size <= min(rows.rows, MOST_L1_COLUMNS if program.l1.any() else MOST_COLUMNS)
    is_small = rows.rows * rows.size <= max(SMALL, 10 * rows.stored_entries)
    return is_narrow and is_small and suits(_rounded(program, 0.0))


@dataclass(frozen=True)
class Kink:
    """max(0, -eta), rounded where |eta| < width: as much of a loss function as Newton steps need."""

    width: float
    domain = (-np.inf, np.inf)

    def value(self, y: Array, eta: Array) -> Array:
        if not self.width:
            return np.maximum(-eta, 0.0)
        within = eta.clip(-self.width, self.width)
        return (within - self.width) ** 2 / (4 * self.width) + np.maximum(within - eta, 0.0)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Rows beyond the window get a little curvature, for a variable that has no row within it."""
        if not self.width:
            return np.where(eta < 0, -1.0, 0.0), np.zeros(len(eta))
        squares = (ratio := eta / self.width) * ratio
        return 0.5 * ratio.clip(-1.0, 1.0) - 0.5, np.where(squares < 1, 0.5, 0.02 / squares) / self.width


def _rounded(program: Program, width: float) -> Smooth:
    """The objective with its kinks as the last loss of a margin."""
    kinks = program.kinks[0]
    zeros = np.zeros(len(kinks.cost))
    term = MarginLoss(Loss(cast(LossFunction, Kink(width)), zeros, kinks.cost, ()), kinks.margins, zeros + 1, zeros)
    return Smooth(replace(program, kinks=(), margin_losses=(*program.margin_losses, term)))


class RoundedSearch(Search):
    """It has arrived once a whole step moves the margins by less than the window."""

    negligible_gap = 0.0

    def __init__(self, program: Program, window: float, deadline: float) -> None:
        super().__init__(_rounded(program, window), 1e-6, deadline)
        self.window, self.is_settled, self.crawls = window, False, 0
        self.feasibility, self.long_step = 1e-3, np.inf

    def _has_arrived(self, here: Iterate, gradient: Array, size: float) -> bool:
        return self.is_settled

    def _line_search(self, here: Iterate, gradient: Array, step: Step) -> tuple[Iterate | None, float, float]:
        moved, length, slope = super()._line_search(here, gradient, step)
        self.crawls += length < 0.1
        if moved is not None:
            movement = np.abs(moved.point.margins[-1] - here.point.margins[-1]).mean()
            self.is_settled = movement < 0.7 * length * self.window
        return moved, length, slope


class ExactSearch(Search):
    working: NearKinks
    negligible_gap, rounding_gap = 0.0, 1.0

    def __init__(self, program: Program, count: int, tol: float, deadline: float) -> None:
        super().__init__(_rounded(program, 0.0), tol, deadline, NearKinks(program, count, INSET * tol))
        self.is_costly = False  # a gradient that jumps cannot update a kept Hessian

    def _newton_step(self, here: Iterate, gradient: Array, *, is_warm: bool) -> Step | None:
        here.point.firsts[-1] = -self.working.multipliers(here.point)  # which weigh the cones' curvature
        is_tied = len(self.working.near) and self.working.active is None  # steps then wander among the optima
        # What outliers add to the objective is no reason to place the other rows less well.
        self.negligible_gap = (0.1 if is_tied else 1e-3) / max(1.0, abs(here.objective) / self.working.cost.sum())
        return super()._newton_step(here, gradient, is_warm=is_warm)


@dataclass(eq=False)
class Descent:
    """The searches in turn. Each takes its working set from the `last`."""

    program: Program
    tol: float
    deadline: float
    last: Search | None
    iterations: int = 0

    def run(self, x: Array | None) -> Result:
        program, kinks = self.program, self.program.kinks[0]
        rows = kinks.margins.rows
        if x is None:
            squares = Loss(Squares(), np.zeros(rows), kinks.cost, (kinks.margins.bound,))
            fit = least_squares_fit(Smooth(replace(program, kinks=(), losses=(*program.losses, squares))))
            is_short = kinks.margins.spread is None and rows <= 6 * len(fit) + 200
            return self._exact(fit, rows) if is_short else self._narrow(fit, rows // 3)
        if (result := self._exact(x, NEAR_ROWS * len(x))).status != "failed":
            return result
        return self._narrow(x, rows // 3)

    def _narrow(self, x: Array, count: int) -> Result:
        """From a window of `count` rows."""
        program, kinks = self.program, self.program.kinks[0]
        fewest, window, before, crawls = LAST_WINDOW * len(x), np.inf, np.inf, 0
        distances, is_settled = np.abs(kinks.margins.evaluate(x)[0]), True
        while self.iterations < MOST_STEPS and crawls < MOST_CRAWLS:
            if is_settled:
                window = max(min(window, float(np.partition(distances, count)[count])), 1e-12)
            result = self._search(search := RoundedSearch(program, window, self.deadline), x, STEPS_PER_WINDOW)
            if result.status == "time_limit":
                return result
            if search.end is None or (result.status == "failed" and result.iterations < STEPS_PER_WINDOW):
                break
            x, distances, crawls = search.end.x, np.abs(search.end.margins[-1]), crawls + search.crawls
            if not (is_settled := search.is_settled or result.status == "optimal"):
                continue
            within = int(np.count_nonzero(distances < window))
            if within > 0.7 * before:  # tied rows stay in any window
                return self._exact(x, within + fewest)
            if within <= 1.5 * fewest:
                return self._exact(x, NEAR_ROWS * len(x))
            before, count = within, max(within // NARROWING, min(within // 3, fewest))
        # Steps crawl at an apex, and on a variable that few rows have.
        return Result("failed") if program.spreads() else self._exact(x, 2 * fewest)

    def _exact(self, x: Array, count: int) -> Result:
        return self._search(ExactSearch(self.program, count, self.tol, self.deadline), x, MOST_EXACT_STEPS)

    def _search(self, search: Search, x: Array, steps: int) -> Result:
        search.whole = self.program
        if self.last is not None and self.last.shape() == search.shape():
            search.follow(self.last, with_hessian=False)
        if not np.isfinite((point := search.smooth.evaluate(x)).value):
            return Result("failed")
        result = search.run(point, steps)
        self.iterations, self.last = self.iterations + result.iterations, self.last if result.x is None else search
        return result
