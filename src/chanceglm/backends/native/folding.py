"""Row variables that a falling loss pushes against a single cone, replaced by that cone's margin."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.backends.native.margins import Margins
from chanceglm.backends.native.row_variables import coefficients_on, other_columns, sparse_uses, without_batches
from chanceglm.backends.native.smooth import MarginLoss, Point, Smooth
from chanceglm.program import Array, Duals, Program
from chanceglm.program.affine import NO_COLUMNS


@dataclass(frozen=True, eq=False)
class Fold:
    """Batch number `batch` of the margins reads margin + coefficient * x[columns] >= 0."""

    loss: int
    batch: int
    columns: Array
    coefficient: Array
    slope: Array  # of the loss's eta in the margin


@dataclass(frozen=True, eq=False)
class Folded:
    original: Program
    smooth: Smooth
    keep: Array
    folds: tuple[Fold, ...] = ()

    def unfolded(self, result: Result, point: Point) -> Result:
        """`point` is the result's."""
        if not self.folds or result.x is None or result.duals is None:
            return result
        x = np.zeros(self.original.size)
        x[self.keep] = result.x
        if not point.firsts:
            self.smooth.gradient(point)
        duals = [*result.duals.inequalities, *result.duals.cones]
        found = zip(self.folds, point.margins, self.smooth.folded_duals(point), strict=True)
        for fold, margins, z in sorted(found, key=lambda entry: entry[0].batch):
            x[fold.columns] = -margins / fold.coefficient
            duals.insert(fold.batch, z)
        linear = len(self.original.inequalities)
        return replace(result, x=x, duals=Duals(tuple(duals[:linear]), result.duals.equalities, tuple(duals[linear:])))


def fold(program: Program) -> Folded:
    folds = tuple(_find_folds(program))
    keep = other_columns(program.size, np.concatenate([NO_COLUMNS, *(found.columns for found in folds)]))
    if not folds or not len(keep):
        return Folded(program, Smooth(program), np.arange(program.size))
    batches, terms = Margins.of(program), []
    for found in folds:
        loss = program.losses[found.loss]
        margins, offset = batches[found.batch].restricted(keep), loss.predictors[0].offset
        terms.append(MarginLoss(replace(loss, predictors=()), margins, found.slope, offset))
    losses = tuple(loss for k, loss in enumerate(program.losses) if all(k != found.loss for found in folds))
    rest = replace(without_batches(program, [found.batch for found in folds]), losses=losses)
    return Folded(program, Smooth(rest.restricted(keep), tuple(terms)), keep, folds)


def _find_folds(program: Program) -> list[Fold]:
    folds: list[Fold] = []
    for k, loss in enumerate(program.losses):
        if len(loss.predictors) > 1 or (picks := loss.predictors[0].picked()) is None:
            continue
        columns, factors = picks
        if program.linear[columns].any() or (sparse_uses(program)[columns] != 2).any():
            continue
        for number, batch in enumerate(Margins.of(program)):
            if any(number == f.batch for f in folds) or (coefficient := coefficients_on(batch.bound, columns)) is None:
                continue
            if (loss.function.recession(loss.y) == np.sign(slope := -factors / coefficient)).all():
                folds.append(Fold(k, number, columns, coefficient, slope))
                break
    return folds
