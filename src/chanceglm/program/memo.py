"""Work that one problem on a path leaves for the next, to be reused where its inputs are the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

T = TypeVar("T")


class Memo:
    """Holds the last inputs and result of each step. Neither may be changed afterwards."""

    def __init__(self) -> None:
        self._steps: dict[Hashable, tuple[Any, Any]] = {}

    def recall(self, step: Hashable, inputs: Callable[[], Any], compute: Callable[[], T]) -> T:
        """`inputs()` must give all that the result depends on, as nested tuples or lists of arrays and plain values."""
        given = inputs()
        if step not in self._steps or not _same(given, self._steps[step][0]):
            self._steps[step] = given, compute()
        return self._steps[step][1]


class Forgetful(Memo):
    """For a problem on its own."""

    def recall(self, step: Hashable, inputs: Callable[[], Any], compute: Callable[[], T]) -> T:
        return compute()


FORGETFUL = Forgetful()


def _same(new: Any, old: Any) -> bool:
    if new is old:
        return True
    if type(new) is not type(old):
        return False
    if isinstance(new, np.ndarray):
        return new.shape == old.shape and bool((new == old).all())
    if isinstance(new, tuple | list):
        return len(new) == len(old) and all(map(_same, new, old))
    if sp.issparse(new):
        return _same(*((m.shape, m.indptr, m.indices, m.data) for m in (new.tocsr(), old.tocsr())))
    return isinstance(new, int | float | str) and new == old
