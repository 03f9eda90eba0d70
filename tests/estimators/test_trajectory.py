import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, make_classification
from sklearn.svm import SVC

import chanceglm as cg
from tests.data import read_data

rng = np.random.default_rng(0)
CASES = {
    "wide": (rng.normal(size=(14, 18)), np.arange(14) % 2, 1.0),
    "small C": (rng.normal(size=(20, 5)), np.arange(20) % 2, 1e-3),
    "large C, unbalanced": (rng.normal(size=(20, 8)), np.arange(20) % 4 == 0, 50.0),
    "ties": (rng.integers(0, 2, (20, 8)), np.arange(20) % 2, 1.0),
    "constant and repeated columns": (np.c_[np.ones(16), np.tile(rng.normal(size=(16, 2)), 2)], np.arange(16) % 2, 1.0),
    "three classes": (load_iris().data[::4], load_iris().target[::4], 1.0),
}


def svc_loop(X, y, C=1.0):
    rests = ~np.eye(len(y), dtype=bool)
    return np.mean([SVC(kernel="linear", C=C).fit(X[rest], y[rest]).predict(X[~rest]) == y[~rest] for rest in rests])


@pytest.mark.parametrize("case", CASES)
def test_equals_the_svc_loop(case):
    X, y, C = CASES[case]
    order = np.arange(X.shape[1])
    assert cg.loocv_trajectory(X, y, order, C).tolist() == [svc_loop(X[:, : k + 1], y, C) for k in order]


def test_equals_the_svc_loop_on_colon():
    table = read_data("colon.csv")
    X, y = np.log(table.drop(columns="tumor").to_numpy()), table["tumor"].to_numpy()
    order = np.random.default_rng(0).permutation(2000)[:200]
    accuracies = cg.loocv_trajectory(X, y, order)
    for count in (1, 2, 5, 20, 61, 62, 200):
        assert accuracies[count - 1] == svc_loop(X[:, order[:count]], y)


def exact_loop(X, y):
    """The same SVM by Clarabel, for columns on which SVC does not finish."""
    Z, signs = (X - X.mean(axis=0)) / X.std(axis=0), 2.0 * y - 1.0
    w, b, kept = cp.Variable(X.shape[1]), cp.Variable(), cp.Parameter(len(y), nonneg=True)
    hinges = cp.pos(1 - cp.multiply(signs, Z @ w + b))
    problem, right = cp.Problem(cp.Minimize(kept @ hinges + cp.sum_squares(w / X.std(axis=0)) / 2)), []
    for row, rest in enumerate(1.0 - np.eye(len(y))):
        kept.value = rest
        problem.solve("CLARABEL")
        right.append(signs[row] * (Z[row] @ w.value + b.value) > 0)
    return np.mean(right)


@pytest.mark.parametrize("units", [[1e3, 1e3, 1e3], [1e6, 1e6, 1e6], [1.0, 1e-3, 1e7]])
def test_huge_columns_give_the_exact_svm(units):
    X, noise = np.hsplit(np.random.default_rng(1).normal(size=(24, 4)), [3])
    X, y = X * units, X[:, 0] + X[:, 2] + noise[:, 0] > 0
    assert cg.loocv_trajectory(X, y).tolist() == [exact_loop(X[:, :count], y) for count in (1, 2, 3)]


def test_many_support_vectors():
    X, y = make_classification(120, 4, flip_y=0.4, random_state=0)
    assert cg.loocv_trajectory(X, y, [2, 0]).tolist() == [svc_loop(X[:, columns], y) for columns in ([2], [2, 0])]


def test_takes_names_and_text_labels():
    X, y, _ = CASES["wide"]
    named = cg.loocv_trajectory(pd.DataFrame(X).add_prefix("g"), np.array(["no", "yes"])[y], ["g3", "g0"])
    np.testing.assert_array_equal(named, cg.loocv_trajectory(X, y, [3, 0]))


def test_the_only_member_of_a_class_is_missed():
    assert cg.loocv_trajectory([[0.0], [0.1], [0.2], [9.0]], [0, 0, 0, 1], [0]).tolist() == [0.75]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": [0, 4]}, r"order\[1\]"),
        ({"order": ["a"]}, r"order\[0\]"),
        ({"C": 0}, "C must"),
        ({"y": [1, 1, 1, 1]}, "one class"),
        ({"X": np.diag([1, 1, np.nan, 1])}, "X .*row 2, column 2"),
        ({"X": np.zeros((5002, 1)), "y": np.arange(5002) % 2}, "at most 5000"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        cg.loocv_trajectory(**{"X": np.eye(4), "y": [0, 1, 0, 1], "order": [0]} | options)
