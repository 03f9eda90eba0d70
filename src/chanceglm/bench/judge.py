"""Whether an answer is right: the verifier on the declared problem, against a reference that it has confirmed."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from chanceglm.bench.cases import Arrays, Case
from chanceglm.bench.contestants import Answer
from chanceglm.bench.records import Reference
from chanceglm.errors import AccuracyWarning, InfeasibleError, SeparationError, SolveError, UnboundedError
from chanceglm.model.problem import Problem
from chanceglm.model.verifier import FEASIBILITY, verify
from chanceglm.program import Array
from chanceglm.program.optimality import objective_floor

VERDICTS = {InfeasibleError: "infeasible", UnboundedError: "unbounded", SeparationError: "separated"}
REFERENCE_TRIES = (("native", 1e-9), ("native", 1e-8), ("clarabel", 1e-8), ("native", 1e-6), ("clarabel", 1e-6))


def verdict_of(error: SolveError) -> str | None:
    return next((verdict for kind, verdict in VERDICTS.items() if isinstance(error, kind)), None)


def find_reference(case: Case) -> dict[str, Any]:
    """The fields of a Reference: the first optimum that the verifier confirms, or the reason that there is none."""
    problem, message = case.declare(**(case.twin or case.arrays)()), "no optimum was confirmed"
    for backend, tol in REFERENCE_TRIES:
        try:
            with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
                solution = problem.solve(backend, tol=tol)
        except SolveError as error:
            if verdict := verdict_of(error):
                return {"verdict": verdict, "source": backend}
            message = str(error)
            continue
        if solution.status == "optimal":
            return {"verdict": "optimal", "objective": solution.objective, "accuracy": tol, "source": backend}
    return {"source": message}


def judge(case: Case, arrays: Arrays, answer: Answer, reference: Reference, tol: float) -> dict[str, Any]:
    """The fields of a Run. `error` is the least tolerance at which the verifier would pass the answer."""
    if reference.verdict is None:
        return {"status": "unjudged", "message": f"no reference: {reference.source}"}
    if answer.verdict is not None or reference.verdict != "optimal":
        if answer.verdict == reference.verdict:
            return {"status": "solved", "message": answer.verdict}
        return {"status": "wrong", "message": f"answered {answer.verdict or 'a point'}, not {reference.verdict}"}
    if answer.solution is not None:
        compiled = answer.solution.problem.compiled
        x = compiled.point(answer.solution.values)
    else:
        problem = case.declare(**arrays)
        compiled, x = problem.compiled, _completed(problem, answer)
    checked = verify(compiled, x, tol)
    if checked is None or not np.isfinite([checked.objective, checked.slacks.min(initial=0.0)]).all():
        return {"status": "failed", "message": "the answer or its objective is not finite"}
    assert reference.objective is not None
    unit = max(abs(reference.objective), objective_floor(compiled.program))
    infeasibility = -float((checked.slacks / checked.units).min()) / FEASIBILITY
    error = max(abs(checked.objective - reference.objective) / unit, infeasibility)
    found = {"objective": checked.objective, "violation": checked.violation, "error": error}
    if reference.accuracy > tol and error <= 2 * reference.accuracy:
        return found | {"status": "unjudged", "message": f"the reference is confirmed only to {reference.accuracy:g}"}
    return found | {"status": "solved" if checked.is_feasible and error <= tol else "inaccurate"}


def _completed(problem: Problem, answer: Answer) -> Array:
    """The program's point with the named variables as given, and slacks and auxiliary variables at their best."""
    compiled, variables = problem.compiled, {variable.name: variable for variable in problem.variables}
    given = {}
    for name, value in answer.values.items():
        if name not in variables:
            raise ValueError(f"values has {name!r}, but the variables are {', '.join(map(str, variables))}")
        if np.size(value) != variables[name].size:
            raise ValueError(f"values[{name!r}] must have {variables[name].size} entries, not {np.size(value)}")
        given[variables[name].key] = np.asarray(value, dtype=float).ravel()
    if not given:
        raise ValueError("an Answer needs values or a verdict")
    x = compiled.point(given)
    # The verifier reads no auxiliary variable but those of a loss at a level.
    is_whole = len(given) == len(problem.variables) and not any(entry.is_implied for entry in compiled.declared)
    if is_whole or not np.isfinite(x).all():
        return x
    from chanceglm.backends.completion import Landscape

    landscape = Landscape(compiled.program, x)
    return compiled.point(compiled.values(landscape.point(x[landscape.sampled])) | given)
