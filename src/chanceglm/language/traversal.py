"""The affine expressions and the variables inside what was declared."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from chanceglm.language.constraints import Bounded, Chance, Linear
from chanceglm.language.convex import Convex
from chanceglm.language.expressions import Expression, Variable
from chanceglm.language.response import Response


def affine_parts(declared: Any) -> list[Expression]:
    """The affine expressions in a constraint, a convex function or a random quantity."""
    if isinstance(declared, Expression):
        return [declared]
    if isinstance(declared, Linear):
        return [declared.slack]
    if isinstance(declared, Bounded):
        return affine_parts(declared.function)
    if isinstance(declared, Convex):
        return [declared.affine, *(part for _, atom in declared.atoms for part in affine_parts(atom.argument))]
    if isinstance(declared, Chance):
        return [part for event in declared.events for part in (*affine_parts(event.quantity), event.lower, event.upper)]
    if isinstance(declared, Response):
        return [declared.eta]
    return [*(part.weights for part in declared.parts), declared.mean]


def variables_in(declarations: Iterable[Any]) -> tuple[Variable, ...]:
    """Each variable once, in order of appearance."""
    parts = (part for declared in declarations for part in affine_parts(declared))
    return tuple({variable.key: variable for part in parts for variable, _ in part.terms}.values())
