"""Losses that bend only near their minimiser, such as log cosh, on residuals that are far wider than the bend.

Newton's method sees no curvature there. About a minimiser e, s loss(e + (eta - e) / s) has the same far slopes
and a bend s times as wide, so a path of solves leads from s the size of the residuals down to s = 1.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.backends.native import active_set
from chanceglm.backends.native.smooth import Smooth
from chanceglm.backends.native.start import least_squares_fit
from chanceglm.program import Array, Loss, MarginLoss, Program
from chanceglm.program.memo import FORGETFUL

WIDE = 2.0  # a median residual
NARROWING = 3.0


def solve(program: Program, tol: float, deadline: float) -> Result:
    """It fails at once unless some loss has wide residuals."""
    if not WIDE < (widest := _widest_residual(Smooth(program))) < np.inf:
        return Result("failed")
    iterations, path = 0, list[Array]()
    stretches = np.geomspace(widest, 1.0, 2 + int(np.log(widest) / np.log(NARROWING)))
    centres = [loss.function.start(loss.y) if _bends(loss) else None for loss in program.smooth_losses]
    for stretch in stretches:
        start = path[-1] if path else None
        if len(path) > 1:  # the path is nearly linear in the stretch
            start = path[-1] + (path[-1] - path[-2]) * stretches[1] / widest
        stretched = _stretched(program, centres, stretch)
        result = active_set.solve(stretched, tol, deadline, start, FORGETFUL, is_retry=bool(path))
        iterations += result.iterations
        if result.status != "optimal" or result.x is None:
            return replace(result, duals=None, iterations=iterations)
        path.append(result.x)
    return replace(result, iterations=iterations)


def _bends(loss: Loss) -> bool:
    return not loss.is_quadratic and len(loss.predictors) <= 1


def _widest_residual(smooth: Smooth) -> float:
    """Of the least-squares fit, among the losses whose residuals are mostly wide."""
    pairs = zip(smooth.losses, smooth.evaluate(least_squares_fit(smooth)).etas, strict=True)
    residuals = [np.abs(eta - loss.function.start(loss.y)) for loss, eta in pairs if _bends(loss)]
    return max((float(sizes.max()) for sizes in residuals if np.median(sizes) > WIDE), default=0.0)


def _stretched(program: Program, centres: list[Array | None], stretch: float) -> Program:
    """The program with each loss that has a centre stretched about it."""
    remaining, losses, terms = iter(centres), [], []
    for loss, centre in zip(program.losses, remaining, strict=False):
        if centre is not None:
            rows = loss.predictors[0].scaled(np.full(loss.rows, 1 / stretch))
            predictor = rows.with_offset(rows.offset + (1 - 1 / stretch) * centre)
            loss = Loss(loss.function, loss.y, loss.weights * stretch, (predictor,))
        losses.append(loss)
    for term, centre in zip(program.margin_losses, remaining, strict=True):
        assert centre is not None
        heavier = replace(term.loss, weights=term.loss.weights * stretch)
        terms.append(MarginLoss(heavier, term.margins, term.slope / stretch, centre + (term.offset - centre) / stretch))
    return replace(program, losses=tuple(losses), margin_losses=tuple(terms))
