"""What all the estimators do with awkward columns and with a fit that fails."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import chanceglm as cg

rng = np.random.default_rng(1)
X = rng.normal(size=(80, 3))
y = (X[:, 0] + rng.logistic(size=80) > 0) * 1
TOTALS = rng.dirichlet(np.ones(5), 80).sum(axis=1)
pytestmark = pytest.mark.parametrize(
    "estimator",
    [
        cg.ChanceGLMClassifier(),
        cg.ChanceGLMRegressor(),
        cg.StochasticLogisticRegression(4),
        cg.CrossEntropySelector(cv=None, backend="native"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)


def output(estimator, rows):
    return next(
        getattr(estimator, name) for name in ("predict_proba", "predict", "transform") if hasattr(estimator, name)
    )(rows)


@pytest.mark.parametrize("size", [1.0, 1e18])
def test_rounding_noise_in_a_constant_column_is_not_fitted(estimator, size):
    assert np.ptp(TOTALS) > 0
    wider = np.column_stack([X, size * TOTALS])
    expected = output(clone(estimator).fit(X, y), X)
    np.testing.assert_allclose(output(clone(estimator).fit(wider, y), wider), expected, atol=1e-5)


@pytest.mark.parametrize("times", [pd.date_range("2020", periods=80), pd.to_timedelta(np.arange(80), "D")])
def test_a_column_of_times_is_named(estimator, times):
    with pytest.raises(TypeError, match=r"column 'when'.*converted to real numbers"):
        clone(estimator).fit(pd.DataFrame({"a": X[:, 0], "when": times}), y)


def test_a_failed_refit_leaves_no_model(estimator):
    fitted = clone(estimator).fit(X, y)
    with pytest.raises(ValueError, match="backend"):
        fitted.set_params(backend="none").fit(X, 1 - y)
    with pytest.raises(NotFittedError):
        output(fitted, X)
