"""What differs between cvxpy's solvers: their packages, and the names and values of their settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from chanceglm.program import Program
from chanceglm.program.optimality import objective_floor


@dataclass(frozen=True)
class SolverProfile:
    package: str | None = None
    #: The settings for relative accuracy and feasibility.
    tolerances: tuple[str, ...] = ()
    #: The setting for the duality gap in the objective's units.
    absolute_gap: str | None = None
    #: What the tolerances are multiplied by if there are constraints, for a solver that only just meets them.
    caution: float = 1.0
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: Settings for a program with smooth losses, on which sequential steps can take over.
    smooth_settings: Mapping[str, Any] = field(default_factory=dict)
    time_setting: str | None = None
    #: For a solver with no clock: the iteration limit that stands in for one.
    iteration_setting: str | None = None
    #: It writes to standard output even when told not to.
    prints_anyway: bool = False
    first_order: bool = False

    def options(self, program: Program, aim: float, unit: float) -> dict[str, Any]:
        caution = self.caution if program.inequalities or program.equalities or program.cones else 1.0
        options = {**self.settings, **dict.fromkeys(self.tolerances, caution * aim)}
        if self.absolute_gap:
            options[self.absolute_gap] = aim * objective_floor(program) / unit
        return {**options, **self.smooth_settings} if "smooth" in program.needs else options


PROFILES = {
    "CLARABEL": SolverProfile("clarabel", ("tol_gap_rel", "tol_feas"), "tol_gap_abs", time_setting="time_limit"),
    "ECOS": SolverProfile(
        "ecos", ("reltol", "feastol"), "abstol", settings={"max_iters": 100}, iteration_setting="max_iters"
    ),
    "SCS": SolverProfile(
        "scs",
        ("eps_abs", "eps_rel"),
        caution=0.3,
        settings={"max_iters": 20_000},
        smooth_settings={"max_iters": 1500},
        time_setting="time_limit_secs",
        first_order=True,
        prints_anyway=True,
    ),
    "OSQP": SolverProfile(
        "osqp", ("eps_abs", "eps_rel"), settings={"max_iter": 100_000}, time_setting="time_limit", prints_anyway=True
    ),
    "HIGHS": SolverProfile("highspy", time_setting="time_limit"),
    "CVXOPT": SolverProfile(
        "cvxopt", ("reltol", "feastol"), "abstol", settings={"max_iters": 100}, iteration_setting="max_iters"
    ),
}
BY_OWN_NAME = ("CLARABEL", "ECOS", "SCS")
