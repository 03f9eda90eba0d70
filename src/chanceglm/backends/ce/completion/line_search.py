"""Many one-dimensional minimisations at once, from values alone."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from chanceglm.program import Array

GOLDEN = (np.sqrt(5) - 1) / 2
REACH = 16.0  # in asinh units, so up to about 4e6


def golden_section(merit: Callable[[Array], tuple[Array, Array]], lower: Array, upper: Array, steps: int) -> Array:
    """Entry by entry, where the pair (violation, cost) is least. It must fall and then rise between the bounds.

    The search runs on asinh(t), so that its error is relative for large t and absolute for small.
    """
    near = np.arcsinh(np.clip(-np.sinh(REACH), lower, upper))
    far = np.arcsinh(np.clip(np.sinh(REACH), lower, upper))
    best = far + GOLDEN * (near - far)
    violation, cost = merit(np.sinh(best))
    for _ in range(steps):  # `best` divides the bracket in the golden ratio, closer to `near`
        trial = near + GOLDEN * (far - near)
        new_violation, new_cost = merit(np.sinh(trial))
        is_cheaper = (new_cost < cost) | ((new_cost == cost) & (np.abs(trial) < np.abs(best)))
        wins = (new_violation < violation) | ((new_violation == violation) & is_cheaper)
        near, far, best = np.where(wins, best, trial), np.where(wins, far, near), np.where(wins, trial, best)
        violation, cost = np.where(wins, new_violation, violation), np.where(wins, new_cost, cost)
    return np.clip(np.sinh(best), lower, upper)
