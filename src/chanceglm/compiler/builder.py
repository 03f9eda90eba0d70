"""The program as it is being written, still in terms of expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from chanceglm.compiler.substitution import Substitution
from chanceglm.language.expressions import Expression, Shape, Values, Variable
from chanceglm.language.noise import Deviation
from chanceglm.program import Array, LossFunction
from chanceglm.program.affine import ROUNDING

Guarantee: TypeAlias = Literal["exact", "conservative", "sample-based"]
Evaluator: TypeAlias = Callable[[Values], Array]


class Measures(NamedTuple):
    """Declared rows at a point. A row holds beyond doubt if its slack is at least its clearance.

    A row's size is the sum of its terms' absolute values. Its clearance is negative where rounding is harmless,
    and positive where rounding could cost a probability.
    """

    slacks: Array
    sizes: Array
    clearances: Array

    @classmethod
    def of_plain_rows(cls, slacks: Array, sizes: Array) -> Measures:
        """Rows with no probability to lose, which may miss their bounds by rounding."""
        return cls(slacks, sizes, -ROUNDING * sizes)

    @classmethod
    def of_parts(cls, count: int, parts: Iterable[tuple[Array | slice, Measures]]) -> Measures:
        """`count` rows, of which those in none of the parts have no finite bound."""
        whole = cls(np.full(count, np.inf), np.zeros(count), np.zeros(count))
        for rows, part in parts:
            for total, own in zip(whole, part, strict=True):
                total[rows] = own
        return whole


Measure: TypeAlias = Callable[[Values], Measures]


@dataclass(frozen=True)
class Rewrite:
    """How a constraint was written, and how its rows are measured from the declared data alone."""

    guarantee: Guarantee
    method: str
    measure: Measure


def weakest(guarantees: list[Guarantee]) -> Guarantee:
    order: list[Guarantee] = ["exact", "conservative", "sample-based"]
    return max(guarantees, key=order.index)


@dataclass(frozen=True, eq=False)
class Origin:
    """Where the rows of a batch come from.

    The rows of all declared constraints are numbered from 1 as slots; slot 0 is the objective. Relaxing a slot
    by 1 relaxes a row by its `gain`, which is 0 for a row that only defines an auxiliary variable.
    A batch that `is_merged` from several has rows in unrelated units.
    """

    slots: Array
    gain: Array
    is_merged: bool = False
    #: The rows belong to a loss at a level, whose constraints the user did not write.
    is_implied: bool = False

    @property
    def of_objective(self) -> bool:
        """Whether the rows only define a term of the objective."""
        return self.is_implied or not self.slots.any()

    def take(self, rows: Array | slice) -> Origin:
        return Origin(self.slots[rows], self.gain[rows], is_implied=self.is_implied)

    def auxiliary(self, rows: Array | None = None) -> Origin:
        slots = self.slots if rows is None else self.slots[rows]
        return Origin(slots, np.zeros(len(slots)), is_implied=self.is_implied)

    def times(self, factors: Array | float) -> Origin:
        return Origin(self.slots, self.gain * factors, self.is_merged, self.is_implied)

    @classmethod
    def in_objective(cls, rows: int) -> Origin:
        return cls(np.zeros(rows, dtype=np.intp), np.zeros(rows))


@dataclass
class Builder:
    substitution: Substitution = field(default_factory=Substitution)
    auxiliaries: list[Variable] = field(default_factory=list)
    linear: list[Expression] = field(default_factory=list)
    #: (variable, entries, weights) of the separable penalties.
    ridge: list[tuple[Variable, Array, Array]] = field(default_factory=list)
    l1: list[tuple[Variable, Array, Array]] = field(default_factory=list)
    losses: list[tuple[LossFunction, Array, Array, list[Expression]]] = field(default_factory=list)
    inequalities: list[tuple[Expression, Origin]] = field(default_factory=list)
    equalities: list[tuple[Expression, Origin]] = field(default_factory=list)
    cones: list[tuple[Expression, Deviation, Origin]] = field(default_factory=list)
    nonconvex: list[tuple[Callable[..., Array], list[Expression], str]] = field(default_factory=list)

    def auxiliary(self, shape: Shape) -> Variable:
        self.auxiliaries.append(Variable(shape, name="auxiliary"))
        return self.auxiliaries[-1]

    def nonnegative(self, slack: Expression, origin: Origin) -> None:
        finite = slack.constant < np.inf
        if not finite.all():
            slack, origin = slack.gathered(np.flatnonzero(finite)), origin.take(finite)
        if slack.size:
            self.inequalities.append((slack, origin))

    def positive_part(self, arguments: list[Expression], origin: Origin) -> Variable:
        """A new u >= max(0, arguments), entry by entry."""
        excess = self.auxiliary((arguments[0].size,))
        for argument in arguments:
            self.nonnegative(excess - argument.flat(), origin)
        self.nonnegative(excess, origin)
        return excess
