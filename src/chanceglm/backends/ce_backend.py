"""The `ce` backend: cross-entropy search on batch evaluations of a Program."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np

from chanceglm.backends.base import Backend, Result, Status
from chanceglm.backends.completion import Landscape
from chanceglm.program import Array, Program
from chanceglm.program.program import FEATURES
from chanceglm.search import Space, Stopping, make_sampler, run_search
from chanceglm.search.loop import DIVERGED, TIME_LIMIT


@dataclass(frozen=True)
class CrossEntropyBackend(Backend):
    """Takes any Program and uses its values only. It finds good feasible points, and proves nothing about them.

    The settings are those of `chanceglm.cross_entropy`; `sigma` is in the Program's scaled variables.
    """

    name = "ce"
    supports = frozenset(FEATURES)
    proves_optimality = False

    seed: int | None = 0
    sampler: str = "auto"
    sigma: float = 0.3
    population: int | None = None
    elite: float | None = None
    smoothing: float | None = None
    maxiter: int = Stopping.maxiter
    patience: int = Stopping.patience
    progress: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.sigma < np.inf:
            raise ValueError(f"sigma must be positive and finite, not {self.sigma!r}")

    def solve(self, program: Program, *, tol: float, time_limit: float | None, start: Array | None) -> Result:
        began, landscape = time.perf_counter(), Landscape(program)
        sampled, lower, upper = landscape.sampled, landscape.lower, landscape.upper
        first = np.zeros(len(sampled)) if start is None else start[sampled]
        space = Space.within(first, np.full(len(sampled), self.sigma), lower, upper, program.l1[sampled] > 0)
        rng = np.random.default_rng(self.seed)
        sampler = make_sampler(self.sampler, space, rng, self.population, self.elite, self.smoothing)
        left = None if time_limit is None else max(0.0, time_limit - (time.perf_counter() - began))
        stopping = Stopping(self.maxiter if len(sampled) else 1, time_limit=left, ftol=tol, patience=self.patience)
        found = run_search(landscape, space, sampler, stopping, progress=self.progress)

        status: Status = "time_limit" if found.status == TIME_LIMIT else "failed"
        if max(found.violation, landscape.inconsistency) <= 0.01 * tol and found.status != DIVERGED:
            status = "feasible"
        method = f"cross-entropy search over {len(sampled)} of {program.size} variables, {found.nfev} samples"
        return Result(status, landscape.point(found.x), iterations=found.nit, message=found.message, method=method)
