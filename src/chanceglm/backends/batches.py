"""Between a Program's batches of rows and the single vectors that solvers use."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from chanceglm.program import AffineMap, Array, ConeBatch


def split_by_batch(values: Array, batches: Sequence[AffineMap | ConeBatch]) -> tuple[Array, ...]:
    """One array for each batch, given one value for each row. Values past the last batch are dropped."""
    return tuple(np.split(values, np.cumsum([batch.rows for batch in batches], dtype=int))[:-1])
