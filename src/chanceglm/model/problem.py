"""The Problem: an objective and constraints, which know no backend."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from chanceglm.backends.base import Backend
from chanceglm.compiler import Compiled, compile_problem
from chanceglm.language.constraints import Chance, Constraint, Linear
from chanceglm.language.convex import Convex
from chanceglm.language.events import Comparable, Statement
from chanceglm.language.expressions import Variable, affine
from chanceglm.language.probability import Prob
from chanceglm.language.traversal import affine_parts, variables_in
from chanceglm.model import display
from chanceglm.model.solution import Solution
from chanceglm.model.solving import Options, solve_problem, start_values
from chanceglm.program import Program
from chanceglm.program.memo import FORGETFUL, Memo

if TYPE_CHECKING:
    import pandas as pd


class Problem:
    """Minimise `objective` subject to `constraints`. It is immutable and picklable; solving returns a new object."""

    def __init__(self, objective: Any, constraints: Iterable[Constraint] | Constraint = ()) -> None:
        self.objective = _checked_objective(objective)
        self.constraints = tuple(_checked_constraints(constraints, "constraints"))
        self.variables = variables_in((self.objective, *self.constraints))
        if not self.variables:
            raise ValueError("the problem has no variables")
        self.key = uuid.uuid4().int

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            raise AttributeError(f"a Problem is immutable; declare a new one instead of changing {name!r}")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError("a Problem is immutable")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_compiled"}

    @property
    def named_constraints(self) -> list[tuple[str, Constraint]]:
        return [(given.name or f"constraint {k}", given) for k, given in enumerate(self.constraints)]

    @property
    def compiled(self) -> Compiled:
        """The Program with the way back to the variables."""
        return self.compiled_with(FORGETFUL)

    def compiled_with(self, memo: Memo) -> Compiled:
        if "_compiled" not in self.__dict__:
            compiled = compile_problem(self.objective, self.named_constraints, self.variables, memo=memo)
            self.__dict__["_compiled"] = compiled
        return self.__dict__["_compiled"]

    def compile(self) -> Program:
        """What a backend sees. Print it for its reformulations, cones and sizes."""
        return _with_constant(self.compiled)

    def solve(
        self,
        backend: str | Backend = "auto",
        *,
        tol: float = 1e-6,
        time_limit: float | None = None,
        start: Solution | Mapping[Variable, Any] | None = None,
        rescue: bool = True,
        verbose: bool = False,
    ) -> Solution:
        """The verified answer, or a SolveError.

        `tol` is the relative accuracy that "optimal" stands for, and `time_limit` the seconds for the whole call.
        `start` is an earlier solution, or values for some of the variables. Without `rescue` the chosen solver is
        called once, and its answer judged as it comes. `verbose` logs each step.
        """
        values = None if start is None else start_values(self, start)
        return solve_problem(self, Options(backend, tol, time_limit, rescue, verbose), values, FORGETFUL)

    def audit(
        self, solution: Solution, *, seed: Any = 0, samples: int = 200_000, data: Mapping[Any, Any] | None = None
    ) -> pd.DataFrame:
        """The probability that each chance constraint achieves at `solution`, with a 95% interval.

        It is found under the stated law, or on the real rows in `data={x: rows}`.
        """
        from chanceglm.model.audit import audit

        return audit(self, solution, seed, samples, data)

    def to_cvxpy(self) -> tuple[Any, Mapping[Variable, Any]]:
        """The cvxpy problem, and the cvxpy variable for each of ours, in the user's units."""
        import cvxpy as cp

        from chanceglm.backends.cvxpy_backend.form import to_cvxpy

        program = _with_constant(
            compile_problem(self.objective, self.named_constraints, self.variables, presolve=False)
        )
        program = program.expanded
        twins = [cp.Variable(variable.shape, name=variable.name) for variable in self.variables]
        parts: list[Any] = [cp.reshape(twin, (twin.size,), order="C") for twin in twins]
        if extra := program.size - sum(variable.size for variable in self.variables):
            parts.append(cp.Variable(extra, name="auxiliary"))
        return to_cvxpy(program, cp.hstack(parts)), VariableMap(zip(self.variables, twins, strict=True))

    def __repr__(self) -> str:
        variables = ", ".join(f"{v.name}{list(v.shape) if v.shape else ''}" for v in self.variables)
        lines = [f"{type(self).__name__} in {variables}", f"  minimise   {self.objective!r}"]
        for k, (name, constraint) in enumerate(self.named_constraints[:20]):
            lines.append(f"  {'' if k else 'subject to':<11}{name}: {_described(constraint)}")
        if len(self.constraints) > 20:
            lines.append(f"{'':13}and {len(self.constraints) - 20} more")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return display.preformatted(repr(self))


class VariableMap(Mapping[Variable, Any]):
    """A mapping that finds a variable by its key, and so also after pickling."""

    def __init__(self, pairs: Iterable[tuple[Variable, Any]]) -> None:
        self._pairs = {variable.key: (variable, value) for variable, value in pairs}

    def __getitem__(self, variable: Variable) -> Any:
        return self._pairs[variable.key][1]

    def __iter__(self) -> Iterator[Variable]:
        return (variable for variable, _ in self._pairs.values())

    def __len__(self) -> int:
        return len(self._pairs)


def _with_constant(compiled: Compiled) -> Program:
    program = compiled.program
    return replace(program, constant=program.constant + compiled.constant) if compiled.constant else program


def _checked_objective(objective: Any) -> Convex:
    if isinstance(objective, Comparable):
        raise TypeError("objective is random; minimise cg.Mean(...) or cg.CVaR(..., level) of it")
    function = objective if isinstance(objective, Convex) else Convex((), affine(objective, "objective"))
    if function.affine.size != 1:
        raise ValueError(f"objective must be one number, but has shape {function.shape}; add it up with cg.sum")
    return function


def _checked_constraints(given: Any, place: str) -> Iterator[Constraint]:
    if isinstance(given, Constraint):
        yield given
    elif isinstance(given, Statement):
        raise TypeError(f"{place} is a random event; give it a probability, as in cg.Prob(event) >= 0.95")
    elif isinstance(given, Prob):
        raise TypeError(f"{place} is a probability with no level; write cg.Prob(event) >= 0.95")
    elif isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "shape"):
        for k, member in enumerate(given):
            yield from _checked_constraints(member, f"{place}[{k}]")
    else:
        hint = "; for an equality on a random expression use cg.Mean(e) == c" if given is False else ""
        raise TypeError(f"{place} must be a constraint, but is {given!r}{hint}")


def _described(constraint: Constraint) -> str:
    if not isinstance(constraint, Chance):
        kind = "convex bound"
        if isinstance(constraint, Linear):
            kind = "linear equality" if constraint.is_equality else "linear inequality"
        return f"{kind}, {display.counted(affine_parts(constraint)[0].size, 'row')}"
    risks = np.concatenate(constraint.risks)
    rows = display.counted(len(risks), "row")
    if constraint.joint_risk is not None:
        return f"Prob(all of {rows}) >= {1 - constraint.joint_risk:.6g}"
    event = constraint.events[0]
    sides = (np.isfinite(event.lower.constant).any(), np.isfinite(event.upper.constant).any())
    shape = "low <= e <= high" if all(sides) else "e >= low" if sides[0] else "e <= high"
    levels = " to ".join(dict.fromkeys(f"{1 - risk:.6g}" for risk in (risks.max(), risks.min())))
    return f"Prob({shape}) >= {levels}, {rows}"
