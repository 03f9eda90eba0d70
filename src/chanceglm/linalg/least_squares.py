"""A starting point: one step of weighted least squares from each loss's own guess at eta."""

from __future__ import annotations

import numpy as np

from chanceglm.linalg.kkt import KKTSystem
from chanceglm.linalg.layout import Layout
from chanceglm.program import Array, Loss, Program


def working_response(loss: Loss) -> tuple[Array, Array]:
    """Weights h and weighted responses p such that the least-squares step solves A' diag(h) A x = A'p."""
    guess = loss.function.start(loss.y)
    first, second = loss.derivatives(guess)
    return second, second * (guess - loss.predictors[0].offset) - first


def weighted_least_squares(program: Program, layout: Layout) -> Array:
    """The fit without the constraints, or zero if the program has no loss of a single predictor."""
    x, losses = np.zeros(program.size), [loss for loss in program.losses if len(loss.predictors) == 1]
    if losses and not layout.unformed:
        system, right = KKTSystem(layout, ()), np.zeros(program.size)
        system.add_diagonal(program.ridge + 1e-6 * program.objective_unit / max(loss.rows for loss in losses))
        for loss in losses:
            weights, responses = working_response(loss)
            system.add(loss.predictors[0], weights)
            right += loss.predictors[0].adjoint(responses)
        for cone in program.cones:
            if len(cone.bound.columns) <= 1 and (costs := cone.bound.linear(program.linear)).min() > 0:
                system.add(*cone.spread.gram_rows(costs))  # a norm that costs holds the start back, as a ridge does
        if system.factor():
            x = system.solve(right, np.zeros(0))[0]
    return x
