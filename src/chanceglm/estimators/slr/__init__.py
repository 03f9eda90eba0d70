"""Stochastic logistic regression: score the rows, group them, and search for the band."""

from chanceglm.estimators.slr.classifier import StochasticLogisticRegression

__all__ = ["StochasticLogisticRegression"]
