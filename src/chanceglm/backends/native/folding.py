"""Row variables that a falling loss pushes against a single cone, replaced by that cone's margin."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from chanceglm.backends.base import Result
from chanceglm.backends.native.margins import Margins
from chanceglm.backends.native.smooth import MarginLoss, Smooth
from chanceglm.program import AffineMap, Array, ConeBatch, Duals, Program


@dataclass(frozen=True, eq=False)
class Fold:
    """Batch number `batch` of the margins reads margin + coefficient * x[columns] >= 0."""

    loss: int
    batch: int
    columns: Array
    coefficient: Array


@dataclass(frozen=True, eq=False)
class Folded:
    original: Program
    smooth: Smooth
    keep: Array
    folds: tuple[Fold, ...] = ()

    def unfolded(self, result: Result) -> Result:
        if not self.folds or result.x is None or result.duals is None:
            return result
        x, point = np.zeros(self.original.size), self.smooth.evaluate(result.x)
        x[self.keep] = result.x
        self.smooth.gradient(point)
        duals = [*result.duals.inequalities, *result.duals.cones]
        found = zip(self.folds, self.smooth.folded, point.norms, self.smooth.folded_duals(point), strict=True)
        for fold, term, norms, z in sorted(found, key=lambda entry: entry[0].batch):
            x[fold.columns] = (norms - term.margins.bound(result.x)) / fold.coefficient
            duals.insert(fold.batch, z)
        linear = len(self.original.inequalities)
        return replace(result, x=x, duals=Duals(tuple(duals[:linear]), result.duals.equalities, tuple(duals[linear:])))


def fold(program: Program) -> Folded:
    folds = tuple(_find_folds(program))
    if not folds:
        return Folded(program, Smooth(program), np.arange(program.size))
    kept = np.ones(program.size, dtype=bool)
    batches, terms = Margins.of(program), []
    for found in folds:
        kept[found.columns] = False
    keep = np.flatnonzero(kept)
    if not len(keep):
        return Folded(program, Smooth(program), np.arange(program.size))

    def without(rows: AffineMap) -> AffineMap:
        return rows.restricted(keep)

    for found in folds:
        loss, batch = program.losses[found.loss], batches[found.batch]
        margins = Margins(without(batch.bound), None if batch.spread is None else batch.spread.remapped(without))
        predictor = loss.predictors[0]
        assert predictor.sparse is not None
        slope = -predictor.sparse.data / found.coefficient
        terms.append(MarginLoss(replace(loss, predictors=()), margins, slope, predictor.offset))
    left = [batch for k, batch in enumerate(batches) if all(k != found.batch for found in folds)]
    rest = replace(
        program,
        losses=tuple(loss for k, loss in enumerate(program.losses) if all(k != found.loss for found in folds)),
        inequalities=tuple(batch.bound for batch in left if batch.spread is None),
        cones=tuple(ConeBatch(batch.bound, batch.spread) for batch in left if batch.spread is not None),
    )
    return Folded(program, Smooth(rest.restricted(keep), tuple(terms)), keep, folds)


def _find_folds(program: Program) -> list[Fold]:
    folds: list[Fold] = []
    uses = None
    for k, loss in enumerate(program.losses):
        picks = loss.predictors[0].sparse
        if picks is None or len(loss.predictors) > 1 or len(loss.predictors[0].columns):
            continue
        if picks.nnz != loss.rows or (np.diff(picks.indptr) != 1).any():
            continue
        uses = _uses(program) if uses is None else uses
        if (uses[picks.indices] != 2).any():
            continue
        for number, batch in enumerate(Margins.of(program)):
            if batch.rows != loss.rows or batch.bound.sparse is None or any(number == f.batch for f in folds):
                continue
            coefficient = batch.bound.sparse[np.arange(loss.rows), picks.indices]
            if coefficient.all() and (loss.function.recession(loss.y) == -np.sign(picks.data * coefficient)).all():
                folds.append(Fold(k, number, picks.indices, coefficient))
                break
    return folds


def _uses(program: Program) -> Array:
    """In how many sparse rows each variable appears; more than two if it appears anywhere else."""
    uses = 3 * ((program.linear != 0) | (program.ridge != 0) | (program.l1 != 0))
    for rows in program.maps():
        uses[rows.columns] += 3
        if rows.sparse is not None:
            uses += np.bincount(rows.sparse.indices, minlength=program.size)
    return uses
