"""The flow from a Problem to a Solution: compile, run a backend, verify, and explain any failure."""

from __future__ import annotations

import time
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from chanceglm.backends.base import CONVEX, Backend, Result
from chanceglm.backends.deadline import Deadline
from chanceglm.backends.native import NativeBackend
from chanceglm.backends.native.kinks import KinkRows
from chanceglm.backends.registry import get_backend, require_support
from chanceglm.compiler import Compiled
from chanceglm.errors import AccuracyWarning, SolveError, TimeLimitError
from chanceglm.language.expressions import Values, Variable
from chanceglm.language.inputs import numbers
from chanceglm.language.losses import LossTerm
from chanceglm.model.existence import require_attained
from chanceglm.model.infeasibility import require_feasible
from chanceglm.model.solution import ConstraintReport, Solution
from chanceglm.model.unboundedness import open_costs, require_bounded
from chanceglm.model.verifier import FINEST, Verdict, verify, with_exact_zeros
from chanceglm.program import Array, Duals, Program
from chanceglm.program.memo import FORGETFUL, Memo

if TYPE_CHECKING:
    from chanceglm.model.problem import Problem

MANY_EQUALITIES = 500  # the native solver holds equalities dense
MANY_KINKS = 500


def solve_problem(
    problem: Problem, choice: str | Backend, tol: float, time_limit: float | None, start: Values | None, memo: Memo
) -> Solution:
    if not 0 < tol < 1:
        raise ValueError(f"tol must be between 0 and 1, but is {tol}")
    if time_limit is not None and not time_limit >= 0:
        raise ValueError(f"time_limit must be a number of seconds, zero or more, but is {time_limit}")
    began = time.perf_counter()
    compiled = problem.compiled_with(memo)
    compile_time = time.perf_counter() - began
    backend = get_backend(_automatic(problem) if choice == "auto" else choice)
    require_support(backend, compiled.program)
    if type(backend) is NativeBackend:
        backend = backend.remembering(memo)
    x0 = None if start is None else compiled.point(start)
    began, deadline = time.perf_counter(), Deadline(time_limit)
    result, verdict, solved = _run(compiled, backend, tol, time_limit, x0)
    if verdict is None or not verdict.is_feasible:
        _explain_failure(problem, backend, result, verdict)
    if choice == "auto" and result.status == "failed" and backend.name == "native" and not compiled.program.needs:
        require_bounded(compiled)  # the usual cause, and far quicker to find
        second, checked, solved = _run(compiled, linprog := get_backend("linprog"), tol, deadline.limit, None)
        if second.status == "optimal" and checked is not None and checked.is_feasible:
            backend, result, verdict = linprog, second, checked
    if verdict.violation > 1000 * tol:  # small beside its row's constants, but it may be all that hides a conflict
        require_feasible(problem)
    gap, duals = _confirm(compiled, backend, result, verdict, tol)
    is_optimal, doubt = gap <= verdict.allowed * min(1.0, tol / FINEST), None
    if _has_unseen_cost(problem, verdict) if is_optimal else result.status != "time_limit":
        doubt = require_bounded(compiled)
    doubt = _existence_doubt(problem, verdict, memo) or (doubt if is_optimal else None)
    if backend.proves_optimality and (doubt or not is_optimal):
        cause = "the time limit passed" if result.status == "time_limit" else f"it reported {_words(result)}"
        message = (
            f"The answer of backend {backend.name!r} is feasible but not confirmed as optimal to {tol:g}; {cause}."
        )
        warnings.warn(doubt or message, AccuracyWarning, stacklevel=3)
    cleaned = with_exact_zeros(compiled, verdict, tol, (verdict.allowed - (gap if is_optimal else 0.0)) / 2)
    verdict, gap = cleaned, gap + abs(cleaned.objective - verdict.objective)
    return Solution(
        problem=problem,
        status="optimal" if is_optimal and not doubt else "feasible",
        objective=verdict.objective,
        violation=verdict.violation,
        gap=gap if np.isfinite(gap) else np.nan,
        values=verdict.values,
        reports=_reports(compiled, verdict, duals),
        backend=backend.name,
        method=result.method,
        message=doubt or result.message,
        iterations=result.iterations,
        compile_time=compile_time,
        solve_time=solved - began,
        verify_time=time.perf_counter() - solved,
    )


def _run(
    compiled: Compiled, backend: Backend, tol: float, time_limit: float | None, start: Array | None
) -> tuple[Result, Verdict | None, float]:
    """The result, its verdict and when the backend ended. One that only just misses a constraint is asked once more."""
    deadline = Deadline(time_limit)
    for aim in (tol, tol / 100):
        result = backend.solve(
            compiled.program, tol=aim, time_limit=time_limit if aim == tol else deadline.limit, start=start
        )
        solved = time.perf_counter()
        if not isinstance(result, Result):
            raise TypeError(f"backend {backend.name!r} must return a cg.Result, not {type(result).__name__}")
        verdict = verify(compiled, result.x, tol)
        if result.status != "optimal" or verdict is None or verdict.is_feasible or verdict.excess > 100 * tol:
            break
    return result, verdict, solved


