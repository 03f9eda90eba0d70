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

    def own_copy(self, step: Hashable, given: T, copy: Callable[[], T]) -> T:
        """The copy made last time, if `given` still equals it. `given` itself may change afterwards."""
        if step not in self._steps or not _same(given, self._steps[step][0]):
            self._steps[step] = copy(), None
        return self._steps[step][0]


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
        if new.shape != old.shape:
            return False
        return new.tobytes() == old.tobytes() if new.size < 2000 and new.dtype == old.dtype else (new == old).all()
    if isinstance(new, tuple | list):
        changed = (_same(one, other) for one, other in zip(new, old, strict=True) if one is not other)
        return len(new) == len(old) and all(changed)
    if sp.issparse(new):
        return _same(*((m.shape, m.indptr, m.indices, m.data) for m in (new.tocsr(), old.tocsr())))
    return isinstance(new, int | float | str) and new == old
