"""Columns that were combinations of others in training. The fit cannot predict a row in which they are not."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array

from chanceglm.program import Array

IN_TRAINING, IN_PREDICTION = 1e-9, 1e-6  # how closely a relation must hold
BLOCK = 4096  # rows checked at a time


@dataclass(frozen=True, eq=False)
class Aliasing:
    """Every training row x had `weights @ x == constants`. Each relation is in units of its aliased column."""

    weights: csr_array
    constants: Array

    @classmethod
    def find(cls, X: Array, *, intercept: bool, decided: Array) -> Aliasing | None:
        """The relations among the columns, but for those with a column that something else has `decided`."""
        origin = X[0] if intercept else np.zeros(X.shape[1])
        moved = X - origin
        gram = moved.T @ moved / len(X)
        scales = np.sqrt(np.diag(gram))
        scales = np.where(scales > 0, scales, 1.0)
        factor, order, rank, _ = dpstrf(gram / np.outer(scales, scales), tol=1e-12)
        if rank == len(order):
            return None
        kept, aliased = order[:rank] - 1, order[rank:] - 1
        weights = np.zeros((len(aliased), len(order)))
        weights[np.arange(len(aliased)), aliased] = 1.0
        weights[:, kept] = -solve_triangular(factor[:rank, :rank], factor[:rank, rank:]).T
        weights = np.where(abs(weights) > 1e-11, weights, 0.0) / scales
        found = cls(csr_array(weights), weights @ origin)
        # Columns that are only nearly alike have a best fit.
        blocks = np.array_split(X, 1 + len(X) // BLOCK)
        is_exact = ~np.any([found.broken(block, IN_TRAINING).any(axis=1) for block in blocks], axis=0)
        chosen = np.flatnonzero(is_exact & ~weights[:, decided].any(axis=1))
        return cls(found.weights[chosen], found.constants[chosen]) if len(chosen) else None

    def broken(self, X: Array, tolerance: float = IN_PREDICTION) -> Array:
        """For each relation, the rows in which it fails."""
        return abs(self.weights @ X.T - self.constants[:, None]) > tolerance * (1 + abs(self.weights) @ abs(X.T))

    def columns(self, relation: int) -> Array:
        """The columns that a relation ties together."""
        return self.weights[[relation]].indices
