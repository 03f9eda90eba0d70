"""The compiler's steps in order: substitute, rewrite, lower, scale."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from chanceglm.compiler.builder import Builder, Evaluator, Measures, Rewrite, Rows, weakest
from chanceglm.compiler.compiled import Compiled, Declared
from chanceglm.compiler.lifting import lift_slacks
from chanceglm.compiler.lowering import Lowering
from chanceglm.compiler.merging import merged_kinks
from chanceglm.compiler.origins import Origin
from chanceglm.compiler.presolve.columns import scale_columns
from chanceglm.compiler.presolve.scaling import Scaling, scale_rows
from chanceglm.compiler.rewrites.atoms import minimise_atom, rewrite_bounded
from chanceglm.compiler.rewrites.chance import rewrite_chance
from chanceglm.compiler.rewrites.levels import minimise_at_level
from chanceglm.compiler.stakes import objective_stakes, stakes_of_costs
from chanceglm.language.constraints import Bounded, Chance, Constraint, Linear
from chanceglm.language.convex import Convex
from chanceglm.language.expressions import Values, Variable
from chanceglm.language.losses import LossTerm
from chanceglm.language.traversal import affine_parts
from chanceglm.program.memo import FORGETFUL, Memo
from chanceglm.wording import first_few


def compile_problem(
    objective: Convex,
    constraints: Sequence[tuple[str, Constraint]],
    variables: Sequence[Variable],
    *,
    presolve: bool = True,
    memo: Memo = FORGETFUL,
) -> Compiled:
    """Without `presolve`, the program's variables are the user's own in order, followed by the auxiliary ones."""
    constant = objective.affine.constant.item()
    affine = objective.affine.flat() - constant  # a large constant would leave the rest of the objective no digits
    builder = Builder(linear=[affine])
    substituted = set(_substitute(builder, [constraint for _, constraint in constraints])) if presolve else set()
    declared: list[Declared] = []

    def declare(
        name: str, constraint: Constraint, *, is_substituted: bool = False, is_implied: bool = False
    ) -> Declared:
        first = declared[-1].slots.stop if declared else 1
        slots = np.arange(first, first + _row_count(constraint))
        origin = Origin(slots, np.ones(len(slots)), is_implied=is_implied)
        rewrite = _rewrite(builder, constraint, origin, name, is_substituted)
        return Declared(name, constraint, rewrite, slice(first, first + len(slots)), is_implied, is_substituted)

    for k, (name, constraint) in enumerate(constraints):
        declared.append(declare(name, constraint, is_substituted=k in substituted))
    terms: list[tuple[float, Evaluator]] = []
    for factor, atom in objective.atoms:
        if not isinstance(atom, LossTerm) or atom.risks is None:
            terms.append((factor, minimise_atom(builder, factor, atom)))
            continue
        value, implied_constraints = minimise_at_level(builder, factor, atom)
        terms.append((factor, value))
        for implied in implied_constraints:
            entry = declare(str(implied.chance.name), implied.chance, is_implied=True)
            guarantee = weakest([entry.rewrite.guarantee, "exact" if implied.is_exact else "conservative"])
            declared.append(replace(entry, rewrite=replace(entry.rewrite, guarantee=guarantee), settle=implied.settle))

    def evaluate(values: Values) -> float:
        return affine.evaluate(values).item() + sum(factor * value(values).item() for factor, value in terms)

    lifted = _lift(builder, variables if presolve else (), declared)
    lowering = Lowering(builder, variables, lifted, memo)
    program, origins = lowering.program()
    stakes = objective_stakes(objective, lowering.map) if presolve else None
    sizes = {variable.key: variable.size for variable in (*variables, *builder.auxiliaries)}
    ranges = {key: slice(start, start + sizes[key]) for key, start in lowering.starts.items()}
    definitions, user_size = builder.substitution.definitions, lowering.user_size
    del lowering  # and with it the unscaled maps, once the program is replaced
    scaling = Scaling(np.ones(program.size))
    if presolve:
        program, scaling = scale_columns(program, origins, user_size, memo)
        stakes = stakes or stakes_of_costs(program, origins, user_size)
        program, factors = scale_rows(program, memo)
        program, origins = merged_kinks(program, origins.times([factor / scaling.size for factor in factors]))
    notes = [f"{entry.name}: {entry.rewrite.method} ({entry.rewrite.guarantee})" for entry in declared]
    dropped = _dropped_columns(scaling, variables, ranges)
    program = replace(program, notes=(*notes, *dropped), stakes=stakes)
    return Compiled(
        program, constant, tuple(variables), tuple(declared), evaluate, ranges, definitions, lifted, scaling, origins,
        dropped, objective,
    )  # fmt: skip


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


def _dropped_columns(scaling: Scaling, variables: Sequence[Variable], ranges: dict[int, slice]) -> tuple[str, ...]:
    """A sentence that names the columns that presolve set aside, if any. One that carries information is refused."""
    if not any(len(block.aliased) or len(block.lost) for block in scaling.blocks):
        return ()
    names = [name for variable in variables if variable.key in ranges for name in variable.entry_names()]
    if lost := [names[column] for block in scaling.blocks for column in block.lost]:
        raise ValueError(
            f"the column of {first_few(lost, 5)} varies by less than 1e-12 of its distance from zero, which leaves too "
            "few digits to fit it; centre it, by subtracting its mean or its first value"
        )
    aliased = np.concatenate([block.aliased for block in scaling.blocks])
    dropped = aliased[:0] if scaling.keep is None else np.setdiff1d(aliased, scaling.keep)
    if not len(dropped):
        return ()
    listed = first_few([names[column] for column in dropped], 10)
    return (f"Other columns reproduce those of {listed}, so the fit does not determine them; they are set to 0.",)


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
