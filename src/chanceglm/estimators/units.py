"""Measurement errors describe the columns of X, so a Pipeline must not change the columns and leave them behind.

scikit-learn tells a step nothing of the steps before it, and the step's own X cannot tell either: standardised
columns with errors to match are a correct input. So the pipelines that are being fitted are found on the call stack.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.pipeline import Pipeline

from chanceglm.program import Array

REMEDY = (
    "Use standardize=True in place of a scaler, or scale both with Pipeline(..., transform_input=['errors']) and "
    "StandardScaler(with_mean=False), or transform X and its errors yourself before fitting"
)


def by_column_name(spread: Any, names: Any, name: str) -> list[Any]:
    """The names of X's columns if they are also the labels of `spread`. Empty if it goes by position."""
    labels = set(getattr(spread, "columns", spread.keys() if hasattr(spread, "keys") else []))
    if names is None or not labels & set(names):
        return []
    if unmatched := sorted(map(str, labels ^ set(names))):
        raise ValueError(f"{name} must name every column of X and no other, but they differ in {unmatched}")
    return list(names)


def require_same_units(X: Any, spread: Array, name: str) -> None:
    """Refuse `spread`, whose last axis is X's columns, if an enclosing Pipeline has changed a column with errors."""
    is_measured = np.any(spread, axis=tuple(range(spread.ndim - 1)))
    for pipeline, given, passed in _pipelines(X):
        if given is passed:
            continue
        before, after = _numeric(given), _numeric(passed)
        # Selecting, reordering and imputing leave a column's least and greatest values alone.
        changed, fault = ~np.isin(_ranges(after), _ranges(before)), f"leaves {name} in the old units"
        if name in (pipeline.transform_input or ()):
            changed, fault = changed & ~_is_multiple(before, after), f"is no mere rescaling, and would distort {name}"
        columns = np.flatnonzero(changed & is_measured if changed.shape == is_measured.shape else changed)
        if len(columns):
            raise ValueError(f"the Pipeline changes column {columns[0]} of X in a way that {fault}. {REMEDY}")


def _pipelines(X: Any) -> Iterator[tuple[Pipeline, Any, Any]]:
    """Each Pipeline in the midst of `fit`, the data that it was given, and the data that it has passed on."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "fit" and isinstance(owner := frame.f_locals.get("self"), Pipeline):
            yield owner, frame.f_locals.get("X", X), frame.f_locals.get("Xt", X)
        frame = frame.f_back


def _numeric(data: Any) -> Any:
    """The same columns as floats; those of text or categories hold NaN."""
    if sp.issparse(data):
        return sp.csr_array(data, dtype=float)
    frame = pd.DataFrame(data).infer_objects()
    is_number = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], dtype=bool)
    values = np.full(frame.shape, np.nan)
    values[:, is_number] = frame.loc[:, is_number].to_numpy(dtype=float, na_value=np.nan)
    return values


def _ranges(values: Any) -> Array:
    """Each column's least and greatest value, as one complex number in single precision."""
    if sp.issparse(values):
        low, high = values.nanmin(axis=0).toarray().ravel(), values.nanmax(axis=0).toarray().ravel()
    else:
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return (low + 1j * high).astype(np.complex64)


def _is_multiple(before: Any, after: Any) -> Array:
    """Which columns of `after` are a multiple of the same column of `before`: then Cauchy-Schwarz is an equality."""
    if before.shape != after.shape:
        return np.zeros(after.shape[1], dtype=bool)
    before, after = (part if sp.issparse(part) else np.nan_to_num(part) for part in (before, after))
    return (before * after).sum(axis=0) ** 2 >= (1 - 1e-9) * (before * before).sum(axis=0) * (after * after).sum(axis=0)
