import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import chanceglm as cg

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(40, 60))).add_prefix("g")
y = np.where(X["g7"] - X["g20"] > 0, "ill", "well")


@pytest.fixture(scope="module")
def selector():
    return cg.CrossEntropySelector(cv=3).fit(X, y)


def test_finds_the_informative_features(selector):
    assert {"g7", "g20"} <= set(selector.get_feature_names_out()) and selector.support_.sum() <= 8
    assert selector.accuracy_ > 0.75 and selector.selection_frequency_[[7, 20]].tolist() == [1.0, 1.0]


def test_keeps_each_round(selector):
    rounds = selector.rounds_
    assert rounds["features"].tolist() == [60, *rounds["selected"].iloc[:-1]]
    assert rounds.loc[selector.best_round_, "selected"] == selector.transform(X).shape[1]
    assert selector.selection_biased_accuracy_ == rounds["accuracy_with_selected"].max()
    for table, trajectory in zip(selector.tables_, selector.trajectories_, strict=True):
        assert table["coefficient"].abs().is_monotonic_decreasing
        expected = cg.loocv_trajectory((X - X.mean()) / X.std(ddof=0), y, table["feature"])
        assert table["accuracy"].tolist() == trajectory.tolist() == expected.tolist()


def test_the_estimate_is_that_of_an_outer_cross_validation():
    folds, noisy = KFold(4), np.roll(y, 1)
    pipeline = make_pipeline(cg.CrossEntropySelector(backend="native", cv=None), StandardScaler(), SVC(kernel="linear"))
    nested = cg.CrossEntropySelector(backend="native", cv=folds).fit(X, noisy)
    np.testing.assert_allclose(nested.fold_accuracies_, cross_val_score(pipeline, X, noisy, cv=folds))


def test_random_labels_score_at_chance():
    fits = [
        cg.CrossEntropySelector(backend="native", max_features=20).fit(noise, np.arange(30) % 2)
        for noise in np.random.default_rng(1).normal(size=(5, 30, 300))
    ]
    assert np.mean([fit.selection_biased_accuracy_ for fit in fits]) > 0.95
    assert abs(np.mean([fit.accuracy_ for fit in fits]) - 0.5) < 0.125  # three standard errors


def test_units_backend_and_processes_change_nothing(selector):
    other = cg.CrossEntropySelector(backend="native", cv=3, n_jobs=2).fit(X * np.logspace(-4, 4, 60) + 100, y)
    np.testing.assert_array_equal(other.support_, selector.support_)
    assert other.accuracy_ == selector.accuracy_


def test_several_classes():
    classes = np.argmax(X[["g1", "g2", "g3"]], axis=1)
    fit = cg.CrossEntropySelector(backend="native", cv=None, lam_ratio=0.3).fit(X.iloc[:, :12], classes)
    assert set(fit.tables_[0]["feature"].head(3)) == {"g1", "g2", "g3"} and np.isnan(fit.accuracy_)


@pytest.mark.filterwarnings("ignore")
def test_is_a_scikit_learn_estimator():
    results = check_estimator(cg.CrossEntropySelector(backend="native", cv=2, max_rounds=1, max_features=2))
    assert "failed" not in {result["status"] for result in results}


@pytest.mark.parametrize("bad", [{"lam": 0}, {"lam_ratio": 2}, {"C": -1}, {"max_rounds": 0}, {"max_features": 0.5}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must"):
        cg.CrossEntropySelector(**bad).fit(X, y)


def test_plots(selector):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    from chanceglm.plots import plot_convergence, plot_trajectory

    left, right = pyplot.subplots(1, 2)[1]
    assert plot_trajectory(selector.trajectories_[0], ax=left) is left
    assert left.lines[1].get_xdata() == selector.rounds_.loc[1, "selected"]
    result = cg.cross_entropy(lambda x: 1 + x @ x, [3.0], 1.0, seed=0, maxiter=5)
    plot_convergence(result, optimum=1.0, ax=right)
    np.testing.assert_array_equal(right.lines[0].get_ydata(), result.history["fun"] - 1)
    pyplot.close("all")
