"""What a search works on: the space, the scores of a batch, and the contract of a sampler."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Space:
    """Per coordinate: the start, the first standard deviation, the bounds, and whether exact zeros are sought."""

    start: Array
    sigma: Array
    lower: Array
    upper: Array
    sparse: Array

    @classmethod
    def within(cls, start: Array, sigma: Array, lower: Array, upper: Array, sparse: Array) -> Space:
        """The space with its start moved inside the bounds, and no first step wider than they are."""
        widths = np.where(upper > lower, upper - lower, np.inf)
        return cls(np.clip(start, lower, upper), np.minimum(sigma, widths), lower, upper, sparse)

    @property
    def size(self) -> int:
        return len(self.start)

    def clip(self, coordinates: Array, points: Array) -> Array:
        return np.clip(points, self.lower[coordinates, None], self.upper[coordinates, None])


class Scores(NamedTuple):
    """Each point's value and constraint violation. A point with a NaN or an infinity has both at +inf."""

    values: Array
    violations: Array

    @classmethod
    def of(cls, values: Array, violations: Array | float = 0.0) -> Scores:
        usable = np.isfinite(values) & np.isfinite(violations)
        return cls(np.where(usable, values, np.inf), np.where(usable, violations, np.inf))

    def order(self) -> Array:
        """Best first: feasible points by value, then the others by violation."""
        return np.lexsort((self.values, self.violations))


#: Scores the columns of `points`, whose rows are the sorted `coordinates`. Every other coordinate is zero.
Evaluate: TypeAlias = Callable[[Array, Array], Scores]


class Sampler(Protocol):
    def step(self, evaluate: Evaluate) -> Scores:
        """Draw a generation, score it, and refit the distribution to its elite. Returns the elite's scores."""

    @property
    def spread(self) -> float:
        """The largest standard deviation, relative to the first."""
