"""Real rows that stand in for random ones in an audit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from chanceglm.language.covariance import group_members
from chanceglm.language.expressions import Values
from chanceglm.language.inputs import group_codes, numbers
from chanceglm.language.labels import in_order
from chanceglm.language.random_expressions import RandomExpression
from chanceglm.language.random_rows import RandomRows
from chanceglm.program import Array


class Observations:
    """For a single random row, `(m, d)` draws of it. For n rows, `(n, d)` or `(repeats, n, d)` new measurements of
    them; or the pair (rows, groups), where each group is one of the random rows.
    """

    def __init__(self, data: Mapping[Any, Any]) -> None:
        self.noise: dict[int, Array] = {}
        #: For grouped data, the observations of each random row.
        self.members: dict[int, list[Array]] = {}
        self.used: set[int] = set()
        for source, given in data.items():
            if not isinstance(source, RandomRows):
                raise TypeError(f"the keys of data must be random rows such as cg.Normal(...), not {source!r}")
            means = source.view().dense_mean().reshape(source.count, source.width)
            if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[1]) == 1:
                rows = self._rows(source, given[0]).reshape(-1, source.width)
                codes = _source_rows(source, given[1], len(rows))
                self.noise[source.key], self.members[source.key] = (
                    rows - means[codes],
                    group_members(codes, source.count),
                )
                continue
            rows = self._rows(source, given)
            if source.count > 1 and (rows.shape[-2:] != source.shape or rows.ndim > 3):
                raise ValueError(
                    f"data for {source!r} has shape {rows.shape}; give one row for each random row, "
                    "or the pair (rows, groups)"
                )
            self.noise[source.key] = rows.reshape(-1, *means.shape) - means

    @staticmethod
    def _rows(source: RandomRows, given: Any) -> Array:
        if isinstance(given, list | tuple):
            given = [in_order(repeat, source.column_labels, "data") for repeat in given]
        elif source.width > 1:
            given = in_order(given, source.column_labels, "data")
        rows = numbers(given, "data")
        if not rows.size or (source.width > 1 and rows.shape[-1:] != (source.width,)):
            raise ValueError(f"data for {source!r} must have {source.width} columns, but has shape {rows.shape}")
        return rows

    def cover(self, quantity: RandomExpression) -> bool:
        given = {part.source.key for part in quantity.parts} & self.noise.keys()
        if given and any(part.source.key not in given for part in quantity.parts):
            raise ValueError("data has rows for only some of the random objects in one event; give all or none")
        self.used |= given
        return bool(given)

    def require_all_used(self) -> None:
        if self.noise.keys() - self.used:
            raise ValueError("data has rows for a random object that no chance constraint uses row by row")

    def outcomes(self, quantity: RandomExpression, values: Values) -> tuple[Array, Array, bool]:
        """Entry numbers, the values observed for them, and whether the entries are to be pooled."""
        first = quantity.parts[0]
        if any(part.source.key in self.members for part in quantity.parts):
            if not quantity.is_single_draw:
                raise ValueError("data given as (rows, groups) needs an event on one random row at a time")
            members = [self.members[first.source.key][row] for row in first.rows]
            owners = np.repeat(np.arange(quantity.size), [len(own) for own in members])
            noise = {first.source.key: self.noise[first.source.key][np.concatenate(members)]}
            return owners, quantity.realised(owners, noise).evaluate(values), False
        counts = {len(self.noise[part.source.key]) for part in quantity.parts}
        if len(counts) > 1:
            raise ValueError(
                f"data must have as many draws of each random object in an event, but has {sorted(counts)}"
            )
        owners = np.tile(np.arange(quantity.size), counts.pop())
        outcomes = quantity.mean.evaluate(values)[owners]
        for part in quantity.parts:
            drawn = self.noise[part.source.key][:, part.rows].reshape(len(owners), -1)
            outcomes += part.realised(owners, drawn).evaluate(values)
        return owners, outcomes, first.source.count > 1 and quantity.size > 1


def _source_rows(source: RandomRows, by: Any, rows: int) -> Array:
    labels, codes = group_codes(by, rows, "the groups in data")
    known = {
        label: k for k, label in enumerate(range(source.count) if source.groups is None else source.groups.tolist())
    }
    for label in labels.tolist():
        if label not in known:
            raise ValueError(f"group {label!r} in data is not one of {list(known)}")
    return np.array([known[label] for label in labels.tolist()])[codes]
