"""Columns are matched by name where both sides carry the same names, and otherwise by position."""

from __future__ import annotations

from typing import Any

Labels = tuple[Any, ...] | None


def labels_of(data: Any) -> Labels:
    """A DataFrame's columns, or a Series' index unless that holds row numbers."""
    if hasattr(data, "columns"):
        return tuple(data.columns)
    return tuple(data.index) if hasattr(data, "axes") and data.index.dtype.kind not in "iu" else None


def in_order(data: Any, labels: Labels, name: str, axis: int = -1) -> Any:
    """pandas `data` with one axis in the order of `labels`, if it has the same ones. Anything else as it is."""
    if labels is None or not hasattr(data, "axes"):
        return data
    own = tuple(data.axes[axis])
    if own == labels or len(own) != len(labels):
        return data
    places = {label: k for k, label in enumerate(own)}
    if len(places) == len(own) and places.keys() == set(labels):
        return data.take([places[label] for label in labels], axis=axis % data.ndim)
    for label, other in zip(labels, own, strict=True):
        if isinstance(label, str) and label != other and label in places:
            raise ValueError(
                f"{name} has {label!r} in another position, but cannot be matched by name, as its labels are not the "
                "same distinct ones. Relabel it, or pass an array to match by position"
            )
    return data


def covariance_in_order(cov: Any, labels: Labels) -> Any:
    """Rows that do not carry the columns' labels are in the order of the columns."""
    if not (hasattr(cov, "axes") and cov.ndim == 2 and cov.shape[0] == cov.shape[1]):
        return cov
    rows = cov if set(cov.index) == set(cov.columns) else cov.set_axis(cov.columns)
    return in_order(in_order(rows, labels, "cov"), labels, "cov", axis=0)


def matched_spread(mean: Any, cov: Any, std: Any, factor: Any) -> tuple[Labels, Any, Any, Any]:
    """The labels of the mean's columns, or else of the spread's, and the spread in that order."""
    labels = labels_of(mean) or labels_of(std) or labels_of(cov) or labels_of(getattr(factor, "T", None))
    return labels, covariance_in_order(cov, labels), in_order(std, labels, "std"), in_order(factor, labels, "factor", 0)
