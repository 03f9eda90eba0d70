"""Checks of targets and settings that several families share."""

from __future__ import annotations

from numbers import Real

import numpy as np

from chanceglm.language.operand import PARAMETER_USES, Operand
from chanceglm.program import Array


def require_targets(family: str, y: Array, valid: Array, wanted: str) -> None:
    if not valid.all():
        row = int(np.argmin(valid))
        raise ValueError(f"y must be {wanted} for {family}, but row {row} is {y[row]:g}")


def require_between(name: str, value: float, low: float, high: float) -> None:
    """Refuse a setting outside the open interval."""
    if not isinstance(value, Real):
        advice = f"; {PARAMETER_USES}" if isinstance(value, Operand) and value.is_parametric else ""
        raise TypeError(f"{name} must be a number, not {type(value).__name__}{advice}")
    if not low < value < high:
        wanted = f"finite and above {low:g}" if high == np.inf else f"strictly between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {wanted}, not {value}")


def require_unit_dispersion(family: str, dispersion: Array) -> None:
    if np.any(np.asarray(dispersion) != 1):
        raise ValueError(f"dispersion must be 1 for {family}, whose law is fixed by its mean")
