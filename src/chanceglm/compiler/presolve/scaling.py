"""The change from the user's variables to the program's, and rows brought to about unit length."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from chanceglm.compiler.presolve.magnitude import NEAR_ONE
from chanceglm.program import AffineMap, Array, ConeBatch, Program, Spread, Tail
from chanceglm.program.affine import NO_COLUMNS, sampled_rows
from chanceglm.program.memo import FORGETFUL, Memo
from chanceglm.program.program import Term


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


def scale_rows(program: Program, memo: Memo = FORGETFUL) -> tuple[Program, list[Array | float]]:
    """The program with rows of about unit length, and the factors of each batch, each tail and each term."""
    factors: list[Array | float] = []

    def factor_for(rows: AffineMap, spread: Spread | None = None, *, is_term: bool = False) -> Array | None:
        if spread is None:
            squares = rows.row_squares()
        else:
            data, multipliers = spread.factored()
            outside, inside = memo.recall(
                ("lengths", len(factors)),
                lambda: (rows.matrix_parts, spread.inner.matrix_parts, data),
                lambda: (rows.row_squares(), spread.unit_row_squares()),
            )
            squares = outside + inside * multipliers**2
        factor = _unit_factors(rows, _with_own_variable(squares) if is_term else squares)
        factors.append(1.0 if factor is None else factor)
        return factor

    def linear(rows: AffineMap) -> AffineMap:
        return rows if (factor := factor_for(rows)) is None else rows.scaled(factor)

    def conic(cone: ConeBatch) -> ConeBatch:
        factor = factor_for(cone.bound, cone.spread)
        return cone if factor is None else ConeBatch(cone.bound.scaled(factor), cone.spread.scaled(factor))

    def tail(own: Tail) -> Tail:
        side = own.sides[0]
        by_row = _unit_factors(side, _with_own_variable(side.row_squares()))
        weights = own.weights if by_row is None else own.weights / by_row
        by_group = _unit_factors(own.room, own.room.row_squares() + np.bincount(own.owners, weights**2))
        factors.append(1.0 if by_group is None else by_group)
        if by_row is None and by_group is None:
            return own
        return own.scaled(np.ones(side.rows) if by_row is None else by_row, np.ones(own.room.rows) * factors[-1])

    def term(own: Term) -> Term:
        factor = factor_for(own.margins.bound, own.margins.spread, is_term=True)
        return own if factor is None else own.scaled(factor)

    scaled = replace(
        program,
        inequalities=tuple(map(linear, program.inequalities)),
        equalities=tuple(map(linear, program.equalities)),
        cones=tuple(map(conic, program.cones)),
        tails=tuple(map(tail, program.tails)),
        kinks=tuple(term(own) for own in program.kinks),
        margin_losses=tuple(term(own) for own in program.margin_losses),
    )
    return scaled, factors


def _with_own_variable(squares: Array) -> Array:
    """A term's row of data is no shorter for being near zero: its own variable would have the typical length."""
    sample = squares[sampled_rows(len(squares), 500)]
    sample = np.sort(sample[sample > 0])
    return squares + (sample[len(sample) // 10] if len(sample) else 1.0)


def _unit_factors(rows: AffineMap, squares: Array) -> Array | None:
    """What brings rows of these squared lengths to 1, or a distant constant to 1000. None if they are near enough."""
    lengths = np.sqrt(squares + (1e-3 * rows.offset) ** 2)
    lengths[lengths == 0] = 1.0
    return None if 1 / NEAR_ONE**2 < lengths.min() <= lengths.max() < NEAR_ONE**2 else 1 / lengths