def _automatic(problem: Problem) -> str:
    program = problem.compiled.program
    if sum(rows.rows for rows in program.equalities) > MANY_EQUALITIES and program.needs <= CONVEX:
        return "clarabel" if program.needs else "linprog"
    is_glm = any(isinstance(atom, LossTerm) for _, atom in problem.objective.atoms)
    return "native" if is_glm or program.needs or _is_tall_fit(program) else "linprog"


def _is_tall_fit(program: Program) -> bool:
    """Whether a linear program is many kinks in few variables, as least absolute deviations are."""
    kinks = KinkRows.find(program, MANY_KINKS)
    return kinks is not None and len(kinks.columns) > 0.8 * program.size


def start_values(problem: Problem, start: Any) -> Values:
    if isinstance(start, Solution):
        return carried_values(start, problem)
    if not isinstance(start, Mapping) or not all(isinstance(variable, Variable) for variable in start):
        raise TypeError("start must be a Solution, or a mapping from variables to their values")
    values = {}
    for variable, given in start.items():
        value = numbers(given, f"start[{variable.name}]")
        if value.shape not in ((), variable.shape):
            raise ValueError(f"start[{variable.name}] must have shape {variable.shape}, but has {value.shape}")
        values[variable.key] = np.broadcast_to(value, variable.shape).ravel()
    return values


def carried_values(solution: Solution, problem: Problem) -> Values:
    """The solution's values for another problem's variables: the same ones, or else those in the same place."""
    twins = zip(problem.variables, solution.problem.variables, strict=False)
    return {new.key: solution.values[old.key] for new, old in twins if new.shape == old.shape} | solution.values


def _confirm(
    compiled: Compiled, backend: Backend, result: Result, verdict: Verdict, tol: float
) -> tuple[float, Duals | None]:
    """The gap, from the backend's multipliers or else against a native solve, and the multipliers that showed it."""
    if not backend.proves_optimality:
        return np.inf, None
    gap = verdict.gap(compiled, result.duals)
    if gap <= verdict.allowed:
        return gap, result.duals
    if result.status == "time_limit" or not compiled.program.needs <= CONVEX:
        return gap, None
    # At an apex the shortcuts can find the point without multipliers that prove it; the full method then does.
    references: list[Backend] = [NativeBackend(), NativeBackend(shortcuts=False)]
    if backend in references:
        references = references[references.index(backend) + 1 :] if result.status == "optimal" else []
    for native in references:
        second = native.solve(compiled.program, tol=tol, time_limit=None, start=verdict.x)
        reference = verify(compiled, second.x, tol)
        if reference is not None and reference.is_feasible:
            own_gap = reference.gap(compiled, second.duals)
            gap = min(gap, abs(verdict.objective - reference.objective) + own_gap)
            if own_gap <= reference.allowed:
                return gap, second.duals if gap <= verdict.allowed else None
        if second.status != "optimal":
            break
    return gap, None


def _has_unseen_cost(problem: Problem, verdict: Verdict) -> bool:
    """Whether some linear cost is too small for the gap to show that it falls without limit."""
    return bool(problem.objective.affine.terms and (open_costs(problem.compiled.program) < 10 * verdict.allowed).any())


def _existence_doubt(problem: Problem, verdict: Verdict | None, memo: Memo) -> str | None:
    if not problem.compiled.program.losses:
        return None
    return require_attained(problem.compiled, None if verdict is None else verdict.x, problem.objective, memo)


def _explain_failure(problem: Problem, backend: Backend, result: Result, verdict: Verdict | None) -> NoReturn:
    if result.status == "time_limit":
        raise TimeLimitError(f"The time limit passed before backend {backend.name!r} found a feasible point.")
    if is_feasible := require_feasible(problem):
        require_bounded(problem.compiled)
        _existence_doubt(problem, verdict, FORGETFUL)
    found = "no point" if verdict is None else f"a point that breaks a constraint by {verdict.violation:.2g}"
    advice = " The constraints show no conflict, so try another backend." if is_feasible else ""
    raise SolveError(f"Backend {backend.name!r} reported {_words(result)} and gave {found}.{advice}")


def _words(result: Result) -> str:
    return f"{result.status!r} ({result.message})" if result.message else repr(result.status)


def _reports(compiled: Compiled, verdict: Verdict, duals: Duals | None) -> tuple[ConstraintReport, ...]:
    multipliers = np.full(compiled.slot_count, np.nan) if duals is None else compiled.multipliers(duals)
    return tuple(
        ConstraintReport(
            entry.name,
            entry.constraint,
            entry.rewrite.guarantee,
            entry.rewrite.method,
            verdict.slacks[entry.slots],
            multipliers[entry.slots] * (np.nan if entry.is_substituted else 1.0),
            verdict.units[entry.slots],
            entry.is_implied,
        )
        for entry in compiled.declared
    )
