"""What differs between cvxpy's solvers: their packages, and the names and values of their settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class SolverProfile:
    """`tolerances` maps each setting to its share of the requested accuracy."""

    package: str | None = None
    tolerances: Mapping[str, float] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    time_setting: str | None = None
    #: For a solver with no clock: the iteration limit that stands in for one.
    iteration_setting: str | None = None

    def options(self, tol: float) -> dict[str, Any]:
        return {**self.settings, **{name: share * tol for name, share in self.tolerances.items()}}


PROFILES = {
    "CLARABEL": SolverProfile(
        "clarabel", {"tol_gap_abs": 1e-2, "tol_gap_rel": 1e-2, "tol_feas": 1e-2}, time_setting="time_limit"
    ),
    "ECOS": SolverProfile(
        "ecos", {"abstol": 1e-2, "reltol": 1e-2, "feastol": 1e-2}, {"max_iters": 200}, iteration_setting="max_iters"
    ),
    "SCS": SolverProfile("scs", {"eps_abs": 1e-2, "eps_rel": 1e-2}, time_setting="time_limit_secs"),
    "OSQP": SolverProfile("osqp", {"eps_abs": 1e-2, "eps_rel": 1e-2}, {"max_iter": 100_000}, "time_limit"),
    "HIGHS": SolverProfile("highspy", time_setting="time_limit"),
    "CVXOPT": SolverProfile(
        "cvxopt", {"abstol": 1e-2, "reltol": 1e-2, "feastol": 1e-2}, {"max_iters": 100}, iteration_setting="max_iters"
    ),
}
BY_OWN_NAME = ("CLARABEL", "ECOS", "SCS")
