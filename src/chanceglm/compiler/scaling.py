"""A change of variables and of row lengths that brings a program to a scale of about 1."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp

from chanceglm.compiler.whitening import Whitening, whiten
from chanceglm.program import AffineMap, Array, ConeBatch, DenseSpread, Loss, Program
from chanceglm.program.affine import NO_COLUMNS

SAMPLE_ROWS = 4000  # enough of a tall design to learn its scale
NEAR_ONE = 8.0  # a factor within this of 1 is not worth a copy of the data


@dataclass(frozen=True)
class Block:
    """x[pivots] = matrix @ z[columns]. The new columns `aliased` are zero in `design`."""

    pivots: Array
    columns: Array
    matrix: Array
    aliased: Array
    design: int


@dataclass
class Scaling:
    """x = scale * z, except in the pivots of the blocks. The program keeps only z[keep]; the rest is zero."""

    scale: Array
    blocks: list[Block] = field(default_factory=list)
    keep: Array | None = None

    def unscaled(self, kept: Array) -> Array:
        z = kept
        if self.keep is not None:
            z = np.zeros(len(self.scale))
            z[self.keep] = kept
        x = self.scale * z
        for block in self.blocks:
            x[block.pivots] = block.matrix @ z[block.columns]
        return x

    def scaled(self, x: Array) -> Array:
        z = x / self.scale
        for block in self.blocks:
            at = np.searchsorted(block.columns, block.pivots)
            z[block.pivots] = 0.0
            z[block.pivots] = np.linalg.solve(block.matrix[:, at], x[block.pivots] - block.matrix @ z[block.columns])
        return z if self.keep is None else z[self.keep]

    def applied(self, rows: AffineMap) -> AffineMap:
        """The map of z."""
        columns, dense, sparse = rows.columns, rows.dense, rows.sparse
        if sparse is not None and ((factors := self.scale[sparse.indices]) != 1).any():
            sparse = sp.csr_array((sparse.data * factors, sparse.indices, sparse.indptr), shape=sparse.shape)
        blocks = [block for block in self.blocks if np.isin(block.pivots, columns).any()]
        if not blocks:
            factors = self.scale[columns]
            return AffineMap(
                rows.size, columns, dense * factors if (factors != 1).any() else dense, sparse, rows.offset
            )
        union = np.unique(np.concatenate([columns, *(block.columns for block in blocks)]))
        factors, result = self.scale[columns], np.zeros((rows.rows, len(union)))
        mixed = np.isin(columns, np.concatenate([block.pivots for block in blocks]))
        if not mixed.all():
            result[:, np.searchsorted(union, columns[~mixed])] = dense[:, ~mixed] * factors[~mixed]
        for block in blocks:
            held = np.isin(block.pivots, columns)
            order = np.argsort(block.pivots[held])
            at, matrix = np.searchsorted(columns, block.pivots[held][order]), block.matrix[held][order]
            left = dense if len(at) == len(columns) else dense[:, at]
            result[:, slice(None) if len(union) == len(block.columns) else np.searchsorted(union, block.columns)] += (
                left @ matrix
            )
            if len(block.aliased):  # what is left of a cancellation is rounding, not data
                aliased = np.searchsorted(union, block.aliased)
                size = np.abs(left) @ np.abs(matrix[:, np.searchsorted(block.columns, block.aliased)])
                result[:, aliased] *= np.abs(result[:, aliased]) > (
                    np.inf if id(rows) == block.design else 1e-11 * size
                )
        return AffineMap(rows.size, union, result, sparse, rows.offset)


def scale_columns(program: Program, user_size: int) -> tuple[Program, Scaling]:
    """Each variable takes its scale from the largest map that holds it, losses first.

    The dense columns of that map are whitened if they need it, but for those past `user_size`.
    """
    program = replace(program, losses=tuple(map(_unit_targets, program.losses)))
    scaling, covered = Scaling(np.ones(program.size)), np.zeros(program.size, dtype=bool)
    free = (program.ridge == 0) & (program.l1 == 0)
    free[user_size:] = False
    maps = program.maps()
    for rows in maps:
        if rows.sparse is not None:
            free[rows.sparse.indices] = False
    for rows, is_loss in _by_priority(program):
        _cover(scaling, covered, free, program, rows, is_loss, user_size)
        if covered.all():
            break
    else:
        for cone in program.cones:
            inner, weights = cone.spread.gram_rows(np.full(cone.rows, 1 / cone.rows))
            _cover(scaling, covered, free & False, program, inner.scaled(np.sqrt(weights)), True, user_size)
    if scaling.blocks or (scaling.scale != 1).any():
        applied = {key: scaling.applied(rows) for key, rows in {id(rows): rows for rows in maps}.items()}
        linear = program.linear * scaling.scale
        if program.linear.any() and scaling.blocks:
            linear = scaling.applied(AffineMap.of(program.linear[None, :])).dense[0]
        ridge, l1 = program.ridge * scaling.scale**2, program.l1 * scaling.scale
        program = program.remapped(lambda rows: applied[id(rows)], linear, ridge, l1)
    aliased = np.concatenate([NO_COLUMNS, *(block.aliased for block in scaling.blocks)])
    if len(aliased):
        program = replace(program, cones=tuple(_without_rounding(cone, aliased) for cone in program.cones))
    if not covered.all() or len(aliased):
        used = (program.linear != 0) | (sum(rows.column_counts() for rows in program.maps()) > 0)
        used[0] |= not used.any()
        if not used.all():
            scaling.keep = np.flatnonzero(used)
            program = program.restricted(scaling.keep)
    return program, scaling


def _without_rounding(cone: ConeBatch, aliased: Array) -> ConeBatch:
    """Columns that repeat in the data repeat in its covariance, where a factor cancels them only to half the digits."""
    spread, inner = cone.spread, cone.spread.inner
    if not isinstance(spread, DenseSpread):
        return cone
    at, factors = np.flatnonzero(np.isin(inner.columns, aliased)), spread.factors.reshape(-1, inner.rows)
    left, size = np.abs(factors @ inner.dense[:, at]), np.abs(factors) @ np.abs(inner.dense[:, at])
    dense = inner.dense.copy()
    dense[:, at[left.max(axis=0) <= 1e-7 * size.max(axis=0)]] = 0.0
    return ConeBatch(cone.bound, spread.remapped(lambda rows: replace(rows, dense=dense)))


def _unit_targets(loss: Loss) -> Loss:
    """Squares in any units are a multiple of squares in units of their own size."""
    size = _root_mean_square(loss.y - loss.predictors[0].offset) if loss.is_quadratic else 0.0
    if not size or 1e-2 < size < 1e2:
        return loss
    predictor = loss.predictors[0].scaled(np.full(loss.rows, 1 / size))
    return Loss(loss.function, loss.y / size, loss.weights * size**2, (predictor,))


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(values @ values / len(values)))


def _by_priority(program: Program) -> list[tuple[AffineMap, bool]]:
    ranked = [(not loss.is_quadratic, rows, True) for loss in program.losses for rows in loss.predictors]
    constraints = (*program.inequalities, *program.equalities, *(cone.bound for cone in program.cones))
    ranked += [(False, rows, False) for rows in (*constraints, *(m for n in program.nonconvex for m in n.maps))]
    if len(ranked) > 1:
        ranked.sort(key=lambda entry: (entry[0], _entries(entry[1])), reverse=True)
    return [(rows, is_loss) for _, rows, is_loss in ranked]


def _entries(rows: AffineMap) -> int:
    """About how many coefficients are not zero."""
    sample = rows.dense[:: max(1, rows.rows // 64)]
    return int(np.count_nonzero(sample)) * rows.rows // len(sample) + (0 if rows.sparse is None else rows.sparse.nnz)


def _mean_squares(rows: AffineMap) -> Array:
    """Of each dense column over all rows, and of each sparse one over its entries."""
    squares = np.zeros(rows.size)
    squares[rows.columns] = np.einsum("ij,ij->j", rows.dense, rows.dense) / rows.rows
    if rows.sparse is not None:
        counts = np.bincount(rows.sparse.indices, minlength=rows.size)
        squares += np.bincount(rows.sparse.indices, rows.sparse.data**2, rows.size) / np.maximum(counts, 1)
    return squares


def _cover(
    scaling: Scaling, covered: Array, free: Array, program: Program, rows: AffineMap, is_loss: bool, user_size: int
) -> None:
    """Scale the variables of one map that have no scale yet."""
    if covered[rows.columns].all() and (rows.sparse is None or covered[rows.sparse.indices].all()):
        return
    key, unit = id(rows), 1.0
    if not is_loss:
        rows, unit = _levelled(rows, scaling, covered)
    squares = _mean_squares(rows)
    new = (squares > 0) & ~covered
    penalty = _penalty_squares(program)
    lengths = np.sqrt(squares + penalty, where=new, out=np.ones(rows.size))
    covered |= new
    chosen = new[rows.columns] & (rows.columns < user_size)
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


def _penalty_squares(program: Program) -> Array:
    """The mean square that a column would need for the data to pull on its variable as hard as its penalty does."""
    pull = np.abs(program.linear).sum()
    for loss in program.losses if program.ridge.any() or program.l1.any() else ():
        sample = replace(loss, predictors=()).take(slice(None, None, max(1, loss.rows // SAMPLE_ROWS)))
        curvature = 1.0
        if len(loss.predictors) == 1 and loss.function.differentiable:
            curvature = max(curvature, loss.function.derivatives(sample.y, loss.function.start(sample.y))[1].mean())
        pull += curvature * loss.weights.sum()
    return program.ridge / pull + (program.l1 / pull) ** 2 if pull else np.zeros(program.size)


def _sampled_whitening(dense: Array, chosen: Array, lengths: Array, free: Array, penalty: Array) -> Whitening | None:
    """From a sample of the rows, unless that cannot tell the columns apart."""
    step = max(1, len(dense) // max(SAMPLE_ROWS, 10 * len(lengths)))
    while True:
        design = (dense[::step] if chosen.all() else dense[::step, chosen]) / lengths
        whitening = whiten(design, free, penalty / lengths**2)
        if step == 1 or whitening is None or not (len(whitening.aliased) or whitening.stretch.max() > 1e9):
            return whitening
        step = 1


def _levelled(rows: AffineMap, scaling: Scaling, covered: Array) -> tuple[AffineMap, float]:
    """Constraint rows at comparable lengths, and the typical size of their constants and already scaled terms."""
    if len(rows.columns):
        squares = np.einsum("ij,ij->j", rows.dense, rows.dense)
        lengths = np.sqrt(np.einsum("ij,ij,j->i", rows.dense, rows.dense, 1 / np.where(squares > 0, squares, 1.0)))
        if lengths.max() > 1e4 * lengths[lengths > 0].min(initial=np.inf):
            rows = rows.scaled(np.median(lengths[lengths > 0]) / np.where(lengths > 0, lengths, lengths.max()))
    sample = rows.take(slice(None, None, max(1, rows.rows // 500)))
    sizes = sample.offset**2
    if covered.any():
        sizes = sizes + scaling.applied(sample).restricted(np.flatnonzero(covered)).row_squares()
    return rows, float(np.sqrt(np.median(sizes[sizes > 0]))) if sizes.any() else 1.0


def scale_rows(program: Program) -> tuple[Program, list[Array], list[Array | float]]:
    """Rows at about unit length. Per batch: the rows' old lengths, and what they were multiplied by."""
    lengths, factors = [], []

    def factor_for(rows: AffineMap, squares: Array) -> Array | None:
        length = np.sqrt(squares + (1e-3 * rows.offset) ** 2)
        length[length == 0] = 1.0
        needed = not 1 / NEAR_ONE**2 < length.min() <= length.max() < NEAR_ONE**2
        lengths.append(length)
        factors.append(1 / length if needed else 1.0)
        return 1 / length if needed else None

    def linear(rows: AffineMap) -> AffineMap:
        factor = factor_for(rows, rows.row_squares())
        return rows if factor is None else rows.scaled(factor)

    def conic(cone: ConeBatch) -> ConeBatch:
        factor = factor_for(cone.bound, cone.bound.row_squares() + cone.spread.row_squares())
        return cone if factor is None else ConeBatch(cone.bound.scaled(factor), cone.spread.scaled(factor))

    inequalities, equalities = tuple(map(linear, program.inequalities)), tuple(map(linear, program.equalities))
    cones = tuple(map(conic, program.cones))
    return replace(program, inequalities=inequalities, equalities=equalities, cones=cones), lengths, factors
