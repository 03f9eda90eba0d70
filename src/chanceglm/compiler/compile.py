"""The compiler's steps in order: substitute, rewrite, lower, scale."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from chanceglm.compiler.atoms import minimise_atom, rewrite_bounded
from chanceglm.compiler.builder import Builder, Evaluator, Origin, Rewrite, weakest
from chanceglm.compiler.chance import rewrite_chance
from chanceglm.compiler.columns import scale_columns
from chanceglm.compiler.compiled import Compiled, Declared
from chanceglm.compiler.levels import minimise_at_level
from chanceglm.compiler.lowering import Lowering
from chanceglm.compiler.scaling import Scaling, scale_rows
from chanceglm.language.constraints import Bounded, Chance, Constraint, Linear
from chanceglm.language.convex import Convex
from chanceglm.language.expressions import Values, Variable
from chanceglm.language.losses import LossTerm
from chanceglm.language.traversal import affine_parts
from chanceglm.program import Array
from chanceglm.program.memo import FORGETFUL, Memo


def compile_problem(
    objective: Convex,
    constraints: Sequence[tuple[str, Constraint]],
    variables: Sequence[Variable],
    *,
    presolve: bool = True,
    memo: Memo = FORGETFUL,
) -> Compiled:
    """Without `presolve`, the program's variables are the user's own in order, followed by the auxiliary ones."""
    builder = Builder(linear=[objective.affine])
    substituted = set(_substitute(builder, [constraint for _, constraint in constraints])) if presolve else set()
    declared: list[Declared] = []

    def declare(name: str, constraint: Constraint, *, is_substituted: bool = False) -> Declared:
        first = declared[-1].slots.stop if declared else 1
        slots = np.arange(first, first + _row_count(constraint))
        rewrite = _rewrite(builder, constraint, Origin(slots, np.ones(len(slots))), name, is_substituted)
        return Declared(name, constraint, rewrite, slice(first, first + len(slots)), is_substituted=is_substituted)

    for k, (name, constraint) in enumerate(constraints):
        declared.append(declare(name, constraint, is_substituted=k in substituted))
    terms: list[tuple[float, Evaluator]] = []
    for factor, atom in objective.atoms:
        if not isinstance(atom, LossTerm) or atom.risks is None:
            terms.append((factor, minimise_atom(builder, factor, atom)))
            continue
        value, implied = minimise_at_level(builder, factor, atom)
        terms.append((factor, value))
        for chance, is_exact in implied:
            entry = declare(str(chance.name), chance)
            guarantee = weakest([entry.rewrite.guarantee, "exact" if is_exact else "conservative"])
            declared.append(replace(entry, rewrite=replace(entry.rewrite, guarantee=guarantee), is_implied=True))

    def evaluate(values: Values) -> float:
        return objective.affine.evaluate(values).item() + sum(factor * value(values).item() for factor, value in terms)

    lowering = Lowering(builder, variables, memo)
    program, origins = lowering.program()
    sizes = {variable.key: variable.size for variable in (*variables, *builder.auxiliaries)}
    ranges = {key: slice(start, start + sizes[key]) for key, start in lowering.starts.items()}
    definitions, user_size = builder.substitution.definitions, lowering.user_size
    del lowering  # and with it the unscaled maps, once the program is replaced
    scaling, lengths = Scaling(np.ones(program.size)), list[Array]()
    if presolve:
        program, scaling = scale_columns(program, user_size, memo)
        program, lengths, factors = scale_rows(program, memo)
        origins = [origin.times(factor / scaling.size) for origin, factor in zip(origins, factors, strict=True)]
        lengths = [length * factor for length, factor in zip(lengths, factors, strict=True)]
    notes = tuple(f"{entry.name}: {entry.rewrite.method} ({entry.rewrite.guarantee})" for entry in declared)
    program = replace(program, notes=notes)
    return Compiled(
        program, tuple(variables), tuple(declared), evaluate, ranges, definitions, scaling, origins, lengths
    )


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
    slack = constraint.slack
    if not constraint.is_equality:
        builder.nonnegative(slack, origin)
        return Rewrite("exact", "linear", slack.evaluate)
    if not is_substituted:
        builder.equalities.append((slack, origin))
    method = "equality, substituted" if is_substituted else "equality"
    return Rewrite("exact", method, lambda values: -np.abs(slack.evaluate(values)))
