"""Losses that bend only near their minimiser, such as log cosh, on residuals that are far wider than the bend.

Newton's method sees no curvature there. About a minimiser e, s loss(e + (eta - e) / s) has the same far slopes
and a bend s times as wide, so a path of solves leads from s the size of the residuals down to s = 1.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.backends.native import active_set
from chanceglm.backends.native.folding import Folded, fold
from chanceglm.backends.native.start import least_squares_fit
from chanceglm.program import Array, Loss
from chanceglm.program.memo import FORGETFUL

WIDE = 2.0  # a median residual
NARROWING = 3.0


def solve(folded: Folded, tol: float, deadline: float) -> Result:
    """It fails at once unless some loss has wide residuals."""
    if not WIDE < (widest := _widest_residual(folded)) < np.inf:
        return Result("failed")
    program, iterations, path = folded.original, 0, list[Array]()
    stretches = np.geomspace(widest, 1.0, 2 + int(np.log(widest) / np.log(NARROWING)))
    centres = [loss.function.start(loss.y) if _bends(loss) else None for loss in program.losses]
    for stretch in stretches:
        start = path[-1] if path else None
        if len(path) > 1:  # the path is nearly linear in the stretch
            start = path[-1] + (path[-1] - path[-2]) * stretches[1] / widest
        losses = (_stretched(loss, centre, stretch) for loss, centre in zip(program.losses, centres, strict=True))
        stretched = replace(program, losses=tuple(losses))
        result = active_set.solve(fold(stretched), tol, deadline, start, FORGETFUL, is_retry=bool(path))
        iterations += result.iterations
        if result.status != "optimal" or result.x is None:
            return replace(result, duals=None, iterations=iterations)
        path.append(result.x)
    return replace(result, iterations=iterations)


def _bends(loss: Loss) -> bool:
    return not loss.is_quadratic and len(loss.predictors) <= 1


def _widest_residual(folded: Folded) -> float:
    """Of the least-squares fit, among the losses whose residuals are mostly wide."""
    smooth = folded.smooth
    pairs = zip(smooth.losses, smooth.evaluate(least_squares_fit(smooth)).etas, strict=True)
    residuals = [np.abs(eta - loss.function.start(loss.y)) for loss, eta in pairs if _bends(loss)]
    return max((float(sizes.max()) for sizes in residuals if np.median(sizes) > WIDE), default=0.0)


def _stretched(loss: Loss, centre: Array | None, stretch: float) -> Loss:
    if centre is None:
        return loss
    rows = loss.predictors[0].scaled(np.full(loss.rows, 1 / stretch))
    shift = (1 - 1 / stretch) * centre
    return Loss(loss.function, loss.y, loss.weights * stretch, (rows.with_offset(rows.offset + shift),))
