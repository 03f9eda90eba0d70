"""Predictions that tie with a bound are moved just inside it, since otherwise rounding picks their side.

Ties are usual with discrete columns, with method="scenario", and in a model that has collapsed to a constant.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from chanceglm.compiler.scenarios import Scenarios, is_empirical
from chanceglm.errors import InfeasibleError, SolveError, TimeLimitError
from chanceglm.estimators.constraints import GroupCap, GroupFloor, Margin
from chanceglm.estimators.glm_model import GLMModel
from chanceglm.families import Family
from chanceglm.language.constraints import Chance
from chanceglm.language.expressions import Values, Variable
from chanceglm.language.random_expressions import RandomExpression
from chanceglm.model.solution import Solution
from chanceglm.model.verifier import FEASIBILITY, FINEST
from chanceglm.program import Array

BOUNDS = (GroupCap.label, GroupFloor.label, Margin.label)
CLEAR = 4 * FEASIBILITY  # of the tolerance: more than the verifier lets any backend miss by
TIED = 100  # clearances from the bound


def solve_clear_of_bounds(solve: Callable[[GLMModel], Solution], model: GLMModel, tol: float) -> Solution:
    """Solve, and if there are ties solve again with a clearance. Its size comes from the first answer."""
    solution = solve(model)
    intercept = np.abs(solution[model.b]).max() if isinstance(model.b, Variable) else 0.0
    clearance = 0.0
    ties: dict[str, bool] = {}  # whether each tied constraint gets a class wrong
    for report in solution.reports:
        bound = report.constraint
        if not (isinstance(bound, Chance) and bound.name in BOUNDS and _is_on_scores(bound)):
            continue
        steps = CLEAR * max(tol, FINEST) * report.units + 32 * np.finfo(float).eps * intercept
        if (near := report.slacks < TIED * steps).any():
            clearance = max(clearance, steps[near].max())
            room, event = _room(bound, solution.values), bound.events[0]
            if (tied := room < TIED * steps).any():
                # A score on the threshold gets the first class, which suits a cap and fails a floor.
                failing = np.where(room < 0, event.upper.constant, np.inf), event.lower.constant
                is_wrong = model.classes is not None and threshold(model.family) in np.array(failing)[:, tied]
                ties[report.name] = is_wrong or ties.get(report.name, False)
    if not ties:
        return solution
    try:
        return solve(replace(model, clearance=clearance))
    except TimeLimitError:
        raise
    except SolveError:
        if not any(ties.values()):
            return solution  # only the bound itself is feasible, and that meets it
        raise InfeasibleError(
            f"The bounds of {', '.join(map(repr, ties))} hold only with rows exactly on the boundary between the "
            "classes, where they are not predicted as asked. Relax a bound or a level, or fit an intercept.",
            list(ties),
        ) from None


def threshold(family: Family) -> float:
    """The predictor at probability 1/2, which is 0 for a symmetric link."""
    if family.multivariate or type(family).predictor is Family.predictor:
        return 0.0
    return float(family.predictor(np.array([0.5]))[0])


def _is_on_scores(bound: Chance) -> bool:
    return len(bound.events) == 1 and isinstance(bound.events[0].quantity, RandomExpression)


def _room(bound: Chance, values: Values) -> Array:
    """Per row, how far inside the bound the last observation that must meet it lies; for another law, the mean."""
    event, risks = bound.events[0], bound.risks[0]
    lower, upper = event.lower.evaluate(values), event.upper.evaluate(values)
    if not is_empirical(event.quantity):
        mean = event.quantity.mean.evaluate(values)
        return np.minimum(mean - lower, upper - mean)
    scenarios = Scenarios.of(event.quantity)
    scores, owners = scenarios.values.evaluate(values), scenarios.owners
    excess = np.maximum(lower[owners] - scores, scores - upper[owners])
    return -scenarios.quantile(excess, risks * (bound.method != "scenario"))
