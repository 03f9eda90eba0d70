"""An offset reaches every prediction and every score, or the call is refused."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import check_scoring, get_scorer, log_loss, mean_poisson_deviance, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import chanceglm as cg

RNG = np.random.default_rng(0)
X, EXPOSURE = RNG.normal(size=(300, 2)), RNG.uniform(10, 100, 300)
OFFSET, COUNTS = np.log(EXPOSURE), RNG.poisson(EXPOSURE * np.exp(X @ [0.6, 0.3] - 2))
LABELS = RNG.random(300) < expit(X[:, 0] + OFFSET - 4)
FOLDS, PENALTIES, DEVIANCE = KFold(2), [1e5, 1.0, 1e3], "neg_mean_poisson_deviance"


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def pipeline(glm):
    return Pipeline([("scale", StandardScaler(with_std=False)), ("glm", glm)])


def held_out_deviance(l2):
    """By scikit-learn's own Poisson regression of the rates, weighted by the exposure."""
    deviances = []
    for train, test in FOLDS.split(X):
        rates = PoissonRegressor(alpha=l2 / EXPOSURE[train].sum(), tol=1e-10)
        rates.fit(X[train], COUNTS[train] / EXPOSURE[train], EXPOSURE[train])
        deviances.append(mean_poisson_deviance(COUNTS[test], EXPOSURE[test] * rates.predict(X[test])))
    return np.mean(deviances)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "decision_function", "score"])
@pytest.mark.parametrize("is_routed", [False, True])
def test_every_prediction_needs_the_offset(method, is_routed):
    data = (X, LABELS) if method == "score" else (X,)
    alone = cg.ChanceGLMClassifier().fit(X, LABELS, offset=OFFSET)
    with sklearn.config_context(enable_metadata_routing=is_routed):
        piped = pipeline(cg.ChanceGLMClassifier()).fit(X, LABELS, **{"offset" if is_routed else "glm__offset": OFFSET})
        for model in (alone, piped):
            with pytest.raises(ValueError, match="needs offset="):
                getattr(model, method)(*data)
        if is_routed or method == "predict":
            given = getattr(piped, method)(*data, offset=OFFSET)
            np.testing.assert_allclose(given, getattr(alone, method)(*data, offset=OFFSET), atol=1e-4)


def test_an_offset_of_zero_gives_rates():
    model = cg.ChanceGLMRegressor("poisson").fit(X, COUNTS, offset=OFFSET)
    rates = PoissonRegressor(alpha=0, tol=1e-10).fit(X, COUNTS / EXPOSURE, EXPOSURE).predict(X)
    np.testing.assert_allclose(model.predict(X, offset=0), rates, rtol=1e-4)
    assert model.fit(X, COUNTS).predict(X).mean() == pytest.approx(COUNTS.mean(), rel=1e-5)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(
    ("scoring", "n_jobs"), [(None, 1), (cg.OffsetScorer(DEVIANCE), 1), (cg.OffsetScorer(DEVIANCE), 2)]
)
def test_a_search_picks_the_penalty_of_least_deviance(scoring, n_jobs):
    if scoring is None and not check_scoring(pipeline(cg.ChanceGLMRegressor())).get_metadata_routing().consumes(
        "score", ["offset"]
    ):
        pytest.skip("this scikit-learn routes nothing to a Pipeline's default score")
    model = pipeline(cg.ChanceGLMRegressor("poisson"))
    search = GridSearchCV(model, {"glm__l2": PENALTIES}, cv=FOLDS, scoring=scoring, n_jobs=n_jobs)
    search.fit(X, COUNTS, offset=OFFSET)
    deviances = np.array([held_out_deviance(l2) for l2 in PENALTIES])
    assert search.best_params_ == {"glm__l2": PENALTIES[deviances.argmin()]} == {"glm__l2": 1.0}
    if scoring is not None:
        np.testing.assert_allclose(search.cv_results_["mean_test_score"], -deviances, rtol=1e-3)


