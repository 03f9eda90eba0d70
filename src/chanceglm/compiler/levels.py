"""A loss at a level, as a loss on new variables that chance constraints tie to the random predictor."""

from __future__ import annotations

from functools import partial

import numpy as np

from chanceglm.compiler.atoms import direct_value, minimise_atom
from chanceglm.compiler.builder import Builder, Evaluator, Origin
from chanceglm.language.constraints import Chance
from chanceglm.language.events import Event
from chanceglm.language.expressions import Expression, fixed
from chanceglm.language.losses import LossTerm
from chanceglm.program import Array


def minimise_at_level(builder: Builder, factor: float, term: LossTerm) -> tuple[Evaluator, list[tuple[Chance, bool]]]:
    """Add factor * term to the objective. Gives its value, and the constraints that it needs, each with whether
    the losses on it are the exact bound.
    """
    assert term.risks is not None
    family, falling = term.family, term.family.recession(term.y)
    parts: list[Evaluator] = []
    constant, constraints = 0.0, []

    def add_loss(rows: Array, eta: Expression, y: Array | None = None) -> None:
        loss = LossTerm(family, term.y[rows] if y is None else y, eta, term.weights[rows])
        parts.append(minimise_atom(builder, factor, loss))

    def require(rows: Array, event: Event, *, is_exact: bool) -> None:
        assert term.risks is not None
        constraints.append((Chance((event,), (term.risks[rows],), name=f"{family.name} loss level"), is_exact))

    if len(rows := np.flatnonzero((falling != 0) & (term.weights > 0))):
        # A monotone loss is at most loss(t) exactly when eta is on the falling side of t.
        margin: Expression = builder.auxiliary((len(rows),))
        if (hinge := _hinge_shape(family.pieces(term.y[rows]), falling[rows])) is None:
            add_loss(rows, margin.scaled(falling[rows]))
        else:  # t need not pass the kink, so t = kink - u with u >= 0, and the loss is linear in u
            (kink, steepness, least), weights = hinge, term.weights[rows]
            builder.nonnegative(margin, Origin.of_objective(len(rows)))
            builder.linear.append((margin.premultiplied(weights * steepness) + weights @ least).scaled(factor))
            margin = fixed(kink) - margin
            parts.append(partial(direct_value, LossTerm(family, term.y[rows], margin.scaled(falling[rows]), weights)))
        require(rows, Event.of(margin, term.argument.gathered(rows) * falling[rows], np.inf), is_exact=True)
    if len(rows := np.flatnonzero((falling == 0) & (term.weights > 0))):
        eta, y = term.argument.gathered(rows), term.y[rows]
        if family.band is not None:
            # The loss is at most loss(y + right t) exactly on the band from y - left t to y + right t.
            (left, right), width = family.band, builder.auxiliary((len(rows),))
            add_loss(rows, right * width, np.zeros(len(rows)))
            require(rows, Event.of(-left * width, eta - y, right * width), is_exact=True)
        else:
            # On a band, loss <= max(loss(low), loss(high)) <= loss(low) + loss(high) - the least loss.
            low, high = builder.auxiliary((len(rows),)), builder.auxiliary((len(rows),))
            add_loss(rows, low)
            add_loss(rows, high)
            constant = -float(term.weights[rows] @ _least_loss(term, rows))
            builder.linear.append(fixed(np.array(factor * constant)))
            require(rows, Event.of(low, eta, high), is_exact=False)
    return lambda values: np.asarray(constant + sum(part(values).item() for part in parts)), constraints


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
