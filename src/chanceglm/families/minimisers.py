"""Finding numerically where each row's loss is least."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from chanceglm.program import Array

if TYPE_CHECKING:
    from chanceglm.families.base import Family

KNOTS = 33  # targets between which the minimisers are interpolated
POWERS = 2.0 ** np.arange(0, 101, 2)
HALVINGS = 40


@np.errstate(all="ignore")
def probe_minimisers(family: Family, y: Array, origin: float) -> Array:
    """About where the derivative changes sign, or `origin` for a target whose loss only falls."""
    knots = np.unique(np.quantile(y, np.linspace(0, 1, KNOTS), method="nearest"))
    low, high = family.domain

    def slopes(eta: Array) -> Array:
        """Row i is knot i's. The derivative is not asked for outside the domain."""
        is_inside = (low < eta) & (eta < high)
        first = family.derivatives(np.repeat(knots, eta.shape[1]), np.where(is_inside, eta, origin).ravel())[0]
        return np.where(is_inside, first.reshape(eta.shape), np.nan)

    around = slopes(knots[:, None] + [-1.0, 0.0, 1.0])
    if (around[:, 0] < 0).all() and not around[:, 1].any() and (around[:, 2] > 0).all():  # a loss of y - eta
        return np.array(y, dtype=float)
    downhill = -np.sign(slopes(np.full((len(knots), 1), origin)))
    beyond = slopes(origin + downhill * POWERS) * downhill > 0
    near, far = np.zeros_like(downhill), np.where(beyond.any(axis=1), POWERS[beyond.argmax(axis=1)], 0.0)[:, None]
    for _ in range(HALVINGS if far.any() else 0):
        is_short = slopes(origin + downhill * (middle := (near + far) / 2)) * downhill < 0
        near, far = np.where(is_short, middle, near), np.where(is_short, far, middle)
    return np.interp(y, knots, origin + np.nan_to_num(downhill * near)[:, 0])
