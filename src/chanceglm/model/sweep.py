"""Many solves at once: one backend along a path of problems, or one problem on many backends."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from math import isfinite
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from chanceglm.backends.base import Backend
from chanceglm.backends.registry import backend_names, get_backend
from chanceglm.errors import AccuracyWarning, SolveError
from chanceglm.language.expressions import Values, Variable
from chanceglm.language.reuse import sharing_data
from chanceglm.model.extrapolation import extrapolated
from chanceglm.model.problem import Problem
from chanceglm.model.solution import Solution
from chanceglm.model.solving import Options, carried_values, solve_problem
from chanceglm.program.memo import Memo

if TYPE_CHECKING:
    import pandas as pd

MOST_POINTS = 5  # earlier solutions from which the next is predicted


class Sweep(list[Solution]):
    """The solutions in order, with their `values`. `failures` pairs each skipped value with its error."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[Any] = []
        self.failures: list[tuple[Any, SolveError]] = []

    @property
    def table(self) -> pd.DataFrame:
        """The status, objective and time at each value."""
        import pandas as pd

        rows = [(value, s.status, s.objective, s.time) for value, s in zip(self.values, self, strict=True)]
        return pd.DataFrame(rows, columns=["value", "status", "objective", "time"])

    @property
    def coefficients(self) -> pd.DataFrame:
        """A row of named coefficients for each value."""
        import pandas as pd

        return pd.DataFrame([s.coefficients for s in self], index=pd.Index(self.values, name="value"))

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False)


def sweep(
    make_problem: Callable[[Any], Problem],
    values: Iterable[Any],
    backend: str | Backend = "auto",
    *,
    tol: float = 1e-6,
    time_limit: float | None = None,
    skip_failures: bool = False,
) -> Sweep:
    """Solve `make_problem(value)` for each value in turn, each from where the last solutions point."""
    path, memo, options = Sweep(), Memo(), Options(backend, tol, time_limit)
    for value in values:
        with sharing_data(memo):
            problem = make_problem(value)
        if not isinstance(problem, Problem):
            raise TypeError(f"make_problem must return a Problem, but for {value!r} returned {problem!r}")
        try:
            path.append(solve_problem(problem, options, _predicted(path, problem, value), memo))
            path.values.append(value)
        except SolveError as error:
            error.add_note(f"This was the sweep's problem for the value {value!r}.")
            if not skip_failures:
                raise
            path.failures.append((value, error))
    return path


def _predicted(path: Sweep, problem: Problem, value: Any) -> Values | None:
    """The polynomial through the last solutions, at `value`; or the last solution where that would be rash."""
    latest = slice(None, -MOST_POINTS - 1, -1)
    history, knots = [carried_values(s, problem) for s in path[latest]], path.values[latest]
    keys = [variable.key for variable in problem.variables if all(variable.key in values for values in history)]
    if len(history) < 2 or not keys or not all(isinstance(v, float | Real) and isfinite(v) for v in (*knots, value)):
        return history[0] if history else None
    points = np.array([np.concatenate([values[key] for key in keys]) for values in history])
    ahead, first = np.where(points[0] == 0, 0.0, extrapolated([*map(float, knots)], points, float(value))), 0
    return {key: ahead[first : (first := first + len(history[0][key]))] for key in keys}


@cache
def _warm_up(backend: str) -> None:
    with suppress(SolveError), warnings.catch_warnings(action="ignore"):
        unknown = Variable()
        Problem(unknown, [unknown >= 1, unknown <= 2]).solve(backend)


def compare(
    problem: Problem,
    backends: Iterable[str | Backend] | None = None,
    *,
    tol: float = 1e-6,
    time_limit: float | None = None,
) -> pd.DataFrame:
    """A row per backend, by default every installed one. Refusals and failures stay in the table.

    `time` is the seconds to solve and verify; compiling, and a named backend's first imports, are off the clock.
    """
    import pandas as pd

    if backends is None:
        backends = [name for name in backend_names() if not get_backend(name).missing()]
    problem.compile()
    rows: list[tuple[Any, ...]] = []
    for choice in [backends] if isinstance(backends, str | Backend) else backends:
        name = choice if choice == "auto" else get_backend(choice).name
        if isinstance(choice, str):
            _warm_up(choice)
        began = time.perf_counter()
        try:
            with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
                s = problem.solve(choice, tol=tol, time_limit=time_limit)
            rows.append(
                (name, s.status, s.objective, s.violation, s.solve_time + s.verify_time, s.iterations, s.method)
            )
        except SolveError as error:
            status = type(error).__name__.removesuffix("Error").lower().replace("solve", "failed")
            rows.append((name, status, np.nan, np.nan, time.perf_counter() - began, 0, str(error)))
    return pd.DataFrame(rows, columns=["backend", "status", "objective", "violation", "time", "iterations", "note"])
