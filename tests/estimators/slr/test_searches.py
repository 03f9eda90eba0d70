import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import chanceglm as cg
from chanceglm import StochasticLogisticRegression as SLR
from tests.data import read_data


def rows_of(name):
    table = read_data(f"{name}.csv")
    return table.iloc[:, :-1], table.iloc[:, -1]


@pytest.mark.parametrize(
    ("name", "grouping", "count"),
    [
        ("heart_failure", "quantile", 12),
        ("heart_failure", "kmeans", 15),
        ("heart_failure", "adaptive", 25),
        ("rice", "kmeans", 5),
        ("rice", "quantile", 3),
        ("rice", "quantile", 30),
        ("wdbc", "quantile", 13),
    ],
)
def test_the_path_is_no_worse_than_annealing(name, grouping, count):
    X, y = rows_of(name)
    path = SLR(count, grouping=grouping).fit(X, y)
    annealed = SLR(count, grouping=grouping, search="annealing", n_steps=150).fit(X, y)
    assert log_loss(y, path.predict_proba(X)) <= log_loss(y, annealed.predict_proba(X)) + 1e-8
    assert len(path.history_) < len(annealed.history_) / 2


def test_each_band_of_a_search_is_the_optimum_of_its_own_problem():
    X, y = rows_of("rice")
    model = SLR(12, search="annealing", n_steps=12).fit(X, y)
    assert model.history_["train_loss"].nunique() > 3
    for k, step in model.history_.iterrows():
        alone = SLR(12, alpha=step["alpha"], beta=step["beta"], backend="scs").fit(X, y)
        assert step["train_loss"] == pytest.approx(alone.train_loss_, abs=1e-5)
        assert step["ratio"] == pytest.approx(step["alpha"] / norm.ppf((1 + step["beta"]) / 2))
        logits = X @ model.coef_path_[k] + model.intercept_path_[k]
        assert np.mean(np.logaddexp(0, logits) - (y == "Osmancik") * logits) == pytest.approx(step["train_loss"])


def test_every_number_of_groups_is_tried_and_the_least_loss_kept():
    X, y = rows_of("heart_failure")
    model = SLR().fit(X, y)
    history = model.history_
    assert history.query("stage == 'screen'")["n_groups"].tolist() == list(range(1, 31))
    assert model.train_loss_ == pytest.approx(history["train_loss"].min(), abs=1e-8)
    assert model.coef_ == pytest.approx(SLR(model.n_groups_).fit(X, y).coef_, rel=1e-5)
    full = SLR([2, 7, 15], n_finalists=None).fit(X, y)
    assert full.train_loss_ == pytest.approx(min(SLR(count).fit(X, y).train_loss_ for count in (2, 7, 15)))


def test_progress_shows_only_when_wanted(capsys):
    SLR([2, 3]).fit(*rows_of("heart_failure"))
    assert capsys.readouterr() == ("", "")
    SLR([2, 3], progress=True).fit(*rows_of("heart_failure"))
    assert "Numbers of groups" in capsys.readouterr().err


def test_choosing_on_the_scored_rows_takes_the_best_of_separate_fits():
    X, X_test, y, y_test = train_test_split(*rows_of("heart_failure"), test_size=0.3, random_state=1)
    counts = [2, 9, 14, 25]
    choice = cg.choose_on_scored_rows(SLR(counts, alpha=4.5), X, y, X_test, y_test)
    accuracies = [SLR(count, alpha=4.5).fit(X, y).score(X_test, y_test) for count in counts]
    assert choice.table["biased_accuracy"].tolist() == pytest.approx(accuracies)
    assert choice.model.score(X_test, y_test) == max(accuracies) > min(accuracies)
