"""Data that the problems of a sweep declare again and again, which they then share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any, TypeVar

import scipy.sparse as sp

from chanceglm.language.inputs import floats, matrix
from chanceglm.program import Array
from chanceglm.program.memo import Memo

T = TypeVar("T")
FEW_ENTRIES = 200  # which are quicker to copy than to compare

#: The sweep's memo, and a count of the arrays that the present problem has declared.
_SWEEP: ContextVar[tuple[Memo, Iterator[int]] | None] = ContextVar("sweep", default=None)


@contextmanager
def sharing_data(memo: Memo) -> Iterator[None]:
    """Around the declaration of one problem. Its k-th array is compared with the last problem's k-th."""
    token = _SWEEP.set((memo, count()))
    try:
        yield
    finally:
        _SWEEP.reset(token)


def lasting(data: Any, name: str) -> Any:
    """Like `matrix`, for a copy that nobody will change."""
    if (sweep := _SWEEP.get()) is None:
        return matrix(data, name)
    is_sparse = sp.issparse(data)  # then putting it in a form to compare has already copied it
    values = matrix(data, name) if is_sparse else floats(data, name, copy=None)

    def copy() -> Any:
        return values if is_sparse else matrix(data, name)

    return copy() if values.size <= FEW_ENTRIES else sweep[0].own_copy(("data", next(sweep[1])), values, copy)


def derived(values: Array, derive: Callable[[Array], T]) -> T:
    """`derive(values)`, whose result must hold no reference to the values, since they are still the user's."""
    if (sweep := _SWEEP.get()) is None or values.size <= FEW_ENTRIES:
        return derive(values)
    memo, position = sweep[0], next(sweep[1])
    own = memo.own_copy(("data", position), values, values.copy)
    return memo.recall(("derived", position), lambda: (derive, own), lambda: derive(own))
