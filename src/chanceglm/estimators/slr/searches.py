"""The two searches for the band whose coefficients have the least log loss on the training rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, logit

from chanceglm.estimators.slr.band import NARROWEST, Band, multiplier
from chanceglm.program import Array

#: From rows of coefficients to their losses and the losses' gradients.
Losses: TypeAlias = Callable[[Array], tuple[Array, Array]]

#: The path's first ratios, as multiples of the natural one.
GRID = (64.0, 8.0, 3.0, 2.0, 1.5, 1.2, 1.0, 0.85, 0.7, 0.55, 0.4, 0.28, 0.18, 0.1)
GAIN = 1e-9  # a smaller fall in the loss is not worth a solve
MOST_ROUNDS = 40


class Trial(NamedTuple):
    alpha: float
    beta: float
    loss: float
    w: Array


class Node(NamedTuple):
    ratio: float
    w: Array
    loss: float
    gradient: Array


def follow_path(band: Band, losses: Losses, beta: float) -> list[Trial]:
    """Solve from the widest band that matters downwards, then wherever the loss could still be lower.

    The loss can have several minima along the path, so every stretch between two solutions is examined in each
    round. A round takes one pass over the rows.
    """
    ratios, nodes = [band.natural_ratio * multiple for multiple in GRID], list[Node]()
    for _ in range(MOST_ROUNDS):
        found = {}
        for ratio in ratios:
            w = band.coefficients(ratio)
            found[min(ratio, band.free_ratio)] = w
        if not (found := {ratio: w for ratio, w in found.items() if all(ratio != node.ratio for node in nodes)}):
            break
        nodes += map(Node, found, found.values(), *losses(np.array(list(found.values()))))
        if not (ratios := list(_promising(sorted(nodes, key=lambda node: node.ratio)))):
            break
    return [Trial(node.ratio * multiplier(beta), beta, float(node.loss), node.w) for node in nodes]


def _promising(nodes: list[Node]) -> Iterator[float]:
    best = min(nodes, key=lambda node: node.loss)
    narrowest = nodes[0]
    if narrowest.ratio > NARROWEST:
        # A narrower band shrinks the slopes, and by convexity shrinking them cannot gain more than this.
        if narrowest.loss - narrowest.gradient[:-1] @ narrowest.w[:-1] < best.loss - GAIN:
            yield narrowest.ratio / 2
        elif narrowest is best:
            yield narrowest.ratio * 0.8
    if best is not narrowest and best is not nodes[-1]:
        at = next(k for k, node in enumerate(nodes) if node is best)
        yield from _vertex(*nodes[at - 1 : at + 2])
    for low, high in pairwise(nodes):
        width, chord = high.ratio - low.ratio, high.w - low.w
        if width <= 1e-6 * high.ratio:
            continue
        # The loss is convex along the chord, so it lies above the tangents at both ends.
        falling, rising = low.gradient @ chord, high.gradient @ chord
        if falling < 0 < rising:
            floor = low.loss + falling * (high.loss - low.loss - rising) / (falling - rising)
            if floor < best.loss - GAIN:
                yield low.ratio + width * np.clip(falling / (falling - rising), 0.02, 0.98)
                continue
        # The path bends where a group starts to bind, and then the chord misleads. So look closer beside the best,
        # and where the ends are further apart (rising - falling, in units of the loss) than they are above the best.
        if width > 2e-3 * high.ratio and (best is low or best is high):
            yield best.ratio + (width if best is low else -width) / 10
        if width > 2e-2 * high.ratio and min(low.loss, high.loss) - (rising - falling) < best.loss - GAIN:
            yield np.sqrt(low.ratio * high.ratio)


def _vertex(low: Node, best: Node, high: Node) -> Iterator[float]:
    """The lowest point of the parabola through three losses, if it promises a gain."""
    left, right = ((node.loss - best.loss) / (node.ratio - best.ratio) for node in (low, high))
    curvature = (right - left) / (high.ratio - low.ratio)
    slope = left + curvature * (best.ratio - low.ratio)
    if slope**2 > 4 * curvature * GAIN and high.ratio - low.ratio > 1e-6 * high.ratio:
        yield best.ratio - slope / (2 * curvature)


def anneal(
    coefficients: Callable[[float], Array], losses: Losses, beta: float, steps: int, rng: np.random.Generator
) -> list[Trial]:
    """Simulated annealing over log alpha and logit beta, from alpha = 4.5, given the coefficients for any ratio."""

    def attempt(alpha: float, beta: float) -> Trial:
        w = coefficients(alpha / multiplier(beta))
        known = next((trial.loss for trial in trials if trial.w is w), None)
        return Trial(alpha, beta, float(losses(w[None])[0][0]) if known is None else known, w)

    trials: list[Trial] = []
    trials.append(current := attempt(4.5, beta))
    for temperature in current.loss * np.geomspace(1e-2, 1e-5, steps):
        wider, surer = rng.normal(scale=0.5, size=2)
        alpha = float(np.clip(current.alpha * np.exp(wider), 0.01, 10.0))
        trials.append(attempt(alpha, float(np.clip(expit(logit(current.beta) + surer), 0.5, 0.999))))
        if trials[-1].loss - current.loss <= temperature * rng.exponential():  # Metropolis
            current = trials[-1]
    return trials
