"""Continuation for a loss that bends only near its minimiser, such as log cosh, on residuals far wider than the bend.

Newton's method sees no curvature there. About a minimiser e, s loss(e + (eta - e) / s) has the same far slopes
and a bend s times as wide, so a path of solves leads from a scale s of the residuals' size down to s = 1.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chanceglm.backends.native import active_set
from chanceglm.backends.native.outcome import Outcome, Stop
from chanceglm.backends.native.smooth import Smooth
from chanceglm.backends.native.start import least_squares_fit
from chanceglm.backends.native.task import PathState, Task
from chanceglm.program import Array, Loss, MarginLoss, Program

WIDE = 2.0  # a median residual from which most rows lie beyond the bend
NARROWING = 3.0  # of the scale, from one solve to the next


def applies(task: Task) -> bool:
    """Whether Newton steps suit the program, and some loss has wide residuals."""
    return active_set.suits(task.program) and WIDE < _widest_residual(Smooth(task.program)) < np.inf


def solve(task: Task) -> Outcome:
    """Minimise a program to which the method `applies`."""
    program, widest = task.program, _widest_residual(Smooth(task.program))
    scales = np.geomspace(widest, 1.0, 2 + int(np.log(widest) / np.log(NARROWING)))
    centres = [loss.function.start(loss.y) if _bends(loss) else None for loss in program.smooth_losses]
    iterations, points = 0, list[Array]()
    for scale in scales:
        start = points[-1] if points else None
        if len(points) > 1:  # the optimum is nearly linear in the scale
            start = points[-1] + (points[-1] - points[-2]) * scales[1] / widest
        stage = replace(task, program=_widened(program, centres, scale), start=start, path=PathState())
        outcome = active_set.solve_warm(stage) if points else active_set.solve(stage)
        iterations += outcome.iterations
        if outcome.stop is not Stop.CONVERGED or outcome.x is None:
            return replace(outcome, duals=None, iterations=iterations)
        points.append(outcome.x)
    return replace(outcome, iterations=iterations)


def _bends(loss: Loss) -> bool:
    return not loss.is_quadratic and len(loss.predictors) <= 1


def _widest_residual(smooth: Smooth) -> float:
    """The largest residual of the least-squares fit, among the losses whose residuals are mostly wide."""
    pairs = zip(smooth.losses, smooth.evaluate(least_squares_fit(smooth)).etas, strict=True)
    residuals = [np.abs(eta - loss.function.start(loss.y)) for loss, eta in pairs if _bends(loss)]
    return max((float(sizes.max()) for sizes in residuals if np.median(sizes) > WIDE), default=0.0)


def _widened(program: Program, centres: list[Array | None], scale: float) -> Program:
    """The program in which each loss that has a centre bends `scale` times as widely about it."""
    remaining, losses, terms = iter(centres), [], []
    for loss, centre in zip(program.losses, remaining, strict=False):
        if centre is not None:
            rows = loss.predictors[0].scaled(np.full(loss.rows, 1 / scale))
            predictor = rows.with_offset(rows.offset + (1 - 1 / scale) * centre)
            loss = Loss(loss.function, loss.y, loss.weights * scale, (predictor,))
        losses.append(loss)
    for term, centre in zip(program.margin_losses, remaining, strict=True):
        assert centre is not None
        heavier = replace(term.loss, weights=term.loss.weights * scale)
        terms.append(MarginLoss(heavier, term.margins, term.slope / scale, centre + (term.offset - centre) / scale))
    return replace(program, losses=tuple(losses), margin_losses=tuple(terms))
