"""The contract of a backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from chanceglm.program import Array, Duals, Program

Status: TypeAlias = Literal["optimal", "feasible", "infeasible", "unbounded", "time_limit", "failed"]

CONVEX = frozenset({"quadratic", "smooth", "cones"})


@dataclass(frozen=True, eq=False)
class Result:
    """What a backend claims. The verifier decides what the user is told.

    Give the best point found whatever the status. With `duals` optimality is checked directly; without them,
    against a native solve. `message` keeps the solver's own words, and `method` says how it went about it.
    """

    status: Status
    x: Array | None = None
    duals: Duals | None = None
    iterations: int = 0
    message: str = ""
    method: str = ""


class Backend(ABC):
    """A solver of Programs. `supports` holds the keys of `chanceglm.program.program.FEATURES` that it takes."""

    name: str
    supports: frozenset[str] = CONVEX
    proves_optimality: bool = True

    def missing(self) -> str | None:
        """None if the backend can run here, else a sentence with the line that installs it."""
        return None

    @abstractmethod
    def solve(self, program: Program, *, tol: float, time_limit: float | None, start: Array | None) -> Result:
        """Minimise the program. The answer must pass a check at relative accuracy `tol`, so aim well below it."""


def require_known_options(solver: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raise a TypeError for an option that the solver would ignore in silence."""
    for name in given:
        if name not in known:
            raise TypeError(f"{solver} has no option {name!r}; its options are {', '.join(sorted(known))}")
