"""The first half of compiling: substitute, rewrite each declaration, and lift the slacks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from chanceglm.compiler.builder import Builder, Evaluator, Measures, Rewrite, Rows, weakest
from chanceglm.compiler.compiled import Declared
from chanceglm.compiler.lifting import lift_slacks
from chanceglm.compiler.origins import Origin
from chanceglm.compiler.rewrites.atoms import minimise_atom, rewrite_bounded
from chanceglm.compiler.rewrites.chance import rewrite_chance
from chanceglm.compiler.rewrites.levels import minimise_at_level
from chanceglm.language.constraints import Bounded, Chance, Constraint, Linear
from chanceglm.language.convex import Atom, Convex
from chanceglm.language.expressions import Expression, Values, Variable
from chanceglm.language.losses import LossTerm
from chanceglm.language.traversal import affine_parts


@dataclass(frozen=True, eq=False)
class Part:
    """What one constraint, or one multiple of an atom of the objective, was rewritten as, from the slot `first` on."""

    source: Constraint | Atom
    factor: float
    first: int
    builder: Builder
    declared: list[Declared]
    value: Evaluator | None = None


class Draft:
    """A problem rewritten in expressions. From an `earlier` draft of it, the parts that have not changed are kept."""

    def __init__(
        self,
        objective: Convex,
        constraints: Sequence[tuple[str, Constraint]],
        variables: Sequence[Variable],
        *,
        presolve: bool,
        earlier: Draft | None = None,
    ) -> None:
        self.objective, self.variables = objective, tuple(variables)
        self.constant = objective.affine.constant.item()
        # A large constant would leave the rest of the objective no digits.
        self._affine = Expression((1,), objective.affine.terms, np.zeros(1))
        self.builder: Builder = Builder(linear=[self._affine])
        if earlier is not None:
            self.builder.scenarios = earlier.builder.scenarios
        self.parts: list[Part] = []
        self.declared: list[Declared] = []
        substituted = _substitute(self.builder, [constraint for _, constraint in constraints]) if presolve else ()
        #: The equalities that define variables, by their positions.
        self.defining: dict[int, Constraint] = {k: constraints[k][1] for k in substituted}
        # A rewrite may rest on the definitions, as that of a band which an equality centres does.
        self._may_keep = earlier is not None and earlier.defining == self.defining
        lent = iter(() if earlier is None else earlier.parts)
        for k, (name, constraint) in enumerate(constraints):
            write = partial(_constrain, name, is_substituted=k in self.defining)
            self._add(constraint, 1.0, next(lent, None), write)
        for factor, atom in objective.atoms:
            self._add(atom, factor, next(lent, None), partial(_minimise, factor))
        self.lifted = _lift(self.builder, variables if presolve else (), self.declared)

    def _add(self, source: Constraint | Atom, factor: float, part: Part | None, write: Callable[..., Part]) -> None:
        """Take over the earlier `part` if it says the same, and otherwise `write` a new one."""
        first = self.declared[-1].slots.stop if self.declared else 1
        if part is None or not self._may_keep or (part.source, part.factor, part.first) != (source, factor, first):
            spare = [] if part is None else part.builder.auxiliaries.copy()
            part = write(Builder(self.builder.substitution, self.builder.scenarios, spare), source, first)
        self.parts.append(part)
        self.builder.extend(part.builder)
        self.declared += part.declared

    def evaluator(self) -> Callable[[Values], float]:
        """The objective without its constant, as a function of the variables' values."""
        affine, terms = self._affine, [(part.factor, part.value) for part in self.parts if part.value is not None]
        return lambda values: (
            affine.evaluate(values).item() + sum(factor * value(values).item() for factor, value in terms)
        )


def _declare(
    builder: Builder,
    name: str,
    constraint: Constraint,
    first: int,
    *,
    is_substituted: bool = False,
    is_implied: bool = False,
) -> Declared:
    slots = np.arange(first, first + _row_count(constraint))
    origin = Origin(slots, np.ones(len(slots)), is_implied=is_implied)
    rewrite = _rewrite(builder, constraint, origin, name, is_substituted)
    return Declared(name, constraint, rewrite, slice(first, first + len(slots)), is_implied, is_substituted)


