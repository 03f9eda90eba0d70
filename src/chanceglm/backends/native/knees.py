"""Huber's loss, which has no curvature beyond its knee and so can leave Newton's method with none at all."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chanceglm.program import AffineMap, Array, Loss, Program, Squares


def steadied(loss: Loss, eta: Array, second: Array, size: int) -> Array:
    """The second derivatives, tending to reweighted least squares as the rows within the knee fall to `size`."""
    if (knee := loss.function.knee) is None:
        return second
    is_beyond = second == 0
    share = min(1.0, size / max(len(eta) - int(is_beyond.sum()), 1)) ** 4
    return np.where(is_beyond, share * loss.weights * knee / np.abs(eta - loss.y), second)


def huber_reformulation(program: Program) -> Program:
    """The same problem by huber(r) = min over v of (r - v)^2 / 2 + knee |v|. The new variables come last."""
    for k, loss in enumerate(program.losses):
        if (knee := loss.function.knee) is not None:
            wide = program.widened(loss.rows)
            shifted = wide.losses[k].predictors[0] + AffineMap.picking(wide.size, np.arange(program.size, wide.size))
            losses = (*wide.losses[:k], Loss(Squares(), loss.y, loss.weights, (shifted,)), *wide.losses[k + 1 :])
            program = replace(wide, losses=losses, l1=np.concatenate([program.l1, knee * loss.weights]))
    return program
