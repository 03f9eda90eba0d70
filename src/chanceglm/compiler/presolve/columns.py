"""Presolve on the variables: rescale them, drop the unused ones, and bring the answer to about 1."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from chanceglm.compiler.origins import Origins
from chanceglm.compiler.presolve.column_scales import ColumnScales, designs
from chanceglm.compiler.presolve.magnitude import natural_size, recentred, resized
from chanceglm.compiler.presolve.scaling import Scaling
from chanceglm.program import AffineMap, Array, DenseSpread, Loss, Program, Spread
from chanceglm.program.affine import NO_COLUMNS, root_mean_square
from chanceglm.program.memo import Memo


def scale_columns(program: Program, origins: Origins, user_size: int, memo: Memo) -> tuple[Program, Scaling]:
    """Variables past `user_size` are auxiliary."""
    if any(loss.is_quadratic for loss in program.losses):
        program = replace(program, losses=tuple(map(_unit_targets, program.losses)))
    chosen, is_covered, scaled_maps = memo.recall(
        "scales",
        lambda: (user_size, program.skeleton(), _magnitudes(program)),
        lambda: _scaled(program, origins, user_size),
    )
    scaling = replace(chosen)
    if scaled_maps:
        applied = {id(old): new.with_offset(old.offset) for old, new in zip(program.maps(), scaled_maps, strict=True)}
        linear = program.linear * scaling.scale
        if program.linear.any() and scaling.blocks:
            linear = scaling.applied(AffineMap.of(program.linear[None, :])).dense[0]
        ridge, l1 = program.ridge * scaling.scale**2, program.l1 * scaling.scale
        program = program.remapped(lambda rows: applied[id(rows)], linear, ridge, l1)
    aliased = np.concatenate([NO_COLUMNS, *(block.aliased for block in scaling.blocks)])
    if len(aliased):
        program = program.with_spreads(lambda spread: _without_rounding(spread, aliased))
    if not is_covered or len(aliased):
        used = (program.linear != 0) | (sum(rows.column_counts() for rows in program.maps()) > 0)
        used[0] |= not used.any()
        if not used.all():
            scaling.keep = np.flatnonzero(used)
            user_size = int(used[:user_size].sum())
            program = replace(program.restricted(scaling.keep), auxiliaries=len(scaling.keep) - user_size)
    if all(loss.is_quadratic for loss in program.smooth_losses):
        for design in designs(program, origins)[:4]:
            if scaling.origin is None:
                program, scaling.origin = recentred(program, design.rows, user_size)
        # The same scales and constants need about the same size.
        constants = [chosen, scaling.origin is None, *(rows.offset for rows in program.maps())]
        size = memo.recall("size", lambda: constants, lambda: natural_size(program, origins))
        if size != 1:
            program, scaling.size = resized(program, size), size
    return program, scaling


def _scaled(program: Program, origins: Origins, user_size: int) -> tuple[Scaling, bool, list[AffineMap]]:
    """The scaling, whether designs hold every variable, and the program's maps under it unless it changes nothing."""
    scales, maps = ColumnScales(program, origins, user_size), program.maps()
    scaling, is_covered = scales.scaling, bool(scales.covered.all())
    if not scaling.blocks and (scaling.scale == 1).all():
        return scaling, is_covered, []
    applied = {key: scaling.applied(rows) for key, rows in {id(rows): rows for rows in maps}.items()}
    return scaling, is_covered, [applied[id(rows)] for rows in maps]


def _magnitudes(program: Program) -> tuple[Any, ...]:
    """What else the scales are chosen from, to within a factor of four. Any choice gives the same optimum."""
    sizes = [*(loss.weights.sum() for loss in program.smooth_losses), *(kinks.cost.sum() for kinks in program.kinks)]
    for cone in program.cones:
        multipliers = cone.spread.factored()[1]
        sizes += multipliers.min(), multipliers.max(), np.abs(cone.bound.offset).max()
    terms = (program.linear, program.ridge, program.l1)
    held = [(part != 0).nonzero()[0] for part in terms]
    every = np.concatenate([sizes, *(part[columns] for part, columns in zip(terms, held, strict=True))])
    return *held, every == 0, np.frexp(every)[1] >> 1, *(loss.function.name for loss in program.losses)


def _without_rounding(spread: Spread, aliased: Array) -> Spread:
    """Columns that repeat in the data repeat in its covariance, where a factor cancels them only to half the digits."""
    if not isinstance(spread, DenseSpread):
        return spread
    inner = spread.inner
    at, factors = np.flatnonzero(np.isin(inner.columns, aliased)), spread.factors.reshape(-1, inner.rows)
    left, size = np.abs(factors @ inner.dense[:, at]), np.abs(factors) @ np.abs(inner.dense[:, at])
    dense = inner.dense.copy()
    dense[:, at[left.max(axis=0) <= 1e-7 * size.max(axis=0)]] = 0.0
    return spread.remapped(lambda rows: replace(rows, dense=dense))


def _unit_targets(loss: Loss) -> Loss:
    """Squares in any units are a multiple of squares in units of their own size."""
    size = root_mean_square(loss.y - loss.predictors[0].offset) if loss.is_quadratic else 0.0
    if not size or 1e-2 < size < 1e2:
        return loss
    predictor = loss.predictors[0].scaled(np.full(loss.rows, 1 / size))
    return Loss(loss.function, loss.y / size, loss.weights * size**2, (predictor,))
