"""The choice of a scale for each variable, from the data that multiplies it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from chanceglm.compiler.magnitude import NEAR_ONE, natural_size, recentred, resized
from chanceglm.compiler.scaling import Block, Scaling
from chanceglm.compiler.whitening import Whitening, whiten
from chanceglm.program import AffineMap, Array, ConeBatch, DenseSpread, Loss, Program, Spread
from chanceglm.program.affine import NO_COLUMNS, sampled_rows

SAMPLE_ROWS = 4000  # enough of a tall design to learn its scale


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
    spreads = {id(cone.bound): cone.spread for cone in program.cones}
    for rows, is_loss in _by_priority(program):
        _cover(scaling, covered, free, program, rows, is_loss, user_size, spreads.get(id(rows)))
        if covered.all():
            break
    else:
        for cone in program.cones:
            _cover(scaling, covered, np.zeros_like(free), program, _mean_spread(cone), True, user_size)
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
            program, user_size = program.restricted(scaling.keep), int(used[:user_size].sum())
    if all(loss.is_quadratic for loss in program.losses):
        for design, _ in _by_priority(program)[:4]:
            if scaling.origin is None:
                program, scaling.origin = recentred(program, design, user_size)
        scaling.size = natural_size(program)
    return program if scaling.size == 1 else resized(program, scaling.size), scaling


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


def _cover(
    scaling: Scaling,
    covered: Array,
    free: Array,
    program: Program,
    rows: AffineMap,
    is_loss: bool,
    user_size: int,
    spread: Spread | None = None,
) -> None:
    """Scale the variables of one map that have no scale yet."""
    if covered[rows.columns].all() and (rows.sparse is None or covered[rows.sparse.indices].all()):
        return
    key, unit = id(rows), 1.0
    if not is_loss:
        rows, unit = _levelled(rows, spread, scaling, covered)
    squares = _mean_squares(rows)
    new = (squares > 0) & ~covered
    if (faint := new & (squares < 1e-16)).any():  # the mean of a centred column is rounding, and says nothing
        new &= ~faint | (squares > 1e-12 * _noise_squares(program))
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


def _penalty_squares(program: Program) -> Array:
    """The mean square that a column would need for the data to pull on its variable as hard as its penalty does."""
    pull = np.abs(program.linear).sum()
    for loss in program.losses if program.ridge.any() or program.l1.any() else ():
        sample = replace(loss, predictors=()).take(sampled_rows(loss.rows, SAMPLE_ROWS))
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


def _levelled(rows: AffineMap, spread: Spread | None, scaling: Scaling, covered: Array) -> tuple[AffineMap, float]:
    """Constraint rows at comparable lengths, and the typical size of their terms that already have a scale."""
    if len(rows.columns):
        squares = np.einsum("ij,ij->j", rows.dense, rows.dense)
        lengths = np.sqrt(np.einsum("ij,ij,j->i", rows.dense, rows.dense, 1 / np.where(squares > 0, squares, 1.0)))
        if lengths.max() > 1e4 * lengths[lengths > 0].min(initial=np.inf):
            rows = rows.scaled(np.median(lengths[lengths > 0]) / np.where(lengths > 0, lengths, lengths.max()))
    if not covered.any():
        return rows, 1.0

    def known(part: AffineMap) -> AffineMap:
        return scaling.applied(part).restricted(np.flatnonzero(covered))

    sample = sampled_rows(rows.rows, 500)
    sizes = known(rows.take(sample)).row_squares()
    if spread is not None:
        sizes = sizes + spread.take(sample).remapped(known).row_squares()
    return rows, float(np.sqrt(np.median(sizes[sizes > 0]))) if sizes.any() else 1.0
