"""The pairs of classes, one at a time, as in Andruski-Guimaraes and Bubniak's linear programs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from chanceglm.diagnosis.existence import report
from chanceglm.diagnosis.existence.counting import partition_rows
from chanceglm.program import Array
from chanceglm.separation.model import Model


@dataclass(frozen=True)
class Pair:
    """Of the `rows` of classes number `first` and `second`, a hyperplane between them can clear `separated`."""

    first: int
    second: int
    labels: tuple[Any, Any]
    rows: int
    separated: int

    @property
    def kind(self) -> str:
        return "overlap" if not self.separated else "complete" if self.separated == self.rows else "quasi-complete"


def all_pairs(model: Model) -> list[Pair]:
    classes, pairs = model.targets.classes, []
    for first, second in combinations(range(len(classes)), 2):
        strict = partition_rows(model.pair_rows(first, second)).strict
        pairs.append(Pair(first, second, (classes[first], classes[second]), len(strict), int(strict.sum())))
    return pairs


def overlap_graph(pairs: Sequence[Pair], count: int) -> Array:
    graph = np.eye(count, dtype=bool)
    for pair in pairs:
        graph[pair.first, pair.second] = graph[pair.second, pair.first] = pair.kind == "overlap"
    return graph


def find_clusters(classes: Sequence[Any], graph: Array) -> list[list[Any]]:
    """The groups of classes that chains of overlapping pairs join."""
    count, group = connected_components(graph, directed=False)
    return [[classes[k] for k in np.flatnonzero(group == number).tolist()] for number in range(count)]


def pair_sentences(classes: Sequence[Any], pairs: Sequence[Pair], separated: bool) -> list[str]:
    apart = [f"{pair.labels[0]} / {pair.labels[1]} ({pair.kind})" for pair in pairs if pair.kind != "overlap"]
    if not apart:
        return [f"All {len(pairs)} pairs of classes overlap."]
    graph = overlap_graph(pairs, len(classes))
    found = f"Separated pairs, {len(apart)} of {len(pairs)}: {report.listed(apart)}."
    hubs = [classes[k] for k in np.flatnonzero(graph.all(axis=1)).tolist()]
    hub = [f"Class {hubs[0]} overlaps every other, which makes it a good reference."] if hubs else []
    if not separated:
        return [found, "The other classes hold those pairs together, so the model can be fitted as it is.", *hub]
    clusters = find_clusters(classes, graph)
    if len(clusters) == 1:
        return [found, "Overlapping pairs join all the classes, so the columns named are the cause.", *hub]
    groups = report.listed([f"{{{report.listed(cluster)}}}" for cluster in clusters])
    within = ", and fit a model within each cluster of several classes" * (len(clusters) < len(classes))
    return [found, f"Clusters of overlapping classes: {groups}. Tell them apart by a rule, as in a tree{within}."]
