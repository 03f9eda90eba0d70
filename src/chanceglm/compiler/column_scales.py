"""The choice of a scale for each variable, from the data that multiplies it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from chanceglm.compiler.magnitude import NEAR_ONE
from chanceglm.compiler.scaling import Block, Scaling
from chanceglm.compiler.whitening import Whitening, whiten
from chanceglm.program import AffineMap, Array, ConeBatch, Program, Spread
from chanceglm.program.affine import sampled_rows, weighted_squares

SAMPLE_ROWS = 4000  # enough of a tall design to learn its scale


class ColumnScales:
    """Each variable takes its scale from the largest map that holds it, losses first, and is then `covered`.

    The dense columns of that map are whitened if they need it, but for those past `user_size`.
    """

    def __init__(self, program: Program, user_size: int) -> None:
        self.program, self.user_size = program, user_size
        self.scaling, self.covered = Scaling(np.ones(program.size)), np.zeros(program.size, dtype=bool)
        self.free = program.unpenalised()
        self.free[user_size:] = False
        for rows in program.maps():
            if rows.sparse is not None:
                self.free[rows.sparse.indices] = False
        spreads = {id(cone.bound): cone.spread for cone in program.cones}
        for rows, is_loss in by_priority(program):
            self._cover(rows, is_loss, spreads.get(id(rows)))
            if self.covered.all():
                return
        self.free[:] = False
        for cone in program.cones:
            self._cover(_mean_spread(cone), True, None)

    def _cover(self, rows: AffineMap, is_loss: bool, spread: Spread | None) -> None:
        """Scale the variables of one map that have no scale yet."""
        scaling, covered, free = self.scaling, self.covered, self.free
        if covered[rows.columns].all() and (rows.sparse is None or covered[rows.sparse.indices].all()):
            return
        key, unit, squares = id(rows), 1.0, _mean_squares(rows)
        if not is_loss:
            if (factors := _levelling(rows.dense, squares[rows.columns])) is not None:
                squares = _mean_squares(rows := rows.scaled(factors))
            unit = self._known_size(rows, spread)
        new = (squares > 0) & ~covered
        if (faint := new & (squares < 1e-16)).any():  # the mean of a centred column is rounding, and says nothing
            new &= ~faint | (squares > 1e-12 * _noise_squares(self.program))
        penalty = self._penalty_squares
        lengths = np.sqrt(squares + penalty, where=new, out=np.ones(rows.size))
        covered |= new
        chosen = new[rows.columns] & (rows.columns < self.user_size)
        columns = rows.columns[chosen]
        whitening = None
        if free[columns].any() and (is_loss or rows.rows > len(columns)):
            whitening = _sampled_whitening(rows.dense, chosen, lengths[columns], free[columns], penalty[columns])
        factors = unit / lengths[new]
        if whitening is not None or (len(factors) and not 1 / NEAR_ONE < factors.min() <= factors.max() < NEAR_ONE):
            scaling.scale[new] = factors
        if whitening is not None:
            pivots = columns[whitening.pivots]
            matrix = whitening.matrix * scaling.scale[pivots, None]
            scaling.scale[columns] *= whitening.stretch
            scaling.blocks.append(Block(pivots, columns, matrix, columns[whitening.aliased], key))

    def _known_size(self, rows: AffineMap, spread: Spread | None) -> float:
        """The typical size of the terms of constraint rows that already have a scale."""
        if not self.covered.any():
            return 1.0
        sample, known = sampled_rows(rows.rows, 500), np.flatnonzero(self.covered)

        def scaled(part: AffineMap) -> AffineMap:
            return self.scaling.applied(part).restricted(known)

        sizes = scaled(rows.take(sample)).row_squares()
        if spread is not None:
            sizes += spread.take(sample).remapped(scaled).row_squares()
        return float(np.sqrt(np.median(sizes[sizes > 0]))) if sizes.any() else 1.0

    @cached_property
    def _penalty_squares(self) -> Array:
        """The mean square that a column needs for the data to pull on its variable as hard as its penalty does."""
        program = self.program
        if not (program.ridge.any() or program.l1.any()):
            return np.zeros(program.size)
        pull = np.abs(program.linear).sum()
        for loss in program.losses:
            y, curvature = loss.y[sampled_rows(loss.rows, SAMPLE_ROWS)], 1.0
            if len(loss.predictors) == 1 and loss.function.differentiable:
                curvature = max(curvature, loss.function.derivatives(y, loss.function.start(y))[1].mean())
            pull += curvature * loss.weights.sum()
        return program.ridge / pull + (program.l1 / pull) ** 2 if pull else np.zeros(program.size)


def by_priority(program: Program) -> list[tuple[AffineMap, bool]]:
    ranked = [(not loss.is_quadratic, rows, True) for loss in program.losses for rows in loss.predictors]
    constraints = (*program.inequalities, *program.equalities, *(cone.bound for cone in program.cones))
    ranked += [(False, rows, False) for rows in (*constraints, *(m for n in program.nonconvex for m in n.maps))]
    if len(ranked) > 1:
        ranked.sort(key=lambda entry: (entry[0], _entries(entry[1])), reverse=True)
    return [(rows, is_loss) for _, rows, is_loss in ranked]


def _entries(rows: AffineMap) -> int:
    """About how many coefficients are not zero."""
    sample = rows.dense[sampled_rows(rows.rows, 64)]
    return int(np.count_nonzero(sample)) * rows.rows // len(sample) + (0 if rows.sparse is None else rows.sparse.nnz)


def _mean_squares(rows: AffineMap) -> Array:
    """Of each dense column over all rows, and of each sparse one over its entries."""
    squares = np.zeros(rows.size)
    squares[rows.columns] = np.einsum("ij,ij->j", rows.dense, rows.dense) / rows.rows
    if rows.sparse is not None:
        counts = np.bincount(rows.sparse.indices, minlength=rows.size)
        squares += np.bincount(rows.sparse.indices, rows.sparse.data**2, rows.size) / np.maximum(counts, 1)
    return squares


def _mean_spread(cone: ConeBatch) -> AffineMap:
    """A map whose Gram matrix is the mean of the batch's S'S."""
    inner, weights = cone.spread.gram_rows(np.full(cone.rows, 1 / cone.rows))
    return inner.scaled(np.sqrt(weights))


def _noise_squares(program: Program) -> Array:
    """Each variable's largest mean square inside a batch of norms, relative to the bounds on them."""
    squares = np.zeros(program.size)
    for cone in program.cones:
        bound = np.mean(cone.bound.offset**2 + cone.bound.row_squares()) or 1.0
        squares = np.maximum(squares, _mean_squares(_mean_spread(cone)) / bound)
    return squares


def _sampled_whitening(dense: Array, chosen: Array, lengths: Array, free: Array, penalty: Array) -> Whitening | None:
    """From a sample of the rows, unless that cannot tell the columns apart."""
    step = max(1, len(dense) // max(SAMPLE_ROWS, 10 * len(lengths)))
    while True:
        design = dense[::step] if chosen.all() else dense[::step, chosen]
        whitening = whiten(design, lengths, free, penalty / lengths**2)
        if step == 1 or whitening is None or not (len(whitening.aliased) or whitening.stretch.max() > 1e9):
            return whitening
        step = 1


def _levelling(dense: Array, squares: Array) -> Array | None:
    """Factors that bring constraint rows to comparable lengths, if they are far apart. `squares` are the columns'."""
    if not dense.size:
        return None
    lengths = np.sqrt(weighted_squares(dense, 1 / np.where(squares > 0, squares, 1.0)))
    if lengths.max() <= 1e4 * lengths[lengths > 0].min(initial=np.inf):
        return None
    return np.median(lengths[lengths > 0]) / np.where(lengths > 0, lengths, lengths.max())
