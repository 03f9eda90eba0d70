"""The smooth part of an objective, with its derivatives."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from chanceglm.backends.native.knees import steadied
from chanceglm.program import AffineMap, Array, Loss, MarginLoss, Program
from chanceglm.program.margins import Accumulator

BLOCK_ROWS = 8192


@dataclass(eq=False)
class Point:
    """x with what evaluating there has found. `Smooth.gradient` completes the derivatives, for the margin losses."""

    x: Array
    value: float
    etas: list[Array]
    margins: list[Array]  # of the losses of a margin, and the norms in them
    norms: list[Array]
    firsts: list[Array]
    seconds: list[Array]
    affine_gradient: Array  # of all but the losses of a margin


@dataclass(frozen=True, eq=False)
class Smooth:
    """The objective of a program with no kinks. The l1 term is left to the caller."""

    program: Program

    @property
    def margin_losses(self) -> tuple[MarginLoss, ...]:
        return self.program.margin_losses

    @property
    def losses(self) -> tuple[Loss, ...]:
        return self.program.smooth_losses

    def evaluate(self, x: Array) -> Point:
        value, gradient, losses = self.program.at(x)
        etas, margins, norms = [loss.eta for loss in losses], [], []
        for term in self.margin_losses:
            margin, norm = term.margins.evaluate(x)
            etas.append(term.offset + term.slope * margin)
            margins.append(margin)
            norms.append(norm)
            value += term.loss.total(etas[-1])
        for loss, eta in zip(self.losses, etas, strict=True):
            low, high = loss.function.domain
            if (low > -np.inf and eta.min() <= low) or (high < np.inf and eta.max() >= high):
                value = np.inf
        firsts, seconds = [loss.first for loss in losses], [loss.second for loss in losses]
        return Point(x, value, etas, margins, norms, firsts, seconds, gradient)

    def gradient(self, point: Point) -> Array:
        count, total = len(self.program.losses), point.affine_gradient.copy()
        pairs = [term.loss.derivatives(eta) for term, eta in zip(self.margin_losses, point.etas[count:], strict=True)]
        point.firsts[count:], point.seconds[count:] = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        for term, norms, z in zip(self.margin_losses, point.norms, self.margin_multipliers(point), strict=True):
            total -= term.margins.adjoint(point.x, norms, z)
        return total

    def margin_multipliers(self, point: Point) -> list[Array]:
        """How fast each loss of a margin falls with it: the multiplier of its row in the expansion."""
        if len(point.firsts) < len(self.losses):
            self.gradient(point)
        firsts = point.firsts[len(self.program.losses) :]
        return [np.maximum(-term.slope * first, 0.0) for term, first in zip(self.margin_losses, firsts, strict=True)]

    def hessian(self, point: Point, columns: Array | None) -> Array:
        """The dense Hessian in x[columns], or in all of x."""
        ridge = self.program.ridge
        total = np.diag(ridge if columns is None else ridge[columns])
        add = accumulator(total, columns)
        for loss, eta, second in zip(self.program.losses, point.etas, point.seconds, strict=False):
            part = loss if columns is None else loss.remapped(lambda rows: rows.restricted(columns))
            part.add_hessian(total, steadied(loss, eta, second, len(total)))
        seconds = point.seconds[len(self.program.losses) :]
        for term, norms, z, second in zip(
            self.margin_losses, point.norms, self.margin_multipliers(point), seconds, strict=True
        ):
            weights = second * term.slope**2
            if not weights.any():
                term.margins.add_curvature(point.x, norms, z, add)
                continue
            for first in range(0, len(z), BLOCK_ROWS):
                rows = slice(first, first + BLOCK_ROWS)
                add(term.margins.take(rows).linearise(point.x, norms[rows], z[rows], add), weights[rows])
        return total

    def sampled(self, step: int) -> Smooth:
        """An estimate from one row in `step` of each long loss, and of cones that far outnumber the losses."""

        def thinned(loss: Loss) -> Loss:
            return replace(loss, y=loss.y.copy(), weights=loss.weights * step)

        rows = slice(None, None, step)
        losses = tuple(thinned(loss.take(rows)) if loss.rows > 100 * step else loss for loss in self.program.losses)
        terms = tuple(replace(part := term.take(rows), loss=thinned(part.loss)) for term in self.margin_losses)
        most = 8 * max(loss.rows for loss in self.losses)
        cones = tuple(cone.take(rows) if cone.rows > most else cone for cone in self.program.cones)
        return Smooth(replace(self.program, losses=losses, cones=cones, margin_losses=terms))


def accumulator(total: Array, columns: Array | None) -> Accumulator:
    def add(rows: AffineMap, weights: Array) -> None:
        (rows if columns is None else rows.restricted(columns)).add_gram(total, weights)

    return add
