import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import linear_model, metrics
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import chanceglm as cg

rng = np.random.default_rng(0)
X = rng.normal(size=(150, 4)) * [1, 2, 0.5, 1] + [0, 1, 3, 0]
ETA = X @ [0.8, -0.3, 0.5, 0] - 1
LABELS = np.where(ETA + rng.logistic(size=150) > 0, "yes", "no")
COUNTS, WEIGHTS = rng.poisson(np.exp(ETA)), rng.integers(0, 4, 150)
IRIS, SPECIES = load_iris(return_X_y=True)
TIGHT = {"tol": 1e-12, "max_iter": 100_000}
# Before version 1.8, scikit-learn reads l1_ratio only under this penalty.
ELASTIC = {"penalty": "elasticnet"} if linear_model.LogisticRegression().l1_ratio is None else {}


@parametrize_with_checks([cg.ChanceGLMClassifier(), cg.ChanceGLMRegressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (cg.ChanceGLMClassifier(), linear_model.LogisticRegression(solver="newton-cholesky", **TIGHT), LABELS),
        (
            cg.ChanceGLMClassifier(l1=3, l2=1),
            linear_model.LogisticRegression(C=0.25, l1_ratio=0.75, solver="saga", random_state=0, **ELASTIC, **TIGHT),
            LABELS,
        ),
        (cg.ChanceGLMRegressor(), linear_model.LinearRegression(), COUNTS),
        (cg.ChanceGLMRegressor(l2=5, fit_intercept=False), linear_model.Ridge(5, fit_intercept=False), COUNTS),
        (cg.ChanceGLMRegressor(l1=0.2 * WEIGHTS.sum()), linear_model.Lasso(0.2, **TIGHT), COUNTS),
        (cg.ChanceGLMRegressor("poisson"), linear_model.PoissonRegressor(alpha=0, **TIGHT), COUNTS),
        (cg.ChanceGLMRegressor("gamma"), linear_model.GammaRegressor(alpha=0, **TIGHT), COUNTS + 0.5),
        (cg.ChanceGLMRegressor(cg.Tweedie(1.4)), linear_model.TweedieRegressor(power=1.4, alpha=0, **TIGHT), COUNTS),
    ],
)
@pytest.mark.parametrize("layout", [np.asarray, sp.csc_matrix])
def test_weighted_fits_and_scores_agree_with_scikit_learn(ours, theirs, y, layout):
    ours.fit(layout(X), y, WEIGHTS)
    theirs.fit(X, y, WEIGHTS)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    assert ours.score(layout(X), y, WEIGHTS) == pytest.approx(theirs.score(X, y, WEIGHTS), abs=1e-5)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_more_columns_than_rows_give_the_shortest_fit(fit_intercept):
    wide, y = X.reshape(10, 60), ETA[:10]
    ours = cg.ChanceGLMRegressor(fit_intercept=fit_intercept).fit(wide, y)
    theirs = linear_model.LinearRegression(fit_intercept=fit_intercept).fit(wide, y)
    np.testing.assert_allclose([*ours.coef_, ours.intercept_], [*theirs.coef_, theirs.intercept_], atol=1e-8)


@pytest.mark.parametrize("factor", [1e15, 1e-15])
def test_the_shortest_fit_survives_a_column_in_other_units(factor):
    wide, y = np.random.default_rng(1).normal(size=(20, 30)), ETA[:20]
    # In the limit a huge column is free, like the intercept, and a tiny one is unused.
    free = np.column_stack([np.ones(20), wide[:, 5]])[:, : 1 + (factor > 1)]
    beside, others = np.eye(20) - free @ np.linalg.pinv(free), np.arange(30) != 5
    expected = np.linalg.lstsq(beside @ wide[:, others], beside @ y, rcond=1e-10)[0]
    wide[:, 5] *= factor
    model = cg.ChanceGLMRegressor().fit(wide, y)
    np.testing.assert_allclose(model.predict(wide), y, atol=1e-7)
    np.testing.assert_allclose(model.coef_[others], expected, atol=1e-7)


@pytest.mark.parametrize("fill", [0.0, 1.0, np.nan])
def test_a_sparse_frame_is_its_dense_twin(fill):
    dense = pd.get_dummies(WEIGHTS, prefix="level", dtype=float)
    sparse = dense.astype(pd.SparseDtype(float, fill))
    ours, theirs = cg.ChanceGLMClassifier().fit(sparse, LABELS), linear_model.LogisticRegression(**TIGHT)
    np.testing.assert_allclose(ours.predict_proba(sparse), theirs.fit(dense, LABELS).predict_proba(dense), atol=1e-5)
    assert ours.solution_.coefficients.index[0] == "level_0"


def test_a_quantile_is_scored_by_its_own_loss():
    y = ETA + np.sin(np.arange(150))
    model = cg.ChanceGLMRegressor(cg.Quantile(0.8), backend="linprog").fit(X, y)
    reference = linear_model.QuantileRegressor(quantile=0.8, alpha=0).fit(X, y)
    assert model.score(X, y) == pytest.approx(metrics.d2_pinball_score(y, reference.predict(X), alpha=0.8))


