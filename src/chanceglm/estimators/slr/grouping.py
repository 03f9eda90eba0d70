"""The ways to group the rows. Each gives a Tally whose columns are the design's and then the score."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import expit
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from chanceglm.estimators.slr.rows import TrainingRows
from chanceglm.language.partitions import Partitions
from chanceglm.language.pooling import Tally
from chanceglm.program import Array
from chanceglm.program.limits import require_memory

TICKS = 2.0**30  # logits are ranked as whole numbers of 1/TICKS, so that rounding cannot split a tie
ADAPTIVE_CELLS = 256
BRANCHES = 256

#: From a number of groups to the groups, and how many single rows were merged into them.
Grouping: TypeAlias = Callable[[int], tuple[Tally, int]]


def make_grouping(kind: str, rows: TrainingRows, counts: Sequence[int], seed: int) -> Grouping:
    """Quantile groups for all the `counts` are unions of the same fine cells, so the rows are tallied only once."""
    if kind == "kmeans":
        _require_room(max(counts), rows)
        return Clusters(rows.blocks.blocks[0][0], rows.first_fit, seed)
    divisions = counts if kind == "quantile" else [min(rows.count, max(ADAPTIVE_CELLS, 2 * max(counts)))]
    ranks = np.unique(np.concatenate([_ranks(rows.count, count) for count in divisions]))
    _require_room(len(ranks), rows)
    cuts = order_statistics(rows.blocks.map(_sorted_ticks, rows.first_fit).kept(), ranks)
    cells: Tally = rows.blocks.total(_cell_tally, rows.first_fit, cuts)
    logits = cells.means[:, :-1] @ rows.first_fit
    if kind == "quantile":
        return Quantiles(cells, logits, ranks)
    return AdaptiveQuantiles(cells, logits, _best_runs(logits, cells.sizes, max(counts)))


def _require_room(groups: int, rows: TrainingRows) -> None:
    width = rows.normaliser.width
    require_memory(16 * groups * width**2, f"{groups} covariances of {width - 1} columns (fewer n_groups take less)")


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Equally many rows in each group, by score. Rows with the same score stay together."""

    cells: Tally  # cell k holds the rows after rank `ranks[k - 1]` up to rank `ranks[k]`
    logits: Array
    ranks: Array

    def __call__(self, count: int) -> tuple[Tally, int]:
        by = np.searchsorted(_ranks(self.ranks[-1], count), self.ranks[self.cells.labels])
        return without_single_rows(self.cells, by, self.logits[:, None])


@dataclass(frozen=True, eq=False)
class AdaptiveQuantiles:
    """The quantile levels that leave the least variance of the logit within the groups, which is what a band limits."""

    cells: Tally
    logits: Array
    starts: Array

    def __call__(self, count: int) -> tuple[Tally, int]:
        by, end = np.zeros(len(self.logits), dtype=np.intp), len(self.logits)
        for group in range(min(count, len(self.starts)) - 1, 0, -1):
            by[self.starts[group, end] : end], end = group, self.starts[group, end]
        return without_single_rows(self.cells, by, self.logits[:, None])


@dataclass(frozen=True, eq=False)
class Clusters:
    """k-means on the standardised columns."""

    Z: Array
    first_fit: Array
    seed: int

    def __call__(self, count: int) -> tuple[Tally, int]:
        # With fewer distinct rows than clusters some stay empty, and the number of groups shows it.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            by = KMeans(count, n_init=1, random_state=self.seed).fit_predict(self.Z[:, :-1])
        clusters = _scored_tally(self.Z, self.first_fit, by)
        return without_single_rows(clusters, clusters.labels, clusters.means[:, :-1])


def without_single_rows(cells: Tally, by: Array, places: Array) -> tuple[Tally, int]:
    """Pool the cells `by` group. A group of one row has no covariance, so it joins the group of the nearest cell."""
    by, merged = by.copy(), 0
    while len(single := np.flatnonzero(np.bincount(by, cells.sizes)[by] == 1)):
        distances = np.linalg.norm(places - places[single[0]], axis=1)
        distances[single[0]] = np.inf
        by[single[0]], merged = by[np.argmin(distances)], merged + 1
    return cells.pooled(by), merged


def _ranks(rows: int, count: int) -> Array:
    """The rank, from 1, of the last row of each of `count` equal groups."""
    return -(-rows * np.arange(1, count + 1) // count)


def order_statistics(ticks: Partitions, ranks: Array) -> Array:
    """For each rank, a cut with that many of the sorted whole numbers at or below it, and more only for a tie.

    Each pass counts the numbers below points that divide a bracket, and keeps the piece that holds the rank.
    """
    if not ticks.is_lazy:
        return ticks.blocks[0][0][ranks - 1]
    ends = np.array(ticks.total(_ends))
    low, high, each = np.full(len(ranks), ends.min() - 1), np.full(len(ranks), ends.max()), np.arange(len(ranks))
    while True:
        points = np.minimum(low[:, None] - (low - high)[:, None] // BRANCHES * np.arange(BRANCHES + 1), high[:, None])
        counts = ticks.total(_count_up_to, points)
        piece = np.argmax(counts >= ranks[:, None], axis=1)
        low, high = points[each, piece - 1], points[each, piece]
        if ((counts[each, piece] == ranks) | (high - low == 1)).all():
            return np.minimum.accumulate(high[::-1])[::-1]


def _best_runs(values: Array, sizes: Array, most: int) -> Array:
    """Where the last run starts, in the split of the first `end` sorted values into k + 1 runs with least scatter.

    The result is indexed [k, end]. A run's scatter is its sum of squares less sum^2 / size, and only that part varies.
    """
    require_memory(32 * len(values) ** 2, f"the adaptive levels of {most} groups")
    totals, sums = (np.concatenate([[0.0], np.cumsum(part)]) for part in (sizes, sizes * values))
    spans = totals[None, :] - totals[:, None]
    gains = np.divide((sums[None, :] - sums[:, None]) ** 2, spans, where=spans > 0, out=np.full(spans.shape, -np.inf))
    best, starts = gains[0], np.zeros((min(most, len(values)), len(totals)), dtype=np.intp)
    for last in starts[1:]:
        options = best[:, None] + gains
        last[:], best = options.argmax(axis=0), options.max(axis=0)
    return starts


def _ticks(Z: Array, w: Array) -> Array:
    return np.rint(np.clip(Z @ w, -TICKS, TICKS) * TICKS).astype(np.int64)


def _sorted_ticks(Z: Array, y: Array, w: Array) -> tuple[Array]:
    return (np.sort(_ticks(Z, w)),)


def _ends(ticks: Array) -> list[int]:
    return [ticks[0], ticks[-1]]


def _count_up_to(ticks: Array, points: Array) -> Array:
    return np.searchsorted(ticks, points, side="right")


def _cell_tally(Z: Array, y: Array, w: Array, cuts: Array) -> Tally:
    return _scored_tally(Z, w, np.searchsorted(cuts[:-1], _ticks(Z, w)))


def _scored_tally(Z: Array, w: Array, by: Array) -> Tally:
    return Tally.of(np.column_stack([Z, expit(Z @ w)]), by)
