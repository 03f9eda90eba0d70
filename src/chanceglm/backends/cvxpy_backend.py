"""Clarabel, ECOS, SCS and any other solver that cvxpy can call."""

from __future__ import annotations

import io
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from chanceglm.backends.base import Backend, Result, Status
from chanceglm.backends.deadline import Deadline
from chanceglm.backends.sequential import solve_sequentially
from chanceglm.program import Array, Program

STATUSES: dict[str, Status] = {
    "optimal": "optimal",
    "optimal_inaccurate": "feasible",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
}


class CvxpyBackend(Backend):
    """A cvxpy solver by name. `options` go to the solver, and override the ones that we choose."""

    def __init__(self, solver_name: str, **options: Any) -> None:
        self.solver_name = solver_name.upper()
        self.options = options
        self.name = (
            solver_name.lower() if self.solver_name in ("CLARABEL", "ECOS", "SCS") else f"cvxpy:{self.solver_name}"
        )

    def missing(self) -> str | None:
        return None if find_spec(self.name) else f"Install it with: pip install {self.name}"

    def solve(self, program: Program, *, tol: float, time_limit: float | None, start: Array | None) -> Result:
        from chanceglm.backends.cvxpy_form import has_exact_form

        deadline = Deadline(time_limit)

        def solve_conic(conic: Program) -> Result:
            return self._solve_conic(conic, tol, deadline)

        if all(map(has_exact_form, program.losses)):
            result = solve_conic(program)
            if "smooth" not in program.needs or result.status not in ("failed", "feasible"):
                return result
        return solve_sequentially(program, solve_conic, tol=tol, deadline=deadline)

    def _solve_conic(self, program: Program, tol: float, deadline: Deadline) -> Result:
        from chanceglm.backends.cvxpy_form import cvxpy_form

        aim = tol / 100
        options = {
            "CLARABEL": {"tol_gap_abs": aim, "tol_gap_rel": aim, "tol_feas": aim},
            "ECOS": {"abstol": aim, "reltol": aim, "feastol": aim},
            "SCS": {"eps_abs": aim, "eps_rel": aim},
        }.get(self.solver_name, {}) | self.options
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            form = cvxpy_form(program)
            data, chain, inverse = form.problem.get_problem_data(self.solver_name, solver_opts=options)
            solution = chain.invert(chain.solve_via_data(form.problem, data, solver_opts=options), inverse)
            status = STATUSES.get(solution.status, "failed")
            result = Result(status, None, None, solution.attr.get("num_iters") or 0, solution.status, self.name)
            if not solution.primal_vars:
                return result
            form.problem.unpack(solution)
        return replace(result, x=form.x.value, duals=form.duals())
