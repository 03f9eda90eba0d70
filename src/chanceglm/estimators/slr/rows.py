"""The training rows: normalised, scored by a first logistic fit, and asked only for sums."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit

from chanceglm.estimators.validation import is_constant
from chanceglm.families import Binomial
from chanceglm.language.partitions import Partitions
from chanceglm.language.pooling import Tally
from chanceglm.program import AffineMap, Array, Loss
from chanceglm.program.limits import require_memory

CHUNK = 15_000  # entries at a time, so that temporaries stay in the cache and on the heap


@dataclass(frozen=True, eq=False)
class Normaliser:
    """Standardised columns and then a column of ones. Wide data are turned onto the `axes` that their rows span.

    A constant column has an infinite scale, and so becomes zero and gets no coefficient.
    """

    centres: Array
    scales: Array
    axes: Array | None = None

    @property
    def width(self) -> int:
        return len(self.scales if self.axes is None else self.axes) + 1

    def design(self, X: Array) -> Array:
        Z = np.ones((len(X), self.width))
        if self.axes is None:
            np.subtract(X, self.centres, out=Z[:, :-1])
            Z[:, :-1] /= self.scales
        else:
            Z[:, :-1] = (X - self.centres) / self.scales @ self.axes.T
        return Z

    def in_user_units(self, w: Array) -> tuple[Array, Array]:
        """The coefficients and the intercept of each row of w."""
        coefficients = (w[:, :-1] if self.axes is None else w[:, :-1] @ self.axes) / self.scales
        return coefficients, w[:, -1] - coefficients @ self.centres


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """`blocks` hold (Z, y). `first_fit` scores the rows, and `curvature` is the Hessian of its mean objective."""

    blocks: Partitions
    count: int
    normaliser: Normaliser
    first_fit: Array
    curvature: Array

    @classmethod
    def scored(cls, raw: Partitions, C: float) -> TrainingRows:
        """From blocks of (X, y in {0, 1}). The ridge of 1/C keeps the first fit finite on separated data."""
        columns: Tally = raw.total(_column_moments)
        count, centres = int(columns.sizes[0]), columns.means[:-1, 0]
        deviations = np.sqrt(columns.scatters[:-1, 0, 0] / count)
        varies = ~is_constant(centres, deviations)
        normaliser = Normaliser(centres, np.where(varies, deviations, np.inf))
        if len(centres) > count and not raw.is_lazy:
            axes = np.linalg.svd(normaliser.design(raw.blocks[0][0])[:, :-1], full_matrices=False).Vh
            normaliser = Normaliser(centres, normaliser.scales, axes[:-1] * varies)
        require_memory(64 * normaliser.width**2, f"the covariances of {normaliser.width - 1} columns")
        blocks = raw.map(_normalised, normaliser)
        start, ridge = np.zeros(normaliser.width), np.full(normaliser.width, 1 / C)
        start[-1], ridge[-1] = logit(columns.means[-1, 0]), 0.0
        return cls(blocks, count, normaliser, *_ridge_logistic(blocks, count, ridge, start))

    def losses(self, coefficients: Array) -> tuple[Array, Array]:
        """The mean log loss of each row of `coefficients`, and its gradient, in one pass."""
        sums = self.blocks.total(_loss_sums, coefficients) / self.count
        return sums[:, 0], sums[:, 1:]


def _ridge_logistic(blocks: Partitions, count: int, ridge: Array, start: Array) -> tuple[Array, Array]:
    @lru_cache(maxsize=2)
    def expansion(point: bytes) -> tuple[float, Array, Array]:
        w = np.frombuffer(point)
        sums = blocks.total(_newton_sums, w)
        value, gradient, hessian = sums[0] + ridge @ w**2 / 2, sums[1 : len(w) + 1] + ridge * w, sums[len(w) + 1 :]
        return value / count, gradient / count, (hessian.reshape(len(w), -1) + np.diag(ridge)) / count

    w = minimize(
        lambda w: expansion(w.tobytes())[:2],
        start,
        method="trust-exact",
        jac=True,
        hess=lambda w: expansion(w.tobytes())[2],
        options={"gtol": 1e-8, "initial_trust_radius": 100.0},
    ).x
    return w, expansion(w.tobytes())[2]


def _column_moments(X: Array, y: Array) -> Tally:
    """Each column of X, and y, as a group of its own."""
    shifted = np.column_stack([X, y])
    origin = shifted[0].copy()
    shifted -= origin
    shift = shifted.mean(axis=0)
    shifted -= shift
    squares = np.einsum("ij,ij->j", shifted, shifted)
    sizes = np.full(len(origin), float(len(X)))
    return Tally(np.arange(len(origin)), sizes, (origin + shift)[:, None], squares[:, None, None])


def _normalised(X: Array, y: Array, normaliser: Normaliser) -> tuple[Array, Array]:
    return normaliser.design(X), y


def _chunks(rows: int, width: int) -> list[slice]:
    step = max(CHUNK // width, 256)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _loss_sums(Z: Array, y: Array, coefficients: Array) -> Array:
    sums = np.zeros((len(coefficients), 1 + Z.shape[1]))
    for chunk in _chunks(len(Z), len(coefficients)):
        rows, labels = Z[chunk], y[chunk]
        eta = coefficients @ rows.T
        tail = np.exp(-np.abs(eta))  # log(1 + e^eta) = max(eta, 0) + log(1 + tail)
        sums[:, 0] += (np.maximum(eta, 0.0) - labels * eta + np.log1p(tail)).sum(axis=1)
        sums[:, 1:] += (0.5 + np.copysign(1 / (1 + tail) - 0.5, eta) - labels) @ rows
    return sums


def _newton_sums(Z: Array, y: Array, w: Array) -> Array:
    """The loss, its gradient and its Hessian, end to end."""
    loss = Loss(Binomial(), y, np.ones(len(y)), (AffineMap.of(Z),))
    fitted, hessian = loss.at(w), np.zeros((len(w), len(w)))
    loss.add_hessian(hessian, fitted.second)
    return np.concatenate([[fitted.value], fitted.gradient, hessian.ravel()])
