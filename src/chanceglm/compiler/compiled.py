"""A Program together with the way back to what the user declared."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from chanceglm.compiler.builder import Origin, Rewrite
from chanceglm.compiler.presolve.scaling import Scaling, scale_rows
from chanceglm.compiler.rewrites.levels import Settle
from chanceglm.language.constraints import Constraint
from chanceglm.language.convex import Convex
from chanceglm.language.expressions import Expression, Values, Variable
from chanceglm.program import Array, Duals, Program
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
    #: For an implied constraint, `Implied.settle`.
    settle: Settle | None = None


@dataclass(frozen=True, eq=False)
class Compiled:
    """`origins` and `row_lengths` follow the program's inequalities, equalities and cones, in that order.

    Neither `program` nor `objective` includes the `constant` that the user added. `remarks` tell the user of any
    column that presolve set aside.
    """

    program: Program
    constant: float
    variables: tuple[Variable, ...]
    declared: tuple[Declared, ...]
    objective: Callable[[Values], float]
    ranges: dict[int, slice]
    definitions: dict[int, Expression]
    scaling: Scaling
    origins: list[Origin]
    row_lengths: list[Array]
    remarks: tuple[str, ...]
    declared_objective: Convex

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

    def magnitudes(self, x: Array) -> dict[int, Array]:
        """How large each variable's entries can be at points like x. The rounding in `values` is a share of this."""
        largest = self.scaling.magnitudes(x)
        sizes = {key: largest[entries] for key, entries in self.ranges.items()}
        return sizes | {key: definition.term_sizes(sizes) for key, definition in self.definitions.items()}

    def stretched(self, factors: Array) -> Compiled:
        """The same problem in x / factors, with its rows brought to unit length again."""
        program, lengths, gains = scale_rows(self.program.stretched(factors))
        origins = [origin.times(gain) for origin, gain in zip(self.origins, gains, strict=True)]
        scaling = replace(self.scaling, size=self.scaling.size * factors)
        return replace(self, program=program, scaling=scaling, origins=origins, row_lengths=lengths)

    def slack_scales(self, x: Array) -> Array:
        """Per slot, how far the slack moves when x moves by its own size; for a cone of constant radius, that radius.

        A solver ends about a fixed share of this from the rows that bind, so it tells which rows do.
        """
        scales, size = np.zeros(self.slot_count), point_size(x)
        for origin, lengths, (bound, spread) in zip(
            self.origins, self.row_lengths, self.program.batches(), strict=True
        ):
            reach = lengths * size
            if spread is not None and bound.is_constant:
                reach = np.where(bound.offset > 0, bound.offset, size)
            np.maximum.at(scales, origin.slots, np.divide(reach, origin.gain, out=reach * 0, where=origin.gain > 0))
        return np.where(scales > 0, scales, size)
