"""The coefficients of one variable in an expression. Entries of both are counted in row-major order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from chanceglm.program import Array
from chanceglm.program.affine import scale_sparse_rows


@dataclass(frozen=True, eq=False, slots=True)
class Pick:
    """Entry i is scale[i] * x[index[i]]: a variable that is only indexed, broadcast or scaled."""

    index: Array
    scale: Array

    def apply(self, x: Array) -> Array:
        return self.scale * x[self.index]

    def take(self, rows: Array) -> Block:
        return Pick(self.index[rows], self.scale[rows])

    def scaled(self, factors: Array | float) -> Block:
        return Pick(self.index, self.scale * factors)

    def mixed(self, mix: Any) -> Block:
        """The block of mix @ entries."""
        if not is_increasing(self.index):
            compact = self.compact()
            return Product(mix @ compact.matrix, compact.index)
        if (self.scale != 1).any():
            mix = mix * self.scale if isinstance(mix, np.ndarray) else mix @ sp.diags_array(self.scale, format="csr")
        return Product(mix, self.index[:, None])

    def compact(self) -> Product:
        """The same entries as a sparse matrix times the distinct entries of x that they use."""
        index, columns = np.unique(self.index, return_inverse=True)
        rows = len(self.index)
        return Product(sp.csr_array((self.scale, columns, np.arange(rows + 1)), (rows, len(index))), index[:, None])


@dataclass(frozen=True, eq=False, slots=True)
class Product:
    """Entry (i, k) is matrix[i] @ x[index[:, k]], so that X @ W holds X once. `matrix` is dense or sparse.

    Each column of `index` is increasing.
    """

    matrix: Any
    index: Array

    def apply(self, x: Array) -> Array:
        return (self.matrix @ x[self.index]).ravel()

    def take(self, rows: Array) -> Block:
        width = self.index.shape[1]
        if width == 1:
            return Product(self.matrix[rows], self.index)
        matrix_rows, classes = np.divmod(rows, width)
        if len(rows) and (classes == classes[0]).all():
            whole = len(rows) == self.matrix.shape[0] and is_increasing(matrix_rows)
            return Product(self.matrix if whole else self.matrix[matrix_rows], self.index[:, classes[:1]])
        return self.compact().take(rows)

    def scaled(self, factors: Array | float) -> Block:
        if not isinstance(factors, np.ndarray):
            return Product(self.matrix * factors, self.index)
        if self.index.shape[1] > 1:
            return self.compact().scaled(factors)
        if isinstance(self.matrix, np.ndarray):
            return Product(self.matrix * factors[:, None], self.index)
        return Product(scale_sparse_rows(self.matrix, factors), self.index)

    def mixed(self, mix: Any) -> Block:
        compact = self.compact()
        return Product(mix @ compact.matrix, compact.index)

    def compact(self) -> Product:
        """The same entries with a single column of `index`."""
        if self.index.shape[1] == 1:
            return self
        spread_out = sp.kron(sp.csr_array(self.matrix), sp.eye_array(self.index.shape[1]), format="csr")
        compact = Pick(self.index.ravel(), np.ones(self.index.size)).compact()
        return Product(spread_out @ compact.matrix, compact.index)


Block: TypeAlias = Pick | Product


def is_increasing(index: Array) -> bool:
    return len(index) < 2 or bool((index[1:] > index[:-1]).all())
