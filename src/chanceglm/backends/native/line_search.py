"""The backtracking line search that the methods share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def backtrack(
    visit: Callable[[float], T],
    is_acceptable: Callable[[T, float], bool],
    *,
    longest: float = 1.0,
    shortest: float,
    divisor: Callable[[T, float], float] = lambda trial, length: 2.0,
) -> tuple[T | None, float]:
    """The first acceptable trial and its step length, or None and 0. Each rejection divides the length."""
    length = longest
    while length > shortest:
        trial = visit(length)
        if is_acceptable(trial, length):
            return trial, length
        length /= divisor(trial, length)
    return None, 0.0
