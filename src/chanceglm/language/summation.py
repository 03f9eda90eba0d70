"""`cg.sum`, in a module of its own because it hides the built-in name."""

from __future__ import annotations

import builtins
from typing import Any

from chanceglm.language.convex import Abs, Convex, l1
from chanceglm.language.expressions import affine
from chanceglm.language.operand import Operand


def sum(expression: Any, axis: int | None = None) -> Any:
    """The sum of the entries of an affine or random expression, of a list of them, or of absolute values."""
    if isinstance(expression, list | tuple) and any(isinstance(part, Operand) for part in expression):
        total = builtins.sum(expression)
        return sum(total) if axis is None else total
    if not isinstance(expression, Convex):
        summed: Any = expression if isinstance(expression, Operand) else affine(expression, "the argument of sum")
        return summed.sum(axis)
    if not expression.shape:
        return expression
    if axis is not None or not all(isinstance(atom, Abs) for _, atom in expression.atoms):
        raise TypeError("of the convex functions, cg.sum takes only abs(affine), and over all its entries")
    parts = (factor * l1(atom.argument.broadcast(expression.shape)) for factor, atom in expression.atoms)
    return builtins.sum(parts, expression.affine.sum())
