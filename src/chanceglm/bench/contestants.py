"""The contract of a contestant, and the contestant that any Backend makes."""

from __future__ import annotations

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from chanceglm.backends.base import Backend
from chanceglm.backends.registry import get_backend
from chanceglm.bench.cases import Arrays, Case
from chanceglm.errors import AccuracyWarning
from chanceglm.model.solution import Solution


@dataclass(frozen=True)
class Answer:
    """The `values` of the variables by name, or a `verdict`: "infeasible", "unbounded", "separated" or "overlap".

    The benchmark times the whole call. What is not `compile_time` or `verify_time` counts as solving.
    """

    values: Mapping[str, Any] = field(default_factory=dict)
    verdict: str | None = None
    compile_time: float = 0.0
    verify_time: float = 0.0
    iterations: int = 0
    message: str = ""
    #: In place of `values`, from a contestant that goes through `Problem.solve`.
    solution: Solution | None = None


class Contestant(ABC):
    """Anything that answers a case from its arrays. Import optional packages inside `solve`."""

    name: str
    #: The kinds of case that it takes; None for all.
    kinds: Collection[str] | None = None
    #: Import names. Without one of them the contestant is listed as missing; their versions are recorded.
    packages: tuple[str, ...] = ()
    #: How often an answer that falls short is tried again, at a tenth of the `tol`. Only the last try is reported.
    retries: int = 0
    fingerprint: str = ""

    def missing(self) -> str | None:
        """None if the contestant can run here, else the reason."""
        absent = [package for package in self.packages if find_spec(package) is None]
        return f"not installed: {', '.join(absent)}; run `pip install {' '.join(absent)}`" if absent else None

    @abstractmethod
    def solve(self, case: Case, arrays: Arrays, *, tol: float, time_limit: float) -> Answer:
        """Aim at relative accuracy `tol`. The process is killed after `time_limit` seconds. Leave `arrays` as they are.

        Raise a SolveError for no answer.
        """


class BackendContestant(Contestant):
    """Declares the Problem, then compiles, solves and verifies it, as a user of `Problem.solve` would."""

    def __init__(self, backend: str | Backend, name: str | None = None) -> None:
        self.backend = get_backend(backend)
        self.name = name or self.backend.name

    def missing(self) -> str | None:
        return self.backend.missing()

    def solve(self, case: Case, arrays: Arrays, *, tol: float, time_limit: float) -> Answer:
        if case.verdict is not None:
            return Answer(verdict=case.verdict(self.backend, **arrays))
        began = time.perf_counter()
        problem = case.declare(**arrays)
        declaring = time.perf_counter() - began
        # A search has an answer at any moment, so it is told to stop in good time.
        limit = None if self.backend.proves_optimality else 0.7 * time_limit
        with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
            solution = problem.solve(self.backend, tol=tol, time_limit=limit)
        return Answer(
            compile_time=declaring + solution.compile_time,
            verify_time=solution.verify_time,
            iterations=solution.iterations,
            message=solution.method,
            solution=solution,
        )
