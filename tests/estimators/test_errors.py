"""Measurement errors follow the steps before an estimator, or the fit is refused. Probabilities are simulated."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from joblib import Parallel, delayed, parallel_config
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingRegressor, VotingRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union

import chanceglm as cg

RNG = np.random.default_rng(0)
UNITS = np.array([0.01, 1.0, 300.0])
X = (RNG.normal(size=(120, 3)) + 6) * UNITS
Y = X / UNITS @ [2, -1, 1] + RNG.normal(size=120)
STD = UNITS * [0.5, 0.2, 0.8]
PER_ROW = STD * RNG.uniform(0.5, 1.5, X.shape)
NOISE = RNG.normal(size=(40_000, 3))
FRAME = pd.DataFrame(X, columns=list("abc"))
#: Four standard errors of a simulated 0.95.
LEVEL = pytest.approx(0.95, abs=4 * np.sqrt(0.95 * 0.05 / len(NOISE)))


def glm():
    return cg.ChanceGLMRegressor(constraints=cg.StableScore(width=1.0, level=0.95))


def stable_share(predict, noise=NOISE * STD):
    """How often measuring the first row again moves its prediction by at most 1."""
    return np.mean(np.abs(predict(X[0] + noise) - predict(X[:1])) <= 1)


@pytest.fixture(autouse=True)
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize(
    "step",
    [
        "passthrough",
        pre.StandardScaler(),
        pre.StandardScaler(copy=False),
        pre.MinMaxScaler(),
        pre.MaxAbsScaler(),
        pre.RobustScaler(),
        pre.FunctionTransformer(lambda rows: 32 - 1.8 * rows),
        pre.FunctionTransformer(lambda rows: rows[:, [2, 0]]),
        make_pipeline(pre.FunctionTransformer(np.float32), pre.MinMaxScaler(), pre.StandardScaler()),
        make_column_transformer((pre.StandardScaler(), [2]), (pre.MinMaxScaler(), [1]), remainder="passthrough"),
    ],
)
def test_errors_follow_a_scaler(step):
    rows = X.copy()
    model = make_pipeline(step, glm()).fit(rows, Y, errors=cg.Errors(STD, of=rows))
    assert stable_share(lambda new: model.predict(new.copy())) == LEVEL


@pytest.mark.parametrize(
    "last",
    [
        make_pipeline(pre.MinMaxScaler(), make_pipeline(pre.RobustScaler(), glm())),
        VotingRegressor([("one", glm()), ("other", make_pipeline(pre.MinMaxScaler(), glm()))], n_jobs=2),
        GridSearchCV(make_pipeline(pre.MinMaxScaler(), glm()), [{}], cv=2, n_jobs=2, error_score="raise"),
    ],
)
def test_errors_follow_however_the_steps_are_nested(last):
    model = make_pipeline(pre.StandardScaler(), last).fit(X, Y, errors=cg.Errors(STD, of=X))
    assert stable_share(model.predict) == LEVEL


def test_errors_follow_into_a_classifier_in_workers_and_into_fit_transform():
    errors, classifier = cg.Errors(STD, of=X), cg.ChanceGLMClassifier(constraints=cg.StableScore())
    model = make_pipeline(pre.StandardScaler(), OneVsRestClassifier(classifier, n_jobs=2))
    assert stable_share(model.fit(X, Y.mean() < Y, errors=errors).decision_function) == LEVEL
    selecting = make_pipeline(pre.StandardScaler(), SelectFromModel(glm()))
    with sklearn.config_context(enable_metadata_routing=False):
        selecting.fit_transform(X, Y, selectfrommodel__errors=errors)
    assert stable_share(lambda rows: selecting[1].estimator_.predict(selecting[0].transform(rows))) == LEVEL


@pytest.mark.parametrize("is_routed", [False, True])
def test_each_fold_takes_the_errors_of_its_own_rows(is_routed):
    model, folds = Pipeline([("scale", pre.StandardScaler()), ("glm", glm())]), KFold(3, shuffle=True, random_state=0)
    params = {"errors" if is_routed else "glm__errors": cg.Errors(PER_ROW, of=X)}
    with sklearn.config_context(enable_metadata_routing=is_routed):
        fits = cross_validate(model, X, Y, cv=folds, params=params, return_estimator=True)["estimator"]
    for fit, (train, _) in zip(fits, folds.split(X), strict=True):
        slopes = fit[1].coef_ / fit[0].scale_
        assert (np.abs(NOISE @ (PER_ROW[train] * slopes).T) <= 1).mean(axis=0).min() == LEVEL


def test_covariances_follow_signs_order_and_weights():
    factor = STD[:, None] * [[1, 0, 0], [0.8, 0.6, 0], [-0.6, 0, 0.8]]
    cov = factor @ factor.T
    model = make_pipeline(pre.FunctionTransformer(lambda rows: np.asarray(rows)[:, ::-1] * [1, -2, 50]), glm())
    model[1].set_fit_request(sample_weight=True)
    labelled = pd.DataFrame(cov, FRAME.columns, FRAME.columns).iloc[::-1, ::-1]
    for errors in (cg.Errors(cov=labelled, of=FRAME), cg.Errors(np.tile(cov, (120, 1, 1)), of=X)):
        model.fit(X[:100], Y[:100], errors=errors[:100], sample_weight=np.arange(100) % 3)
        assert stable_share(model.predict, NOISE @ factor.T) == LEVEL


def test_a_table_with_text_gaps_and_a_constant():
    table = FRAME.assign(site=RNG.choice(list("uvw"), 120), fixed=0.1, b=FRAME.b.mask(np.arange(120) % 9 == 4))
    numeric = make_pipeline(SimpleImputer(), pre.StandardScaler())
    columns = make_column_transformer((pre.OneHotEncoder(), ["site"]), (numeric, ["c", "fixed", "b", "a"]))
    errors = cg.Errors({"site": 0, "fixed": 1.0, **dict(zip("abc", STD, strict=True))}, of=table)
    model = make_pipeline(columns, glm()).fit(table, Y, errors=errors)
    share = stable_share(
        lambda rows: model.predict(pd.DataFrame(rows, columns=list("abc")).assign(site="u", fixed=0.1))
    )
    assert share == LEVEL


def test_sparse_columns_follow_a_scaler():
    rows = sp.csr_array(X * (RNG.random(X.shape) < 0.9))
    model = make_pipeline(pre.MaxAbsScaler(), glm()).fit(rows, rows @ (1 / UNITS), errors=cg.Errors(STD, of=rows))
    assert stable_share(model.predict) == LEVEL
    wide, stds = sp.csr_array(RNG.random((500, 40)) * (RNG.random((500, 40)) < 0.05)), np.arange(40.0)
    np.testing.assert_allclose(cg.Errors(stds, of=wide).in_units_of(3 * wide[:, ::-1]), 3 * stds[::-1])


@pytest.mark.parametrize(
    "step",
    [
        PCA(),
        pre.Normalizer(),
        pre.PolynomialFeatures(include_bias=False),
        pre.PowerTransformer(),
        pre.QuantileTransformer(n_quantiles=50),
        pre.KBinsDiscretizer(2, strategy="uniform"),
        pre.FunctionTransformer(np.log),
        pre.FunctionTransformer(lambda rows: rows.round(4)),
        pre.FunctionTransformer(lambda rows: rows[::-1]),
        pre.FunctionTransformer(lambda rows: np.minimum(rows, np.sort(rows, axis=0)[-2])),
        make_union(pre.StandardScaler(), pre.MinMaxScaler()),
    ],
)
@pytest.mark.parametrize("std", [STD, STD * [1, 0, 0]])
def test_any_other_change_is_refused(step, std):
    with pytest.raises(ValueError, match="errors cannot follow X"):
        make_pipeline(step, glm()).fit(X, Y, errors=cg.Errors(std, of=X))


def test_columns_in_proportion_are_told_apart_by_place_or_name_or_not_at_all():
    twins = pd.DataFrame({"m": X[:, 1], "cm": 100 * X[:, 1], "other": X[:, 0]})
    errors = cg.Errors([1.0, 5.0, 0.0], of=twins)
    np.testing.assert_allclose(errors.in_units_of(2 * twins.to_numpy()), [2, 10, 0])
    np.testing.assert_allclose(errors.in_units_of(twins[["cm", "m", "other"]]), [5, 1, 0])
    with pytest.raises(ValueError, match=r"either column 0 \('m'\) or column 1"):
        errors.in_units_of(twins.to_numpy()[:, ::-1])


def test_each_column_is_judged_in_its_own_precision():
    table = pd.DataFrame({"time": 1.7e9 + np.arange(120.0), "x": np.float32(X[:, 1])})
    errors = cg.Errors([2.0, 0.0], of=table)
    np.testing.assert_allclose(errors.in_units_of(table.assign(time=(table.time - 1.7e9) / 60)), [2 / 60, 0])
    with pytest.raises(ValueError, match=r"column 0 \('time'\) of X is no rescaling"):
        errors.in_units_of(table.assign(time=np.sqrt(table.time - 1.7e9)))


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: cg.Errors(of=X), "exactly one of"),
        (lambda: cg.Errors(STD, of=X[0]), "of must be a table"),
        (lambda: cg.Errors(STD[:2], of=X), "std must have shape"),
        (lambda: cg.Errors(-PER_ROW, of=FRAME), r"std must be non-negative.*row 0, column 0 \('a'\)"),
        (lambda: cg.Errors({"a": 1.0}, of=FRAME), "std must name every column"),
        (lambda: cg.Errors(cov=STD, of=X), "cov must have shape"),
        (lambda: cg.Errors(STD, of=X)[0], "an array of rows"),
        (lambda: glm().fit(X[:50], Y[:50], errors=cg.Errors(STD, of=X)), "120 rows, but X has 50"),
        (
            lambda: make_pipeline(pre.StandardScaler(), glm(), transform_input=["errors"]).fit(
                X, Y, errors=cg.Errors(STD, of=X)
            ),
            "leave it out of a Pipeline's transform_input",
        ),
    ],
)
def test_bad_input_is_named(attempt, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        attempt()


@pytest.mark.parametrize(
    ("after", "method"), [([], "fit_transform"), (["passthrough"], "fit_transform"), ([pre.StandardScaler()], "fit")]
)
def test_bare_errors_do_not_escape_into_a_transformer(after, method):
    model = make_pipeline(pre.StandardScaler(), SelectFromModel(glm()), *after)
    with sklearn.config_context(enable_metadata_routing=False), pytest.raises(ValueError, match="old units"):
        getattr(model, method)(X, Y, selectfrommodel__errors=STD)


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([pre.StandardScaler(), VotingRegressor([("glm", glm())], n_jobs=2)], "n_jobs"),
        ([pre.StandardScaler(), GridSearchCV(glm(), [{}], cv=2, n_jobs=2)], "old units"),
        ([pre.StandardScaler(copy=False), glm()], "copy=False"),
        ([make_pipeline(pre.MinMaxScaler(copy=False)), glm()], "copy=False"),
        ([BaggingRegressor(glm(), bootstrap_features=True)], "bootstrap_features"),
    ],
)
def test_bare_errors_do_not_escape_the_check(steps, complaint):
    with pytest.raises(ValueError, match=rf"{complaint}.*cg\.Errors\(std, of=X\)"):
        make_pipeline(*steps).fit(X.copy(), Y, errors=STD)


def test_a_bare_covariance_does_not_escape_into_threads():
    voting = VotingRegressor([("glm", glm().set_params(constraints__cov=np.diag(STD**2)))], n_jobs=2)
    with parallel_config("threading"), pytest.raises(ValueError, match="cov cannot be checked"):
        make_pipeline(pre.StandardScaler(), voting).fit(X, Y)


def test_bare_errors_are_taken_where_nothing_is_hidden():
    models = [
        GridSearchCV(glm(), [{}], cv=2, n_jobs=2, error_score="raise").fit(X, Y, errors=STD),
        VotingRegressor([("glm", glm())]).fit(X, Y, errors=STD),
        make_pipeline(SimpleImputer(copy=False), glm()).fit(X.copy(), Y, errors=STD),
        *Parallel(2, prefer="threads")([delayed(glm().fit)(X, Y, errors=STD)]),
    ]
    assert [stable_share(model.predict) for model in models] == [LEVEL] * 4
