"""The same objective, rearranged so that a linear term which cancels a slope elsewhere hides no direction."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from chanceglm.language.convex import Convex
from chanceglm.language.losses import LossTerm
from chanceglm.language.probability import TailMean
from chanceglm.program import Array, Loss, LossFunction, Program

FAR = 350.0  # twice this is still within the range of exp
STRAIGHT = 1e-3  # curvature over slope, for a row that has gone a long way along its asymptote


@dataclass(frozen=True, eq=False)
class Tilted:
    """A loss less slopes * eta, which turns the asymptote on `sides` into a falling side. Its y is a row number."""

    function: LossFunction
    targets: Array
    slopes: Array
    sides: Array

    differentiable = True
    canonical = False

    @property
    def knee(self) -> float | None:
        return self.function.knee

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def domain(self) -> tuple[float, float]:
        return self.function.domain

    def value(self, y: Array, eta: Array) -> Array:
        return self.function.value(self.targets[y], eta) - self.slopes[y] * eta

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        first, second = self.function.derivatives(self.targets[y], eta)
        return first - self.slopes[y], second

    def start(self, y: Array) -> Array:
        return self.function.start(self.targets[y])

    def recession(self, y: Array) -> Array:
        return self.sides[y]

    def cvxpy_form(self, cp: Any, y: Array, eta: Any) -> Any:
        return None


def can_cancel(objective: Convex) -> bool:
    """Whether some declared term can fall without limit. If none can, the linear term only stands for kinks."""
    for _, atom in objective.atoms:
        if isinstance(atom, LossTerm) and (pieces := atom.family.pieces(atom.y)) is not None:
            slopes = [slope for slope, _ in pieces]
            if np.any(reduce(np.minimum, slopes) > 0) or np.any(reduce(np.maximum, slopes) < 0):
                return True
    return objective.has_costs or any(isinstance(atom, TailMean) for _, atom in objective.atoms)


def one_sided_l1(program: Program) -> Program:
    """With linear rows for the l1 terms that a linear term cancels on one side, as in |w| - w."""
    cancelled = (program.l1 > 0) & (np.abs(program.linear) > 0.999 * program.l1)
    if not cancelled.any():
        return program
    wide = replace(program, l1=program.l1 * cancelled).without_l1()
    return replace(wide, l1=np.pad(program.l1 * ~cancelled, (0, wide.size - program.size)))


def tilted(program: Program, x: Array) -> Program | None:
    """The slopes of the rows that are far up an asymptote at x, moved to the linear term. None if there are none."""
    losses, linear, size = [], program.linear.copy(), np.abs(program.linear).max()
    for loss in program.losses:
        function = None
        if len(loss.predictors) == 1 and loss.function.differentiable and not loss.is_quadratic:
            function = _tilt(loss, x)
        if function is not None:
            linear += loss.adjoint(loss.weights * function.slopes)
            loss = Loss(function, np.arange(loss.rows), loss.weights, loss.predictors)
        losses.append(loss)
    if not any(isinstance(loss.function, Tilted) for loss in losses):
        return None
    return replace(program, losses=tuple(losses), linear=np.where(np.abs(linear) > 1e-10 * size, linear, 0.0))


def _tilt(loss: Loss, x: Array) -> Tilted | None:
    function, y = loss.function, loss.y
    with np.errstate(all="ignore"):
        first, second = function.derivatives(y, loss.eta(x))
        rows = np.flatnonzero(second < STRAIGHT * np.abs(first))
        if not len(rows):
            return None
        near, far = (function.derivatives(y[rows], np.sign(first[rows]) * reach)[0] for reach in (FAR, 2 * FAR))
        settled = np.isclose(near, far, rtol=1e-12, atol=0.0)
    slopes = np.zeros(loss.rows)
    slopes[rows[settled]] = far[settled]
    return Tilted(function, y, slopes, np.where(slopes != 0, np.sign(slopes), function.recession(y)))