def test_multinomial_agrees_with_scikit_learn():
    ours = cg.ChanceGLMClassifier().fit(IRIS, SPECIES)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", **TIGHT).fit(IRIS, SPECIES)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    np.testing.assert_allclose(ours.decision_function(IRIS), theirs.decision_function(IRIS), atol=1e-3)
    np.testing.assert_allclose(ours.predict_proba(IRIS), theirs.predict_proba(IRIS), atol=1e-4)


def test_hinge_fits_each_class_against_the_rest_and_has_no_probabilities():
    ours = cg.ChanceGLMClassifier("hinge").fit(IRIS, SPECIES)
    theirs = OneVsRestClassifier(SVC(kernel="linear", tol=1e-8)).fit(IRIS, SPECIES)
    np.testing.assert_allclose(ours.coef_, [svm.coef_[0] for svm in theirs.estimators_], atol=2e-3)
    assert not hasattr(ours, "predict_proba")


@pytest.mark.parametrize("family", ["probit", "cloglog"])
@pytest.mark.parametrize(("rows", "y"), [(X, LABELS), (IRIS, SPECIES)])
def test_predictions_follow_the_probabilities_for_every_link(family, rows, y):
    model = cg.ChanceGLMClassifier(family).fit(rows, y)
    np.testing.assert_array_equal(model.predict(rows), model.classes_[model.predict_proba(rows).argmax(axis=1)])


def test_separated_classes_need_a_penalty():
    model = cg.ChanceGLMClassifier().fit(IRIS, SPECIES == 0)
    assert model.score(IRIS, SPECIES == 0) == 1
    with pytest.raises(cg.SeparationError):
        model.set_params(l2=0).fit(IRIS, SPECIES == 0)
    with pytest.raises(NotFittedError):
        model.predict(IRIS)


def test_standardize_is_a_scaler_that_keeps_the_units_of_x():
    inside = cg.ChanceGLMClassifier(l1=2, standardize=True).fit(IRIS, SPECIES)
    outside = make_pipeline(StandardScaler(), cg.ChanceGLMClassifier(l1=2)).fit(IRIS, SPECIES)
    np.testing.assert_allclose(inside.predict_proba(IRIS), outside.predict_proba(IRIS), atol=1e-4)


def test_an_offset_is_a_weighted_rate():
    exposure = 1 + WEIGHTS
    counts = cg.ChanceGLMRegressor("poisson").fit(X, COUNTS, offset=np.log(exposure))
    rates = linear_model.PoissonRegressor(alpha=0, **TIGHT).fit(X, COUNTS / exposure, exposure)
    np.testing.assert_allclose(counts.predict(X, np.log(exposure)), exposure * rates.predict(X), rtol=1e-4)
    assert counts.score(X, COUNTS, offset=np.log(exposure)) == pytest.approx(
        rates.score(X, COUNTS / exposure, exposure)
    )
    with pytest.raises(ValueError, match="needs offset="):
        counts.score(X, COUNTS)


def test_names_and_the_solution_survive_pickling():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = cg.ChanceGLMClassifier(constraints=cg.StableScore(0.5)).fit(frame, LABELS, errors=0.3)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(frame), model.predict_proba(frame))
    assert copy.solution_.coefficients.to_dict() == dict(
        zip([*"abcd", "intercept"], [*model.coef_[0], *model.intercept_], strict=True)
    )


@pytest.mark.parametrize(
    ("settings", "given", "complaint"),
    [
        ({"family": "poison"}, {}, "family must be"),
        ({"family": "poisson"}, {}, "use ChanceGLMRegressor"),
        ({"l1": -1}, {}, "l1 must be"),
        ({"constraints": cg.StableScore}, {}, r"constraints\[0\] must be a callable"),
        ({"constraints": cg.StableScore()}, {}, "pass errors= to fit"),
        ({"constraints": cg.StableScore(law="cauchy")}, {"errors": 1}, "law must be"),
        ({"constraints": lambda model: cg.Margin()(model)}, {"errors": 1}, "list it directly"),
        ({"constraints": cg.GroupCap(1.5)}, {}, "bound must be a mean"),
        ({"constraints": cg.GroupCap({0: 0.5})}, {"by": WEIGHTS}, "no value for group 1"),
        ({"constraints": cg.GroupFloor(0.5, among="maybe")}, {}, "among must be"),
        ({"constraints": cg.GroupFloor(0.5, among="yes")}, {"by": LABELS}, "group 'no' of by has no row"),
        ({}, {"errors": np.ones(3)}, "errors must have shape"),
        ({}, {"errors": -np.abs(X)}, "errors must be non-negative.* row 0, column 0"),
        ({}, {"by": [1, 2]}, "by must have one label per row"),
        ({}, {"by": pd.DataFrame(X[:, :2])}, r"shape \(150, 2\); give one column"),
        ({}, {"offset": np.ones(3)}, "offset must have shape"),
        ({}, {"sample_weight": -WEIGHTS}, "sample_weight must be non-negative"),
        ({}, {"X": pd.DataFrame(X, columns=list("abcd")).assign(c=np.nan)}, r"row 0, column 2 \('c'\)"),
    ],
)
def test_bad_input_is_named(settings, given, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        cg.ChanceGLMClassifier(**settings).fit(**{"X": X, "y": LABELS, **given})
