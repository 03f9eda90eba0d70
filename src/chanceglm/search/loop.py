"""The generation loop, its stopping rules and its record."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import OptimizeResult
from tqdm.auto import tqdm

from chanceglm.search.space import Array, Evaluate, Sampler, Scores, Space

CONVERGED, ITERATION_LIMIT, EVALUATION_LIMIT, TIME_LIMIT, CALLBACK, NO_POINT, DIVERGED = range(7)
HISTORY = ["nit", "nfev", "seconds", "fun", "violation", "elite", "spread", "nonzeros"]
MAX_SPREAD = 1e50


@dataclass(frozen=True)
class Stopping:
    """When a search ends. `cross_entropy` describes each rule."""

    maxiter: int = 5000
    maxfev: int | None = None
    time_limit: float | None = None
    target: float | None = None
    ftol: float = 1e-8
    xtol: float = 1e-12
    patience: int = 30

    def __post_init__(self) -> None:
        least = {"maxiter": 1, "maxfev": 1, "time_limit": 0, "target": -np.inf, "ftol": 0, "xtol": 0, "patience": 1}
        for name, bound in least.items():
            value = getattr(self, name)
            if value is None and name in ("maxfev", "time_limit", "target"):
                continue
            if not isinstance(value, Real) or not float(value) >= bound:
                raise ValueError(f"{name} must be a number of at least {bound}, not {value!r}")

    def verdict(self, history: list[dict[str, Any]]) -> tuple[int, str] | None:
        now = history[-1]
        if self.target is not None and now["violation"] == 0 and now["fun"] <= self.target:
            return CONVERGED, "The target value was reached."
        if now["spread"] > MAX_SPREAD:
            return DIVERGED, "The samples spread without limit: the function may have no minimum."
        if now["spread"] <= self.xtol:
            return CONVERGED, "The samples' spread fell below xtol."
        if len(history) > self.patience and self._is_level(history[-int(self.patience) - 1 :]):
            return CONVERGED, f"The values changed by less than ftol over {self.patience} generations."
        if now["nit"] >= self.maxiter:
            return ITERATION_LIMIT, "The search reached maxiter."
        if self.maxfev is not None and now["nfev"] >= self.maxfev:
            return EVALUATION_LIMIT, "The search reached maxfev."
        if self.time_limit is not None and now["seconds"] >= self.time_limit:
            return TIME_LIMIT, "The search reached time_limit."
        return None

    def _is_level(self, recent: list[dict[str, Any]]) -> bool:
        """Whether neither the best point nor the elite moves. A lucky early point alone does not end a search."""
        first, now = recent[0], recent[-1]
        if now["violation"] > 0:
            return first["violation"] - now["violation"] <= self.ftol * now["violation"] and now["spread"] < 1e-6
        slack = self.ftol * abs(now["fun"])
        return (
            first["violation"] == 0
            and first["fun"] - now["fun"] <= slack
            and abs(first["elite"] - now["elite"]) <= slack
            and abs(recent[len(recent) // 2]["elite"] - now["elite"]) <= slack
        )


class Incumbent:
    """Wraps an evaluation, to count the points and keep the best."""

    def __init__(self, evaluate: Evaluate, start: Array) -> None:
        self.evaluate, self.x = evaluate, start.copy()
        self.fun, self.violation, self.nfev = np.inf, np.inf, 0

    def __call__(self, coordinates: Array, points: Array) -> Scores:
        scores = self.evaluate(coordinates, points)
        self.nfev += points.shape[1]
        best = scores.order()[0]
        if (scores.violations[best], scores.values[best]) < (self.violation, self.fun):
            self.fun, self.violation = float(scores.values[best]), float(scores.violations[best])
            self.x = np.zeros(len(self.x))
            self.x[coordinates] = points[:, best]
        return scores

    def result(self, **fields: Any) -> OptimizeResult:
        return OptimizeResult(x=self.x.copy(), fun=self.fun, violation=self.violation, nfev=self.nfev, **fields)


def run_search(
    evaluate: Evaluate,
    space: Space,
    sampler: Sampler,
    stopping: Stopping,
    callback: Callable[[OptimizeResult], Any] | None = None,
    progress: bool = False,
) -> OptimizeResult:
    """Run generations until a rule stops them. The result is the best point ever scored, the start included."""
    began, best = time.perf_counter(), Incumbent(evaluate, space.start)
    best(np.arange(space.size), space.start[:, None].copy())
    history: list[dict[str, Any]] = []
    verdict = None
    with tqdm(desc="cross-entropy", unit=" generations", disable=not progress) as bar:
        while verdict is None:
            elite = sampler.step(best)
            record = (
                *(len(history) + 1, best.nfev, time.perf_counter() - began, best.fun, best.violation),
                *(float(elite.values[len(elite.values) // 2]), sampler.spread, np.count_nonzero(best.x)),
            )
            history.append(dict(zip(HISTORY, record, strict=True)))
            bar.set_postfix_str(f"best {best.fun:.8g}", refresh=False)
            bar.update()
            verdict = stopping.verdict(history)
            if callback is not None and _asks_to_stop(callback, best.result(nit=len(history))):
                verdict = verdict or (CALLBACK, "The callback stopped the search.")
    status, message = verdict
    if best.violation > 0:
        found = "met the constraints" if np.isfinite(best.fun) else "had a finite value"
        status, message = NO_POINT if status in (CONVERGED, DIVERGED) else status, f"No sample {found}. {message}"
    table = pd.DataFrame(history)
    return best.result(nit=len(history), success=status == CONVERGED, status=status, message=message, history=table)


def _asks_to_stop(callback: Callable[[OptimizeResult], Any], state: OptimizeResult) -> bool:
    try:
        return bool(callback(state))
    except StopIteration:
        return True
