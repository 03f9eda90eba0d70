"""Stochastic logistic regression: score the rows, group them, and search for the band."""

from chanceglm.estimators.slr.classifier import StochasticLogisticRegression
from chanceglm.estimators.slr.protocol import choose_on_scored_rows

__all__ = ["StochasticLogisticRegression", "choose_on_scored_rows"]
