"""A Program together with the way back to what the user declared."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from chanceglm.compiler.builder import Origin, Rewrite
from chanceglm.compiler.scaling import Scaling
from chanceglm.language.constraints import Constraint
from chanceglm.language.expressions import Expression, Values, Variable
from chanceglm.program import Array, Duals, Program
from chanceglm.program.cones import reciprocal
from chanceglm.program.optimality import point_size


@dataclass(frozen=True)
class Declared:
    """A constraint, its rewrite and its rows' slots. An implied one belongs to a loss at a level."""

    name: str
    constraint: Constraint
    rewrite: Rewrite
    slots: slice
    is_implied: bool = False
    is_substituted: bool = False


@dataclass(frozen=True, eq=False)
class Compiled:
    """`origins` and `row_lengths` follow the program's inequalities, equalities and cones, in that order."""

    program: Program
    variables: tuple[Variable, ...]
    declared: tuple[Declared, ...]
    objective: Callable[[Values], float]
    ranges: dict[int, slice]
    definitions: dict[int, Expression]
    scaling: Scaling
    origins: list[Origin]
    row_lengths: list[Array]

    @property
    def slot_count(self) -> int:
        return self.declared[-1].slots.stop if self.declared else 1

    def values(self, x: Array, *, is_direction: bool = False) -> dict[int, Array]:
        """Every variable's entries in the user's units, by key, at a point of the program."""
        unscaled = self.scaling.unscaled(x, is_direction=is_direction)
        values = {key: unscaled[entries] for key, entries in self.ranges.items()}
        return values | {key: definition.evaluate(values) for key, definition in self.definitions.items()}

    def direction(self, v: Array) -> dict[int, Array]:
        """How `values` moves along a direction of the program."""
        values = self.values(v, is_direction=True)
        return values | {key: values[key] - definition.constant for key, definition in self.definitions.items()}

    def point(self, values: Values) -> Array:
        """The program's point for these values; a variable that has none is at zero."""
        x = np.zeros(len(self.scaling.scale))
        for key, entries in self.ranges.items():
            x[entries] = values.get(key, 0.0)
        return self.scaling.scaled(x)

    def multipliers(self, duals: Duals) -> Array:
        """Per slot, how fast the optimum falls as that row is relaxed."""
        total = np.zeros(self.slot_count)
        for origin, z in zip(self.origins, (*duals.inequalities, *duals.equalities, *duals.cones), strict=True):
            total += np.bincount(origin.slots, z * origin.gain, len(total))
        return total

    def rounding(self) -> Array | float:
        """Per slot, the violation that floating point cannot resolve, when the variables lie far from zero."""
        if self.scaling.origin is None:
            return 0.0
        program, far, sizes = self.program, self.scaling.origin / self.scaling.size, np.zeros(self.slot_count)
        bounds = (*program.inequalities, *program.equalities, *(cone.bound for cone in program.cones))
        for origin, rows in zip(self.origins, bounds, strict=True):
            np.maximum.at(sizes, origin.slots, np.abs(rows.linear(far)) * reciprocal(origin.gain))
        return 4 * np.finfo(float).eps * sizes

    def units(self, x: Array) -> Array:
        """Per slot, what a violation at x is measured against: how far the slack moves when x moves by its own size.

        A cone under a positive constant has that constant as its unit instead, however small.
        """
        units, size = np.zeros(self.slot_count), point_size(x)
        if size > (largest := np.abs(x).max()):  # near zero, a scale taken from a loose bound must excuse nothing
            size = max(largest, size / max(self.scaling.size, 1.0))
        bounds = [None] * (len(self.origins) - len(self.program.cones)) + [cone.bound for cone in self.program.cones]
        for origin, lengths, bound in zip(self.origins, self.row_lengths, bounds, strict=True):
            reach = lengths * size
            if bound is not None and bound.is_constant:
                reach = np.where(bound.offset > 0, bound.offset, size)
            np.maximum.at(units, origin.slots, np.divide(reach, origin.gain, out=reach * 0, where=origin.gain > 0))
        units = np.where(units > 0, units, size)
        for entry in self.declared:
            units[entry.slots] = np.minimum(units[entry.slots], entry.rewrite.largest_unit)
        return units
