"""The subspace left to a direction by the rows that it must be orthogonal to."""

from __future__ import annotations

import numpy as np
import scipy.linalg as la

from chanceglm.diagnosis.existence.rows import Rows, row_lengths, spread_out
from chanceglm.program import Array
from chanceglm.program.deadline import Deadline, factorisation_cost

PROBES = 4


def exceeds(gram: Array, floor: float) -> bool:
    """Whether every eigenvalue of a Gram matrix is above `floor`, with room to spare for its rounding errors."""
    shifted = gram.copy()
    shifted.flat[:: len(gram) + 1] -= floor + 1e-11 * gram.trace()
    factor, failed = la.lapack.dpotrf(shifted.T, overwrite_a=True, clean=False)
    return not failed and bool(np.isfinite(factor[-1, -1]))


class Ties:
    """Tied unit rows, compressed into `spanning`, and an orthonormal basis `free` of what is orthogonal to them."""

    def __init__(self, rows: Rows, deadline: Deadline) -> None:
        self.rows = rows
        self.deadline = deadline
        self.spanning = np.zeros((0, rows.size))
        self.free: Array | None = None  # None is the whole space
        self.tolerance = rows.tolerance

    @property
    def dimension(self) -> int:
        return self.rows.size if self.free is None else self.free.shape[1]

    def project(self, matrix: Array) -> Array:
        return matrix if self.free is None else matrix @ self.free

    def lift(self, v: Array) -> Array:
        return v if self.free is None else self.free @ v

    def add(self, tied: Array) -> None:
        """Tie more rows. The basis is found afresh, so that later rows mend the conditioning of earlier ones."""
        stacked, size = np.concatenate([self.spanning, tied]), self.rows.size
        threshold = self.rows.tolerance * max(1.0, len(tied) / size) ** 0.5
        self.deadline.require(factorisation_cost(*stacked.shape))
        if len(stacked) >= size and exceeds(stacked.T @ stacked, threshold**2):
            self.spanning, self.free = stacked, np.zeros((size, 0))
            return
        if len(stacked) > size > 100:  # pivoting is the slower factorisation, so give it a square
            stacked = la.qr(stacked, mode="r", check_finite=False)[0][:size]
        self.deadline.require(factorisation_cost(*stacked.shape, is_blocked=False))
        triangle, order = la.qr(stacked, mode="r", pivoting=True, check_finite=False)
        pivots = np.abs(triangle.diagonal())
        rank = int(np.count_nonzero(pivots > threshold))
        if not rank:
            return
        self.spanning = triangle[:rank, np.argsort(order)]
        self.deadline.require(2 * factorisation_cost(size, size - rank))
        null = np.zeros((size, size - rank))
        null[order[:rank]] = -la.solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:], check_finite=False)
        null[order[rank:]] = np.eye(size - rank)
        self.free = np.linalg.qr(null)[0]
        # Noise in the rows turns their null space by up to noise / (least singular value).
        self.tolerance = max(self.rows.tolerance, min(8 * self.rows.noise / pivots[rank - 1], 1e-5))

    def movable(self) -> Array:
        """Which of all the rows lie outside the span of the tied ones. A random sketch stands in for a wide basis."""
        if not self.dimension:
            return np.zeros(self.rows.count, dtype=bool)
        if self.dimension <= PROBES:
            probes = np.eye(self.dimension)
        else:
            probes = np.random.default_rng(0).standard_normal((self.dimension, PROBES)) / PROBES**0.5
        return row_lengths(self.rows.margins(self.lift(probes))) > self.tolerance

    def add_all(self, mask: Array) -> Ties:
        """Tie every row of the mask, reading only as many as it takes to span them."""
        waiting = mask.copy()
        while self.dimension and waiting.any():
            chosen = spread_out(np.flatnonzero(waiting), self.rows.batch)
            self.add(self.rows.take(chosen))
            waiting[chosen] = False
            if waiting.any():
                waiting &= self.movable()
        return self
