"""Which way each row-local variable of a program can move along a direction, as far as its own rows tell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from chanceglm.program import AffineMap, Array, Program, StackedSpread
from chanceglm.program.affine import entry_rows

MOST_PASSES = 6


@dataclass(eq=False)
class Signs:
    """`up` and `down` say whether each variable may still rise or fall. Only the `local` ones are ever narrowed."""

    local: Array
    up: Array
    down: Array

    def raises(self, columns: Array, entries: Array) -> Array:
        """Whether each term, an entry times its variable, can be positive."""
        return np.where(entries > 0, self.up[columns], self.down[columns] & (entries < 0))

    def narrow(self, program: Program) -> None:
        """Draw the consequences of the rows that hold no dense part."""
        for _ in range(MOST_PASSES):
            before = self.up.sum() + self.down.sum()
            for rows in program.inequalities:
                self._nonnegative(rows)
            for cone in program.cones:
                closed, spread = self._nonnegative(cone.bound), cone.spread
                if isinstance(spread, StackedSpread) and closed.any():  # a bound of 0 makes the whole vector 0
                    inner = spread.take(np.flatnonzero(closed)).inner
                    self._nonnegative(inner)
                    self._nonnegative(-inner)
            if self.up.sum() + self.down.sum() == before:
                return

    def _nonnegative(self, rows: AffineMap) -> Array:
        """A term cannot be negative unless another in its row can be positive. Returns the rows that must be 0."""
        if len(rows.columns) or rows.sparse is None:
            return np.full(rows.rows, not len(rows.columns))
        columns, entries, row_of = rows.sparse.indices, rows.sparse.data, entry_rows(rows.sparse)
        raising = self.raises(columns, entries)
        counts = np.bincount(row_of[raising], minlength=rows.rows)
        alone = (counts[row_of] == raising) & self.local[columns]
        self.down[columns[alone & (entries > 0)]] = False
        self.up[columns[alone & (entries < 0)]] = False
        return counts == 0
