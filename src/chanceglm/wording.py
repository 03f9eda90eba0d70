"""Phrases that messages share."""

from collections.abc import Callable
from typing import Any


def first_few(items: Any, most: int, show: Callable[[Any], str] = str, separator: str = ", ") -> str:
    """'a, b, c and 7 more'."""
    shown = separator.join(map(show, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