@pytest.mark.usefixtures("routing")
def test_scorers_of_classes_take_the_offset_and_their_own_metadata():
    weights, model = 1.0 + np.arange(300) % 3, cg.ChanceGLMClassifier().set_fit_request(sample_weight=False)
    scoring = {
        "loss": cg.OffsetScorer(get_scorer("neg_log_loss").set_score_request(sample_weight=True)),
        "auc": cg.OffsetScorer(get_scorer("roc_auc").set_score_request(sample_weight=False)),
    }
    params = {"offset": OFFSET, "sample_weight": weights}
    found = cross_validate(model, X, LABELS, cv=FOLDS, scoring=scoring, params=params, return_estimator=True)
    fit, (_, test) = found["estimator"][0], next(FOLDS.split(X))
    risks = expit(X[test] @ fit.coef_[0] + fit.intercept_ + OFFSET[test])
    assert found["test_loss"][0] == pytest.approx(-log_loss(LABELS[test], risks, sample_weight=weights[test]))
    assert found["test_auc"][0] == pytest.approx(roc_auc_score(LABELS[test], risks))


@pytest.mark.parametrize(
    ("is_routed", "scoring", "n_jobs"),
    [
        (False, None, 1),
        (False, DEVIANCE, 1),
        (False, DEVIANCE, 2),
        (False, cg.OffsetScorer(DEVIANCE), 1),
        (True, DEVIANCE, 1),
        (True, DEVIANCE, 2),
    ],
)
def test_a_search_that_would_score_without_the_offset_raises(is_routed, scoring, n_jobs):
    glm, options = cg.ChanceGLMRegressor("poisson"), {"cv": FOLDS, "scoring": scoring, "n_jobs": n_jobs}
    for model, prefix in ((glm, ""), (pipeline(glm), "glm__")):
        params = {"offset" if is_routed else f"{prefix}offset": OFFSET}
        with sklearn.config_context(enable_metadata_routing=is_routed):
            with pytest.raises(ValueError, match="would be scored without it"):
                GridSearchCV(model, {f"{prefix}l2": PENALTIES}, refit=False, **options).fit(X, COUNTS, **params)
            with pytest.raises(ValueError, match="would be scored without it"):
                cross_val_score(model, X, COUNTS, params=params, **options)
            with pytest.raises(ValueError, match="needs offset="):
                cross_val_predict(model, X, COUNTS, params=params)


@pytest.mark.filterwarnings("ignore:Scoring failed", "ignore:One or more of the test scores")
def test_a_scorer_of_ones_own_finds_the_offset_or_stops_the_search():
    def looks_it_up(model, rows, y):
        return model.score(rows, y, offset=OFFSET[rows.index])

    search = GridSearchCV(cg.ChanceGLMRegressor("poisson"), {"l2": PENALTIES}, cv=FOLDS, scoring=looks_it_up)
    assert search.fit(pd.DataFrame(X), COUNTS, offset=OFFSET).best_params_ == {"l2": 1.0}
    search.set_params(scoring=lambda model, rows, y: model.score(rows, y))
    with pytest.raises(ValueError, match="every candidate's score is NaN"):
        search.fit(X, COUNTS, offset=OFFSET)
    assert search.set_params(scoring=looks_it_up).fit(pd.DataFrame(X), COUNTS, offset=OFFSET).best_score_ > 0


def test_a_wrapper_may_supply_the_offset_itself():
    class LastColumnIsTheOffset(RegressorMixin, BaseEstimator):
        def fit(self, rows, y):
            self.glm_ = cg.ChanceGLMRegressor("poisson", l2=1.0).fit(rows[:, :-1], y, offset=rows[:, -1])
            return self

        def predict(self, rows):
            return self.glm_.predict(rows[:, :-1], rows[:, -1])

    scores = cross_val_score(LastColumnIsTheOffset(), np.c_[X, OFFSET], COUNTS, cv=FOLDS, scoring=DEVIANCE)
    assert scores.mean() == pytest.approx(-held_out_deviance(1.0), rel=1e-3)


def test_a_formula_model_reads_its_offset_from_the_data(tmp_path):
    data = pd.DataFrame({"x": X[:, 0], "t": EXPOSURE, "y": COUNTS})
    fitted = cg.fit("y ~ x", data, family="poisson", offset="log(t)")
    fitted.save(tmp_path / "model.json")
    for model in (fitted, cg.load_model(tmp_path / "model.json")):
        np.testing.assert_allclose(model.predict(data[["x"]], offset=0) * EXPOSURE, model.predict(data))
        with pytest.raises(ValueError, match="'t'"):
            model.predict(data[["x"]])
        for offset in (None, 1, 2.5, "log(t)", OFFSET):
            with pytest.raises(TypeError, match="offset must be True"):
                model.predict(data, offset=offset)
