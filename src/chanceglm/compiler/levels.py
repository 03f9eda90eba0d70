"""A loss at a level, as a loss on new variables that chance constraints tie to the random predictor."""

from __future__ import annotations

import numpy as np

from chanceglm.compiler.builder import Builder
from chanceglm.language.constraints import Chance
from chanceglm.language.events import Event
from chanceglm.language.expressions import Expression
from chanceglm.language.losses import LossTerm
from chanceglm.program import Array


def split_level(builder: Builder, term: LossTerm) -> tuple[list[LossTerm], float, list[tuple[Chance, bool]]]:
    """Plain losses, a constant to add, and constraints, each with whether the losses on it are the exact bound."""
    assert term.risks is not None
    family, falling = term.family, term.family.recession(term.y)
    losses, constant, constraints = [], 0.0, []

    def add_loss(rows: Array, eta: Expression) -> None:
        losses.append(LossTerm(family, term.y[rows], eta, term.weights[rows]))

    def require(rows: Array, event: Event, *, is_exact: bool) -> None:
        assert term.risks is not None
        constraints.append((Chance((event,), (term.risks[rows],), name=f"{family.name} loss level"), is_exact))

    if len(rows := np.flatnonzero((falling != 0) & (term.weights > 0))):
        # A monotone loss is at most loss(t) exactly when eta is on the falling side of t.
        margin = builder.auxiliary((len(rows),))
        add_loss(rows, margin.scaled(falling[rows]))
        require(rows, Event.of(margin, term.argument.gathered(rows) * falling[rows], np.inf), is_exact=True)
    if len(rows := np.flatnonzero((falling == 0) & (term.weights > 0))):
        eta, y = term.argument.gathered(rows), term.y[rows]
        if family.band is not None:
            # The loss is at most loss(y + right t) exactly on the band from y - left t to y + right t.
            (left, right), width = family.band, builder.auxiliary((len(rows),))
            losses.append(LossTerm(family, np.zeros(len(rows)), right * width, term.weights[rows]))
            require(rows, Event.of(-left * width, eta - y, right * width), is_exact=True)
        else:
            # On a band, loss <= max(loss(low), loss(high)) <= loss(low) + loss(high) - the least loss.
            low, high = builder.auxiliary((len(rows),)), builder.auxiliary((len(rows),))
            add_loss(rows, low)
            add_loss(rows, high)
            constant = -float(term.weights[rows] @ _least_loss(term, rows))
            require(rows, Event.of(low, eta, high), is_exact=False)
    return losses, constant, constraints


def _least_loss(term: LossTerm, rows: Array) -> Array:
    try:
        return term.family.value(term.y[rows], term.family.predictor(term.y[rows]))
    except NotImplementedError:
        raise ValueError(
            f"level= needs predictor(mean) from the {term.family.name} family, whose loss at row {rows[0]} "
            "rises on both sides"
        ) from None
