"""The order in which the native methods are tried."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np

from chanceglm.backends.base import Backend, Result
from chanceglm.backends.native import active_set, interior, rounding, screening, stretching
from chanceglm.backends.native.knees import without_knees
from chanceglm.backends.native.smooth import Smooth
from chanceglm.backends.native.start import starting_point
from chanceglm.linalg.layout import Layout
from chanceglm.program import Array, Expansion, Program
from chanceglm.program.memo import FORGETFUL, Memo

MANY_CONE_ENTRIES = 20_000  # from here on a dual vector per cone costs more than a failed attempt without
MOST_DENSE_RETRY = 2500
SHORT_START = 0.1  # seconds; a starting point that takes less is worth finding even after the deadline


@dataclass(frozen=True)
class NativeBackend(Backend):
    """With `shortcuts=False` only the full interior-point method runs."""

    shortcuts: bool = True
    memo: Memo = field(default=FORGETFUL, compare=False, repr=False, kw_only=True)
    name = "native"
    takes_terms = True

    def for_path(self) -> NativeBackend:
        """The backend for a path of problems, each of which starts from the last one's working set and Hessian."""
        return replace(self, memo=Memo())

    def solve(self, program: Program, *, tol: float, time_limit: float | None, start: Array | None) -> Result:
        deadline = np.inf if time_limit is None else time.perf_counter() + time_limit
        tails = Expansion(program, only_tails=True)  # no method has a use for them yet
        expanded = tails.apply()
        with np.errstate(all="ignore"):
            attempts = self._attempts(expanded, tol, deadline, None if start is None else tails.point(start))
            result = _first_success(expanded, attempts)
        return result if result.x is None else replace(result, x=tails.invert(result.x))

    def _attempts(self, program: Program, tol: float, deadline: float, start: Array | None) -> Iterator[Result]:
        if not self.shortcuts:
            yield from _interior_attempts(program, tol, deadline, cones_as_rows=False)
            return
        if is_smooth := active_set.suits(Smooth(program)):
            yield active_set.solve(program, tol, deadline, start, self.memo)
            yield stretching.solve(program, tol, deadline)

        def solve_part(part: Program, aim: float, guess: tuple[Array, float] | None) -> Result:
            by_newton = rounding.solve(part, aim, deadline, None if guess is None else guess[0], FORGETFUL)
            by_interior = islice(_interior_attempts(part, aim, deadline, guess, cones_as_rows=True), 2)
            return _first_success(part, chain([by_newton], by_interior))

        yield screening.solve(program, tol, start, solve_part)
        yield rounding.solve(program, tol, deadline, start, self.memo)
        entries = sum(spread.rows * spread.width for spread in program.spreads() if spread.width > interior.NARROW)
        has_knees = any(loss.function.knee is not None for loss in program.losses)
        for result in _interior_attempts(program, tol, deadline, cones_as_rows=entries > MANY_CONE_ENTRIES):
            if has_knees and result.x is not None and result.status != "time_limit" and is_smooth:
                # Between large targets the knee is narrow, and only Newton steps place the rows within it exactly.
                yield active_set.solve(program, tol, deadline, result.x, self.memo, is_retry=True)
            yield result


def _interior_attempts(
    program: Program, tol: float, deadline: float, guess: tuple[Array, float] | None = None, *, cones_as_rows: bool
) -> Iterator[Result]:
    """`guess` is a point, with the size of the slacks for the attempt with cones as rows."""
    expansion, expanded = Expansion(program), program.expanded
    smooth = without_knees(expanded)
    layout = Layout(smooth, iterate=True)
    if layout.step_seconds > max(deadline - time.perf_counter(), SHORT_START):
        yield Result("time_limit", np.zeros(program.size), message="one step would take longer than the time left")
        return
    x = (
        starting_point(smooth, layout)
        if guess is None
        else np.pad(expansion.point(guess[0]), (0, smooth.size - expanded.size))
    )
    if x is None:
        yield Result("failed", message="no point inside the losses' domain was found")
        return

    def attempt(layout: Layout, slack: float, *, as_rows: bool = False) -> Result:
        result = interior.solve(smooth, layout, x, tol, deadline, cones_as_rows=as_rows, slack=slack, aim=aim)
        return result if result.x is None else replace(result, x=expansion.invert(result.x))

    usual, aim = 1.0, interior.AIM
    if smooth is not expanded:  # the slope of a row near its knee is right only to about the root of the gap
        usual, aim = max(1.0, float(np.abs(x[expanded.size :]).mean())), 1e-3 * aim
    if cones_as_rows:
        yield attempt(layout, usual if guess is None else guess[1], as_rows=True)
    yield attempt(layout, usual)
    is_small = smooth.size <= MOST_DENSE_RETRY
    if is_small and smooth is expanded and len(layout.local) and (layout.is_delicate or layout.unformed):
        layout = Layout(smooth, eliminate=False)
        yield attempt(layout, usual)
    # Steps jam if the answer is much larger than the start foresaw.
    for slack in (1e5, 1e10) if is_small else (1e5,):
        yield attempt(layout, slack)


def _first_success(program: Program, attempts: Iterable[Result]) -> Result:
    """Or else the best failure."""
    iterations, result = 0, Result("failed")
    for attempt in attempts:
        iterations += attempt.iterations
        if attempt.status != "failed":
            return replace(attempt, iterations=iterations)
        if _is_no_worse(program, attempt, result):
            result = attempt
    return replace(result, iterations=iterations)


def _is_no_worse(program: Program, new: Result, old: Result) -> bool:
    """Of two failures, the one nearer to feasible, and then the one with the lower objective."""
    if new.x is None or old.x is None:
        return old.x is None

    def rank(x: Array) -> tuple[float, float]:
        return max([1e-9, *(-slacks.min() for slacks in program.slacks(x))]), program.objective(x)

    return rank(new.x) <= rank(old.x)
