"""A loss at a level, as a loss on new variables that chance constraints tie to the random predictor."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from chanceglm.compiler.builder import Builder, Evaluator, Settle, Settled
from chanceglm.compiler.origins import Origin
from chanceglm.compiler.rewrites.atoms import direct_value, minimise_atom
from chanceglm.language.constraints import Chance
from chanceglm.language.events import Event
from chanceglm.language.expressions import Expression, Values, Variable, fixed
from chanceglm.language.losses import LossTerm
from chanceglm.program import Array

MOST_SECANT_STEPS = 30


@dataclass(frozen=True, eq=False)
class Implied:
    """An event that some `rows` of a loss at a level need, and whether the losses on its new variables are exact.

    `settle` gives those variables their best values for the coefficients.
    """

    name: str
    event: Event
    rows: Array
    is_exact: bool
    settle: Settle

    def at(self, risks: Array) -> tuple[Chance, Settle | None]:
        """The constraint at the loss's risks, and what settles its variables, if anything can."""
        own = risks[self.rows]
        # Under a level of 1/2 a band's slack is a probability, and says nothing of how far its ends can move.
        is_distance = np.isinf(self.event.upper.constant[0]) or own.max() <= 0.5
        return Chance((self.event,), (own,), name=self.name), self.settle if is_distance else None


def minimise_at_level(builder: Builder, factor: float, term: LossTerm) -> tuple[Evaluator, list[Implied]]:
    """Add factor * term to the objective. Gives its value and the events that it needs, whatever the level."""
    family, falling = term.family, term.family.recession(term.y)
    parts: list[Evaluator] = []
    constant, constraints = 0.0, []

    def add_loss(rows: Array, eta: Expression, y: Array | None = None) -> None:
        loss = LossTerm(family, term.y[rows] if y is None else y, eta, term.weights[rows])
        parts.append(minimise_atom(builder, factor, loss))

    def require(rows: Array, event: Event, settle: Settle, *, is_exact: bool) -> None:
        constraints.append(Implied(f"{family.name} loss level", event, rows, is_exact, settle))

    if len(rows := np.flatnonzero((falling != 0) & (term.weights > 0))):
        # A monotone loss is at most loss(t) exactly when eta is on the falling side of t.
        own = builder.auxiliary((len(rows),), family.name)
        margin: Expression = own
        if (hinge := _hinge_shape(family.pieces(term.y[rows]), falling[rows])) is None:
            add_loss(rows, margin.scaled(falling[rows]))
        else:  # t need not pass the kink, so t = kink - u with u >= 0, and the loss is linear in u
            (kink, steepness, least), weights = hinge, term.weights[rows]
            builder.nonnegative(margin, Origin.in_objective(len(rows)))
            builder.linear.append((margin.premultiplied(weights * steepness) + weights @ least).scaled(factor))
            margin = fixed(kink) - margin
            parts.append(partial(direct_value, LossTerm(family, term.y[rows], margin.scaled(falling[rows]), weights)))
        event = Event.of(margin, term.argument.gathered(rows) * falling[rows], np.inf)
        require(rows, event, partial(_best_margin if hinge is None else _best_shortfall, own), is_exact=True)
    if len(rows := np.flatnonzero((falling == 0) & (term.weights > 0))):
        eta, y = term.argument.gathered(rows), term.y[rows]
        if family.band is not None:
            # The loss is at most loss(y + right t) exactly on the band from y - left t to y + right t.
            (left, right), width = family.band, builder.auxiliary((len(rows),))
            add_loss(rows, right * width, np.zeros(len(rows)))
            event = Event.of(-left * width, eta - y, right * width)
            require(rows, event, partial(_best_width, width, min(left, right), max(left, right)), is_exact=True)
        else:
            # On a band, loss <= max(loss(low), loss(high)) <= loss(low) + loss(high) - the least loss.
            low, high = builder.auxiliary((len(rows),)), builder.auxiliary((len(rows),))
            add_loss(rows, low)
            add_loss(rows, high)
            constant = -float(term.weights[rows] @ _least_loss(term, rows))
            builder.linear.append(fixed(np.array(factor * constant)))
            require(rows, Event.of(low, eta, high), partial(_covering_ends, low, high), is_exact=False)
    return lambda values: np.asarray(constant + sum(part(values).item() for part in parts)), constraints


def _best_margin(margin: Variable, values: Values, spare: Array, slack: Evaluator) -> Settled:
    return {margin.key: values[margin.key] + spare}, np.zeros(len(spare))


def _best_shortfall(shortfall: Variable, values: Values, spare: Array, slack: Evaluator) -> Settled:
    needed = values[shortfall.key] - spare
    return {shortfall.key: np.maximum(needed, 0.0)}, np.maximum(-needed, 0.0)


def _best_width(width: Variable, least: float, most: float, values: Values, spare: Array, slack: Evaluator) -> Settled:
    """The slack is concave in the width, with a slope between `least` and `most`. Secant steps find its root."""
    current, slopes = values[width.key], np.full(len(spare), most)
    reserved = 0.0 if least == most else slack(values) - spare
    for _ in range(0 if least == most else MOST_SECANT_STEPS):
        if (np.abs(spare) <= 1e-9 * least * np.abs(current) + reserved).all():
            break
        step = -spare / slopes
        current = current + step
        after = slack({**values, width.key: current}) - reserved
        slopes = np.clip((after - spare) / np.where(step != 0, step, 1.0), least, most)
        spare = after
    return {width.key: current - spare / np.where(spare > 0, most, least)}, np.zeros(len(spare))


def _covering_ends(low: Variable, high: Variable, values: Values, spare: Array, slack: Evaluator) -> Settled:
    missing = np.maximum(-spare, 0.0)
    return {low.key: values[low.key] - missing, high.key: values[high.key] + missing}, spare + missing


def _hinge_shape(pieces: list[tuple[Array, Array]] | None, falling: Array) -> tuple[Array, Array, Array] | None:
    """The kink in t = falling * eta, the slope before it and the value after it, for a flat and a sloping piece."""
    if pieces is None or len(pieces) != 2:
        return None
    (flat, least), (slope, intercept) = sorted(pieces, key=lambda piece: bool(np.any(piece[0])))
    if np.any(flat) or not ((steepness := -slope * falling) > 0).all():
        return None
    return (intercept - least) / steepness, steepness, least + np.zeros(len(falling))


def _least_loss(term: LossTerm, rows: Array) -> Array:
    try:
        return term.family.value(term.y[rows], term.family.predictor(term.y[rows]))
    except NotImplementedError:
        raise ValueError(
            f"level= needs predictor(mean) from the {term.family.name} family, whose loss at row {rows[0]} "
            "rises on both sides"
        ) from None
