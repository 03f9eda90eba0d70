"""Variables that each belong to one row, and the program that is left without them."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

import numpy as np

from chanceglm.backends.native.margins import Margins
from chanceglm.program import AffineMap, Array, ConeBatch, Program
from chanceglm.program.affine import entry_rows


def sparse_uses(program: Program) -> Array:
    """In how many sparse rows each variable appears; more than two if it is penalised or in a dense block."""
    uses = 3 * ((program.ridge != 0) | (program.l1 != 0))
    for rows in program.maps():
        uses[rows.columns] += 3
        if rows.sparse is not None:
            uses += np.bincount(rows.sparse.indices, minlength=program.size)
    return uses


def coefficients_on(rows: AffineMap, columns: Array) -> Array | None:
    """The coefficient of variable columns[i] in row i, if each row has one."""
    if rows.sparse is None or rows.rows != len(columns):
        return None
    found = rows.sparse.data[rows.sparse.indices == columns[entry_rows(rows.sparse)]]
    return found if len(found) == len(columns) and found.all() else None


def other_columns(size: int, columns: Array) -> Array:
    kept = np.ones(size, dtype=bool)
    kept[columns] = False
    return kept.nonzero()[0]


def without_batches(program: Program, dropped: Container[int]) -> Program:
    """Batches are numbered as in `Margins.of`."""
    left = [batch for k, batch in enumerate(Margins.of(program)) if k not in dropped]
    return replace(
        program,
        inequalities=tuple(batch.bound for batch in left if batch.spread is None),
        cones=tuple(ConeBatch(batch.bound, batch.spread) for batch in left if batch.spread is not None),
    )
