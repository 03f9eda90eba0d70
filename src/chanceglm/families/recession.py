"""Finding numerically the directions in which a convex loss never rises."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from chanceglm.program import Array

if TYPE_CHECKING:
    from chanceglm.families.base import Family

# Close steps while exp(eta) is finite, then long ones for losses whose minimiser is on the scale of y.
DISTANCES = np.concatenate([2.0 ** np.arange(10), 2.0 ** np.arange(12, 101, 8)])
LEAST_REACH = 32.0
ROUNDING = 8 * np.finfo(float).eps


def probe_recession(family: Family, y: Array) -> Array:
    """`Family.recession`, from the loss at ever larger distances from its start."""
    targets, rows = np.unique(y, return_inverse=True)
    directions = np.zeros(len(targets))
    for direction, end in zip((-1.0, 1.0), family.domain, strict=True):
        if np.isinf(end):
            with np.errstate(all="ignore"):
                directions[_never_rises(family, targets, direction)] = direction
    return directions[rows]


def _never_rises(family: Family, y: Array, direction: float) -> Array:
    """The indices of the targets whose loss was seen not to rise. A probe that overflows is no evidence."""
    rows, origin = np.arange(len(y)), family.start(y)
    for distance in DISTANCES:
        slope = _slope(family, y[rows], origin[rows], direction * distance)
        rows = rows[(slope <= ROUNDING) | (np.isnan(slope) & (distance > LEAST_REACH))]
        if not len(rows):
            break
    return rows


def _slope(family: Family, y: Array, origin: Array, step: float) -> Array:
    """How fast the loss rises along the step, at its end."""
    if family.differentiable:
        return np.sign(step) * family.derivatives(y, origin + step)[0]
    near, far = family.value(y, origin + step / 2), family.value(y, origin + step)
    return np.where(np.isfinite(far), (far - near) / (abs(step) + np.abs(near)), np.nan)
