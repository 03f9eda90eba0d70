"""What the plots share."""

from __future__ import annotations

from typing import Any

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("Plots need matplotlib; run `pip install matplotlib`.") from error


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def literal(name: Any) -> str:
    """A name as matplotlib must be given it, so that dollar signs are not read as mathematics."""
    return str(name).replace("$", r"\$")