def _constrain(name: str, builder: Builder, constraint: Constraint, first: int, *, is_substituted: bool) -> Part:
    entry = _declare(builder, name, constraint, first, is_substituted=is_substituted)
    return Part(constraint, 1.0, first, builder, [entry])


def _minimise(factor: float, builder: Builder, atom: Atom, first: int) -> Part:
    if not isinstance(atom, LossTerm) or atom.risks is None:
        return Part(atom, factor, first, builder, [], minimise_atom(builder, factor, atom))
    value, implied_constraints = minimise_at_level(builder, factor, atom)
    declared: list[Declared] = []
    for implied in implied_constraints:
        slot = declared[-1].slots.stop if declared else first
        entry = _declare(builder, str(implied.chance.name), implied.chance, slot, is_implied=True)
        guarantee = weakest([entry.rewrite.guarantee, "exact" if implied.is_exact else "conservative"])
        declared.append(replace(entry, rewrite=replace(entry.rewrite, guarantee=guarantee), settle=implied.settle))
    return Part(atom, factor, first, builder, declared, value)


def _lift(builder: Builder, variables: Sequence[Variable], declared: list[Declared]) -> dict[int, int]:
    """Lift the slacks, and tell their constraints how to recover them. Gives their sizes by their keys."""
    firsts = [entry.slots.start for entry in declared]

    def owner(rows: Rows) -> Constraint | None:
        slots = rows.origin.slots
        if not (slots.all() and rows.origin.gain.all()):
            return None
        entry = declared[bisect_right(firsts, slots[0]) - 1]
        return entry.constraint if np.array_equal(slots, np.arange(entry.slots.start, entry.slots.stop)) else None

    sizes = {}
    for lifted in lift_slacks(builder, variables, owner):
        k = firsts.index(lifted.slot)
        declared[k] = replace(declared[k], settle=declared[k].settle or lifted.settle)
        sizes[lifted.variable.key] = lifted.variable.size
    return sizes


def _substitute(builder: Builder, constraints: list[Constraint]) -> Iterator[int]:
    """Define what variables the equalities can; yields the positions of the equalities so used."""
    equalities = [(k, c) for k, c in enumerate(constraints) if isinstance(c, Linear) and c.is_equality]
    bands = [
        constraint
        for constraint in (constraints if equalities else ())
        if isinstance(constraint, Chance)
        and any((event.upper.constant - event.lower.constant < np.inf).any() for event in constraint.events)
    ]
    # An equality may be what centres a band, and a centred band is one exact cone.
    wanted = {variable.key for band in bands for part in affine_parts(band) for variable, _ in part.terms}
    for k, equality in equalities:
        if builder.substitution.define(equality.slack, wanted):
            yield k


def _row_count(constraint: Constraint) -> int:
    if isinstance(constraint, Chance):
        return sum(event.size for event in constraint.events)
    return affine_parts(constraint)[0].size


def _rewrite(builder: Builder, constraint: Constraint, origin: Origin, name: str, is_substituted: bool) -> Rewrite:
    if isinstance(constraint, Chance):
        return rewrite_chance(builder, constraint, origin, name)
    if isinstance(constraint, Bounded):
        return rewrite_bounded(builder, constraint.function, origin)
    assert isinstance(constraint, Linear)
    slack, is_equality = constraint.slack, constraint.is_equality

    def measure(values: Values) -> Measures:
        slacks = slack.evaluate(values)
        sizes = np.where(slacks < np.inf, slack.term_sizes(values), 0.0)
        return Measures.of_plain_rows(-np.abs(slacks) if is_equality else slacks, sizes)

    if not is_equality:
        builder.nonnegative(slack, origin)
        return Rewrite("exact", "linear", measure)
    if not is_substituted:
        builder.equalities.append(Rows(slack, origin))
    return Rewrite("exact", "equality, substituted" if is_substituted else "equality", measure)
