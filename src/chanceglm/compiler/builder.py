"""The program as it is being written, still in terms of expressions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from chanceglm.compiler.substitution import Substitution
from chanceglm.language.expressions import Expression, Shape, Values, Variable
from chanceglm.language.noise import Deviation
from chanceglm.program import Array, LossFunction

Guarantee: TypeAlias = Literal["exact", "conservative", "sample-based"]
Evaluator: TypeAlias = Callable[[Values], Array]


@dataclass(frozen=True)
class Rewrite:
    """How a constraint was written, and its rows' slacks computed from the declared data alone."""

    guarantee: Guarantee
    method: str
    slack: Evaluator
    #: A cap on what each row's violation is measured against.
    largest_unit: Array | float = np.inf


def weakest(guarantees: list[Guarantee]) -> Guarantee:
    order: list[Guarantee] = ["exact", "conservative", "sample-based"]
    return max(guarantees, key=order.index)


@dataclass(frozen=True, eq=False)
class Origin:
    """Where the rows of a batch come from.

    The rows of all declared constraints are numbered from 1 as slots; slot 0 is the objective. Relaxing a slot
    by 1 relaxes a row by its `gain`, which is 0 for a row that only defines an auxiliary variable.
    """

    slots: Array
    gain: Array

    def take(self, rows: Array | slice) -> Origin:
        return Origin(self.slots[rows], self.gain[rows])

    def auxiliary(self, rows: Array | None = None) -> Origin:
        slots = self.slots if rows is None else self.slots[rows]
        return Origin(slots, np.zeros(len(slots)))

    def times(self, factors: Array | float) -> Origin:
        return Origin(self.slots, self.gain * factors)

    @classmethod
    def of_objective(cls, rows: int) -> Origin:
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
