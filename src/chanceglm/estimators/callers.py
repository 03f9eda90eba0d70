"""The calls in progress above a `fit`. scikit-learn tells an estimator nothing of what encloses it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple


class Caller(NamedTuple):
    """One call on the stack, with its local variables."""

    module: str
    function: str
    variables: dict[str, Any]

    @property
    def owner(self) -> Any:
        """The object whose method this is, or None."""
        return self.variables.get("self")


def callers() -> Iterator[Caller]:
    """The calls in scikit-learn and in any function whose name begins with "fit", from the innermost outwards."""
    frame = inspect.currentframe()
    while frame is not None:
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.startswith("sklearn.") or function.lstrip("_").startswith("fit"):
            yield Caller(module, function, frame.f_locals)
        frame = frame.f_back
