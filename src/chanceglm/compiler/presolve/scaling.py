"""The change from the user's variables to the program's, and rows brought to about unit length."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from chanceglm.compiler.presolve.magnitude import NEAR_ONE
from chanceglm.program import AffineMap, Array, ConeBatch, Program
from chanceglm.program.affine import NO_COLUMNS
from chanceglm.program.memo import FORGETFUL, Memo


@dataclass(frozen=True)
class Block:
    """x[pivots] = matrix @ z[columns]. The new columns `aliased` are zero in `design`; see Whitening for `lost`."""

    pivots: Array
    columns: Array
    matrix: Array
    aliased: Array
    lost: Array
    design: int


@dataclass
class Scaling:
    """x = scale * z, except in the pivots of the blocks.

    z[keep] is origin + size * the program's variables, and the rest of z is zero.
    """

    scale: Array
    blocks: list[Block] = field(default_factory=list)
    keep: Array | None = None
    origin: Array | None = None
    size: Array | float = 1.0

    def unscaled(self, point: Array, *, is_direction: bool = False) -> Array:
        z = kept = self.size * point if self.origin is None or is_direction else self.origin + self.size * point
        if self.keep is not None:
            z = np.zeros(len(self.scale))
            z[self.keep] = kept
        x = self.scale * z
        for block in self.blocks:
            x[block.pivots] = block.matrix @ z[block.columns]
        return x

    def magnitudes(self, point: Array) -> Array:
        """How large each entry of x can be, where each entry of the program's point is as large as here, or is 1."""
        z = np.zeros(len(self.scale))
        z[slice(None) if self.keep is None else self.keep] = self.size * np.maximum(np.abs(point), 1.0)
        x = self.scale * z
        for block in self.blocks:
            x[block.pivots] = np.abs(block.matrix) @ z[block.columns]
        return x

    def scaled(self, x: Array) -> Array:
        z = x / self.scale
        for block in self.blocks:
            at = np.searchsorted(block.columns, block.pivots)
            z[block.pivots] = 0.0
            z[block.pivots] = np.linalg.solve(block.matrix[:, at], x[block.pivots] - block.matrix @ z[block.columns])
        return ((z if self.keep is None else z[self.keep]) - (0.0 if self.origin is None else self.origin)) / self.size

    def applied(self, rows: AffineMap) -> AffineMap:
        """The map of z."""
        columns, dense = rows.columns, rows.dense
        blocks = [block for block in self.blocks if np.isin(block.pivots, columns).any()]
        if not blocks:
            return rows.stretched(self.scale)
        sparse = replace(rows, columns=NO_COLUMNS, dense=dense[:, :0]).stretched(self.scale).sparse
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


def scale_rows(program: Program, memo: Memo = FORGETFUL) -> tuple[Program, list[Array], list[Array | float]]:
    """Rows at about unit length. Per batch: the rows' new lengths, and what they were multiplied by."""
    lengths, factors = [], []

    def factor_for(rows: AffineMap, squares: Array) -> Array | None:
        length = np.sqrt(squares + (1e-3 * rows.offset) ** 2)
        length[length == 0] = 1.0
        needed = not 1 / NEAR_ONE**2 < length.min() <= length.max() < NEAR_ONE**2
        lengths.append(np.ones(len(length)) if needed else length)
        factors.append(1 / length if needed else 1.0)
        return 1 / length if needed else None

    def linear(rows: AffineMap) -> AffineMap:
        factor = factor_for(rows, rows.row_squares())
        return rows if factor is None else rows.scaled(factor)

    def conic(cone: ConeBatch) -> ConeBatch:
        bound, spread, (data, multipliers) = cone.bound, cone.spread, cone.spread.factored()
        outside, inside = memo.recall(
            ("lengths", len(lengths)),
            lambda: (bound.matrix_parts, spread.inner.matrix_parts, data),
            lambda: (bound.row_squares(), spread.unit_row_squares()),
        )
        factor = factor_for(bound, outside + inside * multipliers**2)
        return cone if factor is None else ConeBatch(bound.scaled(factor), spread.scaled(factor))

    inequalities, equalities = tuple(map(linear, program.inequalities)), tuple(map(linear, program.equalities))
    cones = tuple(map(conic, program.cones))
    return replace(program, inequalities=inequalities, equalities=equalities, cones=cones), lengths, factors
