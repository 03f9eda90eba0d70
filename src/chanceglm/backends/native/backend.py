"""The order in which the native methods are tried."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from chanceglm.backends.base import Backend, Result
from chanceglm.backends.native import active_set, interior
from chanceglm.backends.native.folding import fold
from chanceglm.backends.native.layout import Layout
from chanceglm.backends.native.start import starting_point
from chanceglm.program import Array, Program

MANY_CONE_ENTRIES = 20_000  # from here on a dual vector per cone costs more than a failed attempt without
MOST_DENSE_RETRY = 2500


@dataclass(frozen=True)
class NativeBackend(Backend):
    """With `shortcuts=False` only the full interior-point method runs."""

    shortcuts: bool = True
    name = "native"

    def solve(self, program: Program, *, tol: float, time_limit: float | None, start: Array | None) -> Result:
        deadline = np.inf if time_limit is None else time.perf_counter() + time_limit
        iterations, result = 0, Result("failed")
        with np.errstate(all="ignore"):
            for attempt in self._attempts(program, tol, deadline, start):
                iterations += attempt.iterations
                if attempt.status != "failed":
                    return replace(attempt, iterations=iterations)
                if _is_no_worse(program, attempt, result):
                    result = attempt
        return replace(result, iterations=iterations)

    def _attempts(self, program: Program, tol: float, deadline: float, start: Array | None) -> Iterator[Result]:
        if self.shortcuts:
            folded = fold(program)
            if active_set.suits(folded.smooth):
                inner_start = None if start is None else start[folded.keep]
                yield folded.unfolded(active_set.solve(folded.smooth, tol, deadline, inner_start))
        smooth = program.without_l1()
        layout = Layout(smooth, iterate=True)
        x = starting_point(smooth, layout)
        if x is None:
            yield Result("failed", message="no point inside the losses' domain was found")
            return
        wide = [cone for cone in program.cones if cone.spread.width > interior.NARROW]
        if self.shortcuts and sum(cone.rows * cone.spread.width for cone in wide) > MANY_CONE_ENTRIES:
            yield _truncated(interior.solve(smooth, layout, x, tol, deadline, cones_as_rows=True), program)
        yield _truncated(interior.solve(smooth, layout, x, tol, deadline), program)
        if len(layout.local) and (layout.is_delicate or layout.unformed) and smooth.size <= MOST_DENSE_RETRY:
            layout = Layout(smooth, eliminate=False)
            yield _truncated(interior.solve(smooth, layout, x, tol, deadline), program)
        # Steps jam if the answer is much larger than the start foresaw.
        for slack in (1e5, 1e10) if smooth.size <= MOST_DENSE_RETRY else (1e5,):
            yield _truncated(interior.solve(smooth, layout, x, tol, deadline, slack=slack), program)


def _is_no_worse(program: Program, new: Result, old: Result) -> bool:
    """Of two failures, the one nearer to feasible, and then the one with the lower objective."""
    if new.x is None or old.x is None:
        return old.x is None

    def rank(x: Array) -> tuple[float, float]:
        return max([1e-9, *(-slacks.min() for slacks in program.slacks(x))]), program.objective(x)

    return rank(new.x) <= rank(old.x)


def _truncated(result: Result, program: Program) -> Result:
    """Without what `without_l1` appended."""
    if result.x is None or result.duals is None:
        return result
    duals = replace(result.duals, inequalities=result.duals.inequalities[: len(program.inequalities)])
    return replace(result, x=result.x[: program.size], duals=duals)
