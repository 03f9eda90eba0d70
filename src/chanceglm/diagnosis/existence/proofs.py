"""Quick proofs that no direction lowers the losses for ever. When one fails, nothing follows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from chanceglm.diagnosis.existence.rows import Block, spread_out
from chanceglm.diagnosis.existence.ties import exceeds
from chanceglm.program import Array, Loss
from chanceglm.program.deadline import Deadline, factorisation_cost
from chanceglm.program.limits import require_memory

MOST_VARIABLES = 3000  # the proofs by rank hold a dense square matrix


def overlap_is_plain(
    losses: Sequence[Loss],
    parts: Sequence[tuple[Block, Array]],
    live: Array,
    x: Array | None,
    noise: float,
    deadline: Deadline,
) -> bool:
    """The proofs, cheapest first. `parts` holds each loss's rows and sides."""
    if len(live) <= 1:
        return not len(live) or pulls_both_ways(parts, live)
    if len(live) > min(MOST_VARIABLES, sum(block.rows for block, _ in parts)):
        return False
    # Each proof takes the Gram matrix of four dense rows for each variable.
    require_memory(64.0 * len(live) ** 2, f"the test for separation in {len(live)} coefficients")
    deadline.require(factorisation_cost(2 * len(live), len(live)))
    return pinned_by_two_sided_rows(parts, live, noise) or (
        x is not None and fit_proves_overlap(losses, parts, live, x, noise, deadline)
    )


def pulls_both_ways(parts: Sequence[tuple[Block, Array]], live: Array) -> bool:
    """For one free variable, usually the intercept: some loss rises as it grows, and some as it falls."""
    rises = falls = False
    for block, sides in parts:
        column = block.restricted(live).linear(np.ones(1))
        signed = column * sides
        if column[sides == 0].any():
            return True
        rises, falls = rises or signed.min(initial=0.0) < 0, falls or signed.max(initial=0.0) > 0
    return rises and falls


def pinned_by_two_sided_rows(parts: Sequence[tuple[Block, Array]], live: Array, noise: float) -> bool:
    """The rows whose loss rises both ways, such as positive counts, have full rank."""
    samples = [
        _sample(block, spread_out(np.flatnonzero(sides == 0), 4 * len(live) + 24), live)
        for block, sides in parts
        if not sides.all()
    ]
    if sum(map(len, samples)) < len(live):
        return False
    sample = np.concatenate(samples)
    return exceeds(sample.T @ sample, sample.size * (8 * noise) ** 2)


def fit_proves_overlap(
    losses: Sequence[Loss],
    parts: Sequence[tuple[Block, Array]],
    live: Array,
    x: Array,
    noise: float,
    deadline: Deadline,
) -> bool:
    """Let g be the gradient of the losses at any x, and z_i the size of row i's slope. A unit direction v along which
    no row's loss rises has |g| >= -g'v = sum z_i |a_i'v| >= |Z A v|, also for any subset of the rows of A.
    So no such v changes a predictor if the least singular value of Z A, on the span of the rows, exceeds |g|.
    """
    gradient, gram, rounding, sizes = np.zeros(len(x)), np.zeros((len(live), len(live))), 0.0, []
    batch = 4 * len(live) + 24
    with np.errstate(all="ignore"):
        for loss, (block, _) in zip(losses, parts, strict=True):
            fitted = loss.at(x)
            gradient += fitted.gradient
            z = np.abs(fitted.first).ravel()
            total = z.sum()
            gram += _gram(block, np.flatnonzero(z >= 0.5 * total / len(z)), z, live, batch)
            rounding += (1e-13 + 8 * noise) * total + 1e-15 * loss.weights.sum()
            sizes.append(z)
        floor = float(np.linalg.norm(gradient[live]) + rounding) ** 2
    if not floor * len(live) < gram.trace() < np.inf:  # as when constraints hold x far from the minimum
        return False
    # The sample may miss the few rows that hold a rare column, and some directions may change no row at all.
    for _ in range(3):
        if exceeds(gram, floor):
            return True
        deadline.require(factorisation_cost(*gram.shape, is_blocked=False))
        values, vectors = np.linalg.eigh(gram)
        weak = vectors[:, values <= 2 * (floor + 1e-11 * gram.trace())]
        if weak.shape[1] == len(live):
            return False
        probe = np.zeros(len(x))
        probe[live] = weak @ np.random.default_rng(0).standard_normal(weak.shape[1])
        moved = [np.flatnonzero(np.abs(block.linear(probe)) > 1e-12) for block, _ in parts]
        if not any(map(len, moved)):
            return True
        for (block, _), rows, z in zip(parts, moved, sizes, strict=True):
            gram += _gram(block, rows, z, live, batch)
        floor *= 4  # a row may now be counted once more
    return False


def _gram(block: Block, rows: Array, z: Array, live: Array, batch: int) -> Array:
    rows = spread_out(rows, batch)
    sample = _sample(block, rows, live) * z[rows, None]
    return sample.T @ sample


def _sample(block: Block, rows: Array, live: Array) -> Array:
    if len(live) == block.size:
        return block.take(rows).to_dense()
    return block.take(rows).restricted(live).to_dense()
