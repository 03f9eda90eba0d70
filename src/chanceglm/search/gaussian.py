"""A correlated Gaussian that learns from ranked samples."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from chanceglm.search.space import Array

MAX_CORRELATED = 400  # beyond this many coordinates, correlations cost more than a generation can teach


class AdaptiveGaussian:
    """N(mean, diag(std) R diag(std)), refitted to the elite in a way that does not collapse early.

    The textbook refit measures the elite's spread about its own mean, so it shrinks even on a slope. Here it is
    measured about the mean that drew the samples, and against the whole generation's, and each parameter moves
    only as fast as the elite's size can support. The overall scale grows while successive moves of the mean agree.
    """

    def __init__(self, mean: Array, std: Array, elite: int, smoothing: float) -> None:
        self.mean, self.std, self.smoothing = mean.copy(), std.copy(), smoothing
        self.path = np.zeros(len(mean))
        self.root = np.eye(len(mean)) if len(mean) <= MAX_CORRELATED else None  # lower triangular, R = root root'
        weights = np.log(elite + 0.5) - np.log(np.arange(1, elite + 1))
        self.weights = weights / weights.sum()
        self.effective = 1.0 / (self.weights @ self.weights)  # the elite's effective size

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Standard normal noise `(size, count)`, and the points that it gives."""
        noise = rng.standard_normal((len(self.mean), count))
        return noise, self.mean[:, None] + self.std[:, None] * self._correlate(noise)

    def refit(self, noise: Array, free: Array) -> None:
        """Learn from the noise of a generation, best sample first. `free` marks coordinates clear of their bounds."""
        size, weights = len(self.mean), self.weights
        if not size:
            return
        move = noise[:, : len(weights)] @ weights
        signed = np.full(noise.shape[1], -1 / noise.shape[1])  # the elite less the whole generation
        signed[: len(weights)] += weights
        self.mean += self.smoothing * self.std * self._correlate(move)
        growth = self._overall_growth(move, free)
        growth += min(0.5, self.effective / (2 * size)) * self._scale_scores(noise, signed)
        self.std *= np.exp(self.smoothing * np.clip(growth, -1.0, 1.0))
        if self.root is not None:
            rate = self.smoothing * min(0.25, self.effective / (size**1.5 + self.effective))
            factor = self.root + rate * (self.root @ ((noise * signed) @ noise.T))
            lengths = np.linalg.norm(factor, axis=1)
            self.std *= lengths
            self._set_root(factor / lengths[:, None])

    def _overall_growth(self, move: Array, free: Array) -> Array:
        """The change in log scale. Under random ranking the path is standard normal; if longer, steps are too short."""
        size, effective = len(move), self.effective
        memory = (effective + 2) / (size + effective + 5)
        # Pushing against a bound looks like steady progress, so those coordinates do not count.
        self.path = free * ((1 - memory) * self.path + np.sqrt(memory * (2 - memory) * effective) * move)
        if not free.any():
            return np.zeros(size)
        damping = 1 + memory + 2 * max(0.0, np.sqrt((effective - 1) / (size + 1)) - 1)
        expected = np.sqrt(free.sum() - 0.4)  # about the mean length of a standard normal vector
        trust = min(1.0, 3 * free.mean())  # a few free coordinates cannot speak for all
        return np.full(size, trust * memory / damping * (np.linalg.norm(self.path) / expected - 1))

    def _scale_scores(self, noise: Array, signed: Array) -> Array:
        """The weighted likelihood's slope in each log std, over its variance 1 + (R^-1)_jj."""
        if self.root is None:
            return noise**2 @ signed / 2
        inverse = solve_triangular(self.root, np.eye(len(self.root)), lower=True, check_finite=False)
        return ((self.root @ noise) * (inverse.T @ noise)) @ signed / (1 + np.sum(inverse**2, axis=0))

    def _correlate(self, noise: Array) -> Array:
        return noise if self.root is None else self.root @ noise

    def _set_root(self, factor: Array) -> None:
        self.root = np.linalg.cholesky(factor @ factor.T + 1e-13 * np.eye(len(factor)))

    def keep(self, kept: Array) -> None:
        """Marginalise to the coordinates in a mask."""
        self.mean, self.std, self.path = self.mean[kept], self.std[kept], self.path[kept]
        if self.root is not None:
            self._set_root(self.root[kept])
        elif len(self.mean) <= MAX_CORRELATED:
            self.root = np.eye(len(self.mean))

    def extend(self, mean: Array, std: Array) -> None:
        """Append independent coordinates."""
        old = len(self.mean)
        self.mean, self.std = np.append(self.mean, mean), np.append(self.std, std)
        self.path = np.pad(self.path, (0, len(mean)))
        if self.root is None or len(self.mean) > MAX_CORRELATED:
            self.root = None
            return
        root = np.eye(len(self.mean))
        root[:old, :old] = self.root
        self.root = root
