import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import chanceglm as cg
from chanceglm import StochasticLogisticRegression as SLR
from tests.data import read_data


def sample(rows=240, columns=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + rng.standard_normal((rows, 1))
    return X, (rng.logistic(size=rows) < X @ rng.standard_normal(columns) - 0.5).astype(int)


def first_fit(X, y):
    return LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(scale(X), y)


def by_hand(X, y, groups, alpha, beta, by_size=False):
    """Algorithm 3 in pandas and cvxpy: the logits of the rows, and the optimum."""
    Z = pd.DataFrame(scale(X))
    labels = pd.Series(first_fit(X, y).predict_proba(scale(X))[:, 1]).groupby(groups).mean().to_numpy()
    sizes = Z.groupby(groups).size().to_numpy()
    w, b = cp.Variable(Z.shape[1]), cp.Variable()
    eta = Z.groupby(groups).mean().to_numpy() @ w + b
    deviations = [(part - part.mean()).to_numpy() / np.sqrt(len(part) - 1) for _, part in Z.groupby(groups)]
    weights = sizes / sizes.mean() if by_size else np.ones(len(sizes))
    problem = cp.Problem(
        cp.Minimize(weights @ (cp.logistic(eta) - cp.multiply(labels, eta))),
        [norm.ppf((1 + beta) / 2) * cp.norm(rows @ w) <= alpha for rows in deviations],
    )
    problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    return Z.to_numpy() @ w.value + b.value, problem.value


def quantile_groups(X, y, count):
    return first_fit(X, y).decision_function(scale(X)).argsort().argsort() * count // len(y)


@parametrize_with_checks([SLR([1, 3, 8]), SLR(3, grouping="kmeans", search="annealing", n_steps=3)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("backend", ["auto", "clarabel", "scs"])
@pytest.mark.parametrize("alpha", [0.4, 4.5])
def test_quantile_groups_match_a_fit_by_hand(backend, alpha):
    X, y = sample(247)
    model = SLR(12, alpha=alpha, beta=0.9, backend=backend).fit(X, y)
    logits, optimum = by_hand(X, y, quantile_groups(X, y, 12), alpha, 0.9)
    assert model.solution_.objective == pytest.approx(optimum, rel=1e-6)
    assert model.decision_function(X) == pytest.approx(logits, abs=5e-3)
    assert model.train_loss_ == pytest.approx(log_loss(y, model.predict_proba(X)))


@pytest.mark.parametrize("weights", ["equal", "size"])
def test_clusters_match_a_fit_by_hand(weights):
    X, y = sample()
    model = SLR(9, grouping="kmeans", alpha=1.0, group_weights=weights, random_state=3).fit(X, y)
    groups = KMeans(9, n_init=1, random_state=np.random.RandomState(3).randint(2**31 - 1)).fit_predict(scale(X))
    assert model.decision_function(X) == pytest.approx(
        by_hand(X, y, groups, 1.0, 0.855, weights == "size")[0], abs=1e-3
    )


@pytest.mark.parametrize("alpha", [0.3, 1.0, 1.5, 20.0])
def test_with_few_groups_the_answer_is_still_an_optimum(alpha):
    X, y = sample(columns=8)
    groups = quantile_groups(X, y, 4)
    model = SLR(4, alpha=alpha).fit(X, y)
    logits = pd.Series(model.decision_function(X)).groupby(groups)
    eta, labels = logits.mean().to_numpy(), model.groups_["label"].to_numpy()
    assert np.logaddexp(0, eta).sum() - labels @ eta == pytest.approx(by_hand(X, y, groups, alpha, 0.855)[1], rel=1e-6)
    assert logits.std().to_numpy() == pytest.approx(model.groups_["spread"].to_numpy())
    assert logits.std().max() * norm.ppf(0.9275) <= alpha * (1 + 1e-7)


def test_what_the_groups_leave_open_comes_from_the_first_fit():
    X, y = sample(columns=8)
    logits = SLR(1, alpha=50.0).fit(X, y).decision_function(X)
    scores = first_fit(X, y).decision_function(scale(X))
    assert np.corrcoef(logits, scores)[0, 1] > 0.9999
    assert expit(logits.mean()) == pytest.approx(expit(scores).mean())


def test_the_stated_probability_is_met():
    model = SLR(8, alpha=0.5, beta=0.9).fit(*sample())
    x, w = model.problem_.x, model.solution_[model.problem_.w]
    rng = np.random.default_rng(0)
    noise = [rng.multivariate_normal(np.zeros(len(w)), cov, 100_000) @ w for cov in x.cov]
    assert np.mean(np.abs(noise) <= 0.5, axis=1).min() == pytest.approx(0.9, abs=0.004)


@pytest.mark.parametrize("grouping", ["quantile", "adaptive", "kmeans"])
def test_units_change_nothing(grouping):
    X, y = sample()
    moved = np.column_stack([X * [1e-6, 1e6, -1, 3] + [0, 0, 1e5, -7], np.full(len(X), 0.1)])
    model, other = (SLR([3, 10], grouping=grouping).fit(rows, y) for rows in (X, moved))
    assert other.decision_function(moved) == pytest.approx(model.decision_function(X), abs=1e-4)
    assert other.coef_[0] * [1e-6, 1e6, -1, 3, 1] == pytest.approx([*model.coef_[0], 0], abs=1e-4)


def test_a_cluster_of_one_is_merged_and_counted():
    X, y = sample()
    X[0] = 60
    model = SLR(4, grouping="kmeans").fit(X, y)
    assert (model.n_groups_, model.n_merged_, model.groups_["size"].sum()) == (3, 1, len(X))
    assert set(model.history_["merged"]) == {1}


@pytest.mark.parametrize("grouping", ["quantile", "adaptive", "kmeans"])
def test_as_many_groups_as_rows_lose_no_row(grouping):
    model = SLR(21, grouping=grouping).fit(*sample(21))
    assert model.groups_["size"].min() >= 2 and model.groups_["size"].sum() == 21
    assert model.n_groups_ + model.n_merged_ == 21


@pytest.mark.parametrize("grouping", ["quantile", "adaptive", "kmeans"])
def test_equal_rows_stay_together(grouping):
    X = np.repeat([[0.0], [1.0]], [30, 70], axis=0)
    y = np.r_[np.arange(30) < 6, np.arange(70) < 49]
    model = SLR(grouping=grouping).fit(X, y)
    assert model.predict_proba([[0.0], [1.0]])[:, 1] == pytest.approx([0.2, 0.7], abs=0.03)
    assert sorted(SLR(10, grouping=grouping).fit(X, y).groups_["size"]) == [30, 70]


def test_adaptive_levels_follow_the_gaps_in_the_scores():
    rng = np.random.default_rng(0)
    X = (np.repeat([-3.0, 0.0, 3.0], [20, 130, 50]) + 0.1 * rng.standard_normal(200))[:, None]
    y = rng.logistic(size=200) < X[:, 0]
    assert SLR(3, grouping="adaptive").fit(X, y).groups_["size"].tolist() == [20, 130, 50]


@pytest.mark.parametrize("shape", [(200, 1), (5000, 3), (30, 400)])
def test_separated_and_wide_data_give_finite_coefficients(shape):
    X = np.random.default_rng(0).standard_normal(shape)
    X[:, 0] += np.sign(X[:, 0])
    X[0, 0] *= 30
    model = SLR().fit(X, X[:, 0] > 0)
    assert np.isfinite(model.coef_).all() and model.score(X, X[:, 0] > 0) == 1
    assert model.train_loss_ <= 1.5 * log_loss(X[:, 0] > 0, first_fit(X, X[:, 0] > 0).predict_proba(scale(X)))


def test_constant_columns_alone_give_the_share_of_each_class():
    model = SLR().fit(np.ones((20, 2)), np.arange(20) < 5)
    assert model.predict_proba(np.ones((1, 2)))[0] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("name", ["heart_failure", "rice", "cancer", "made"])
def test_default_accuracy_is_that_of_logistic_regression(name):
    if name in ("cancer", "made"):
        X, y = load_breast_cancer(return_X_y=True) if name == "cancer" else make_classification(2000, random_state=7)
    else:
        table = read_data(f"{name}.csv")
        X, y = table.iloc[:, :-1], table.iloc[:, -1]
    splits = ShuffleSplit(20 if name == "heart_failure" else 3, test_size=0.3, random_state=0)
    plain = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), X, y, cv=splits)
    assert cross_val_score(SLR(), X, y, cv=splits).mean() >= plain.mean() - 0.005


def test_results_repeat_and_survive_pickling():
    X, y = sample()
    model = SLR([4, 9], grouping="kmeans", search="annealing", n_steps=10, n_finalists=None, random_state=5).fit(X, y)
    pd.testing.assert_frame_equal(clone(model).fit(X, y).history_, model.history_, check_exact=True)
    assert not clone(model).set_params(random_state=6).fit(X, y).history_.equals(model.history_)
    twin = pickle.loads(pickle.dumps(model))
    assert (twin.predict_proba(X) == model.predict_proba(X)).all()
    assert (twin.solution_[twin.problem_.w] == model.solution_[model.problem_.w]).all()


@pytest.mark.parametrize(
    "setting",
    [
        {"n_groups": 0},
        {"n_groups": "many"},
        {"n_groups": 2.5},
        {"n_groups": []},
        {"n_groups": 1000},
        {"grouping": "random"},
        {"search": "grid"},
        {"group_weights": None},
        {"alpha": -1},
        {"alpha": np.nan},
        {"beta": 1},
        {"C": np.inf},
        {"n_finalists": 0},
        {"n_steps": None},
        {"backend": "unheard"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        SLR(**setting).fit(*sample())


def test_bad_data_are_named():
    X, y = sample()
    table = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(ValueError, match=r"X must be finite, but is NaN at row 7, column 2 \('c'\)"):
        SLR().fit(table.assign(c=table["c"].mask(table.index == 7)), y)
    with pytest.raises(ValueError, match="one class"):
        SLR().fit(X, 0 * y)
    with pytest.raises(ValueError, match="OneVsRestClassifier"):
        SLR().fit(X, np.arange(len(X)) % 3)
    with pytest.raises(cg.UnsupportedError, match="linprog"):
        SLR(backend="linprog").fit(X, y)


def test_new_classes_never_meet_old_coefficients():
    X, y = sample()
    model = SLR(3).fit(X, y)
    with pytest.raises(ValueError, match="n_groups"):
        model.set_params(n_groups=500).fit(X, np.array(["z", "a"])[y])
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(X)
