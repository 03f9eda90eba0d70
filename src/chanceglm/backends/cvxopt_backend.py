"""CVXOPT's own solvers: `conelp` for linear objectives, `coneqp` for quadratic ones and `cp` for smooth ones."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from chanceglm.backends.base import Backend, Result, Status
from chanceglm.backends.cvxopt_kkt import StandardForm, factorised, flat_view, newton_solver
from chanceglm.backends.deadline import Deadline
from chanceglm.backends.sequential import Expansion, solve_sequentially, solve_with_second_attempt, starting_eta
from chanceglm.program import Array, Program

# Any other status is a failure.
STATUSES: dict[str, Status] = {"optimal": "optimal", "primal infeasible": "infeasible", "dual infeasible": "unbounded"}
MAX_EVALUATIONS_PER_STEP = 300  # cp's line search has no limit of its own


class CvxoptBackend(Backend):
    """`options` are those of `cvxopt.solvers.options`, and override the ones that we choose."""

    name = "cvxopt"

    def __init__(self, **options: Any) -> None:
        self.options = options

    def missing(self) -> str | None:
        return None if find_spec("cvxopt") else "Backend 'cvxopt' is not installed; run `pip install cvxopt`."

    def solve(self, program: Program, *, tol: float, time_limit: float | None, start: Array | None) -> Result:
        deadline = Deadline(time_limit)
        solve_directly = partial(self._solve_directly, tol=tol, deadline=deadline)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            if any(np.isfinite(loss.function.domain).any() for loss in program.losses):  # cp must start inside it
                return solve_sequentially(program, solve_directly, tol=tol, deadline=deadline)
            return solve_with_second_attempt(program, solve_directly, tol=tol, deadline=deadline)

    def _solve_directly(self, program: Program, tol: float, deadline: Deadline) -> Result:
        result = _Run(program, tol, deadline, self.options).result()
        if result.status == "failed" and result.method == "coneqp":
            # Only conelp gives certificates. The constraints alone may have one.
            constraints = Program.minimising(np.zeros(program.size))
            constraints = replace(constraints, inequalities=program.inequalities, equalities=program.equalities)
            alone = _Run(replace(constraints, cones=program.cones), tol, deadline, self.options).result()
            return alone if alone.status == "infeasible" else result
        return result


class _Run:
    """One call of a CVXOPT solver, on the objective divided by `unit`."""

    def __init__(self, program: Program, tol: float, deadline: Deadline, options: dict[str, Any]) -> None:
        self.given, self.program = program, program.without_l1()
        self.form = StandardForm(self.program)
        self.tol, self.deadline, self.options = tol, deadline, options
        self.iterations = self.evaluations = 0
        self.unit = 1.0

    def result(self) -> Result:
        needs = self.program.needs
        solver = self._cp if "smooth" in needs else self._coneqp if "quadratic" in needs else self._conelp
        method = solver.__name__.lstrip("_")
        try:
            found = solver()
        except (ArithmeticError, ValueError) as error:  # how CVXOPT reports a singular system or a point off a cone
            status: Status = "time_limit" if self.deadline.passed else "failed"
            return Result(status, iterations=self.iterations, message=str(error), method=method)
        status = STATUSES.get(found["status"], "time_limit" if self.deadline.passed else "failed")
        if status == "optimal" and max(found["primal infeasibility"], found["dual infeasibility"]) > self.tol:
            status = "failed"  # CVXOPT trusts its first linear solve, which has no solution if equalities conflict
        result = Result(status, None, None, self.iterations, found["status"], method)
        if status in ("infeasible", "unbounded"):
            return result
        y, z = (self.unit * flat_view(part) for part in (found["y"], found["zl" if method == "cp" else "z"]))
        x = flat_view(found["x"])[: self.given.size].copy()
        return replace(result, x=x, duals=self.form.duals(y, z, len(self.given.inequalities)))

    def _arguments(self) -> dict[str, Any]:
        from cvxopt import matrix

        form, aim = self.form, self.tol / 100
        options = {"show_progress": False, "abstol": aim / self.unit, "reltol": aim, "feastol": aim, "refinement": 1}
        return {
            "G": _operator(form.product, form.adjoint),
            "h": matrix(form.h, (len(form.h), 1), "d"),
            "dims": form.dims,
            "A": _operator(form.equalities.linear, form.equalities.adjoint),
            "b": matrix(-form.equalities.offset, (form.equalities.rows, 1), "d"),
            "options": options | self.options,
        }

    def _newton(self, hessian: Any, scaling: dict[str, Any]) -> Callable[[Any, Any, Any], None]:
        if self.deadline.passed:
            raise ArithmeticError("the time limit passed")  # on which CVXOPT returns its current point
        self.iterations, self.evaluations = self.iterations + 1, 0
        return newton_solver(self.form, hessian, scaling)

    def _conelp(self) -> dict[str, Any]:
        from cvxopt import matrix, solvers

        newton = partial(self._newton, self.form.gram([]))
        return solvers.conelp(matrix(self.program.linear / self.unit), kktsolver=newton, **self._arguments())

    def _coneqp(self) -> dict[str, Any]:
        from cvxopt import matrix, solvers

        hessian = self.form.hessian([loss.weights for loss in self.program.losses]) / self.unit
        linear = matrix(self.program.gradient(np.zeros(self.program.size)) / self.unit)
        newton = partial(self._newton, hessian)
        return solvers.coneqp(_operator(hessian.dot), linear, kktsolver=newton, **self._arguments())

    def _cp(self) -> dict[str, Any]:
        from cvxopt import matrix, solvers

        start = self._least_squares_start()
        objective = _Objective(self.form)
        self.unit = self.program.objective_unit

        def evaluate(x: Any = None, z: Any = None) -> Any:
            if x is None:
                return 0, matrix(start)
            self.evaluations += 1
            if self.evaluations > MAX_EVALUATIONS_PER_STEP:
                raise ArithmeticError("the line search stalled")
            objective.move_to(flat_view(x))
            if not np.isfinite(objective.value + objective.gradient.sum()):
                return None
            answer = (objective.value / self.unit, matrix(objective.gradient[None, :] / self.unit))
            return answer if z is None else (*answer, _operator((objective.hessian() * (z[0] / self.unit)).dot))

        def newton(x: Any, z: Any, scaling: dict[str, Any]) -> Any:
            objective.move_to(flat_view(x))
            return self._newton(objective.hessian() * (z[0] / self.unit), scaling)

        if evaluate(matrix(start)) is None:
            raise ArithmeticError("the objective is not finite at the start")
        return solvers.cp(evaluate, kktsolver=newton, **self._arguments())

    def _least_squares_start(self) -> Array:
        """One step of iteratively reweighted least squares, without the constraints."""
        seconds, right = [], np.zeros(self.program.size)
        for loss in self.program.losses:
            part = Expansion.about(loss, starting_eta(loss), damping=1e-2)
            seconds.append(part.second)
            right -= part.gradient(np.zeros(self.program.size))
        return factorised(self.form.hessian(seconds), self.form.equalities.take(slice(0)))(right)


class _Objective:
    """The value and derivatives at the latest point, which cp asks for several times over."""

    def __init__(self, form: StandardForm) -> None:
        self.form = form
        self.x: Array | None = None

    def move_to(self, x: Array) -> None:
        if self.x is not None and np.array_equal(x, self.x):
            return
        program, self.x = self.form.program, x.copy()
        self.value, self.gradient = float(program.penalty(x)), program.linear + program.ridge * x
        self._seconds, self._hessian = [], None
        for loss in program.losses:
            eta = loss.eta(x)
            first, second = loss.derivatives(eta)
            self.value += loss.total(eta)
            self.gradient += loss.adjoint(first)
            self._seconds.append(second)

    def hessian(self) -> Any:
        if self._hessian is None:
            self._hessian = self.form.hessian(self._seconds)
        return self._hessian


def _operator(product: Callable[[Array], Array], adjoint: Callable[[Array], Array] | None = None) -> Any:
    """A matrix as CVXOPT calls it: v := alpha M u + beta v, or with M' if `trans` is "T"."""

    def apply(u: Any, v: Any, alpha: float = 1.0, beta: float = 0.0, trans: str = "N") -> None:
        target = flat_view(v)
        image = alpha * (adjoint if adjoint and trans == "T" else product)(flat_view(u))
        target[:] = image + beta * target if beta else image

    return apply
