"""CVXOPT's own solvers: `conelp` for linear objectives, `coneqp` for quadratic ones and `cp` for smooth ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from chanceglm.backends.attempts import Attempts
from chanceglm.backends.base import Backend, Result, Status
from chanceglm.backends.cvxopt_kkt import StandardForm, flat_view, newton_solver
from chanceglm.backends.deadline import Deadline
from chanceglm.backends.native.start import starting_point
from chanceglm.program import Array, Program
from chanceglm.program.optimality import objective_floor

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

        def call(part: Program, aim: float, unit: float) -> Result:
            return _Run(part, aim, unit, deadline, self.options).result()

        has_domain = any(np.isfinite(loss.function.domain).any() for loss in program.losses)  # cp must start inside it
        return Attempts(call, tol, deadline).solve(program, takes_losses=not has_domain)


class _Run:
    """One call of a CVXOPT solver, on the objective divided by `unit`."""

    def __init__(self, program: Program, aim: float, unit: float, deadline: Deadline, options: dict[str, Any]) -> None:
        self.given, self.program = program, program.without_l1()
        self.form = StandardForm(self.program)
        self.aim, self.unit, self.deadline, self.options = aim, unit, deadline, options
        self.iterations = self.evaluations = 0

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
        result = Result(status, None, None, self.iterations, found["status"], method)
        if status in ("infeasible", "unbounded"):
            return result
        y, z = (self.unit * flat_view(part) for part in (found["y"], found["zl" if method == "cp" else "z"]))
        x = flat_view(found["x"])[: self.given.size].copy()
        return replace(result, x=x, duals=self.form.duals(y, z, len(self.given.inequalities)))

    def _arguments(self) -> dict[str, Any]:
        from cvxopt import matrix

        form, aim = self.form, self.aim
        options = {"show_progress": False, "reltol": aim, "feastol": aim, "refinement": 1}
        options["abstol"] = aim * objective_floor(self.program) / self.unit
        return {
            "G": _operator(form.product, form.adjoint),
            "h": matrix(form.h, (len(form.h), 1), "d"),
            "dims": form.dims,
            "A": _operator(form.equalities.linear, form.equalities.adjoint),
            "b": matrix(-form.equalities.offset, (form.equalities.rows, 1), "d"),
            "options": options | self.options,
        }

    def _newton(self, seconds: Sequence[Array], factor: float, scaling: dict[str, Any]) -> Callable[..., None]:
        if self.deadline.passed:
            raise ArithmeticError("the time limit passed")  # on which CVXOPT returns its current point
        self.iterations, self.evaluations = self.iterations + 1, 0
        return newton_solver(self.form, seconds, factor, scaling, noise=1e-2 * self.aim)

    def _conelp(self) -> dict[str, Any]:
        from cvxopt import matrix, solvers

        newton = partial(self._newton, [], 0.0)
        return solvers.conelp(matrix(self.program.linear / self.unit), kktsolver=newton, **self._arguments())

    def _coneqp(self) -> dict[str, Any]:
        from cvxopt import matrix, solvers

        curvature = [loss.weights for loss in self.program.losses], 1 / self.unit
        hessian = _operator(partial(self.form.hessian_product, *curvature))
        linear = matrix(self.program.gradient(np.zeros(self.program.size)) / self.unit)
        return solvers.coneqp(hessian, linear, kktsolver=partial(self._newton, *curvature), **self._arguments())

    def _cp(self) -> dict[str, Any]:
        from cvxopt import matrix, solvers

        start, objective = starting_point(self.program, self.form.layout), _Objective(self.program)
        if start is None:
            raise ArithmeticError("no start with a finite objective was found")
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
            if z is None:
                return answer
            return *answer, _operator(partial(self.form.hessian_product, objective.seconds, z[0] / self.unit))

        def newton(x: Any, z: Any, scaling: dict[str, Any]) -> Any:
            objective.move_to(flat_view(x))
            return self._newton(objective.seconds, z[0] / self.unit, scaling)

        return solvers.cp(evaluate, kktsolver=newton, **self._arguments())


class _Objective:
    """The value and derivatives at the latest point, which cp asks for several times over."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.x: Array | None = None

    def move_to(self, x: Array) -> None:
        if self.x is not None and np.array_equal(x, self.x):
            return
        program, self.x, self.seconds = self.program, x.copy(), []
        self.value, self.gradient = float(program.penalty(x)), program.linear + program.ridge * x
        for loss in program.losses:
            eta = loss.eta(x)
            first, second = loss.derivatives(eta)
            self.value += loss.total(eta)
            self.gradient += loss.adjoint(first)
            self.seconds.append(second)


def _operator(product: Callable[[Array], Array], adjoint: Callable[[Array], Array] | None = None) -> Any:
    """A matrix as CVXOPT calls it: v := alpha M u + beta v, or with M' if `trans` is "T"."""

    def apply(u: Any, v: Any, alpha: float = 1.0, beta: float = 0.0, trans: str = "N") -> None:
        target = flat_view(v)
        image = alpha * (adjoint if adjoint and trans == "T" else product)(flat_view(u))
        target[:] = image + beta * target if beta else image

    return apply
