"""Forms of input, awkward designs and the report."""

import json
import pickle
from decimal import Decimal

import formulaic
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm

import chanceglm as cg

X6 = np.arange(1.0, 7.0)
SPLIT, MIXED = [0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize("scale", [1e-200, 1e-10, 1e5, 1e200])
def test_units(scale):
    assert cg.detect_separation(X6 * scale, MIXED).kind == "overlap"
    assert list(cg.detect_separation(X6 * scale, SPLIT).coefficients) == ["-inf", "+inf"]


def test_thin_margins_and_outliers():
    assert cg.detect_separation([0, 1, 1 + 1e-9, 2], [0, 0, 1, 1]).kind == "complete"
    assert cg.detect_separation([0, 1, 1 + 1e-9, 2], [0, 1, 0, 1]).kind == "overlap"
    assert cg.detect_separation([*X6, 1e15], [*MIXED, 1]).kind == "overlap"
    assert cg.detect_separation([*X6, 1e15], [*SPLIT, 1]).kind == "complete"


def test_one_row_among_many_decides():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 20))
    eta = X @ rng.normal(size=20)
    assert cg.detect_separation(X, eta > 0).kind == "complete"
    assert cg.detect_separation(X, (eta > 0) & (eta != np.sort(eta)[12_000])).kind == "overlap"
    y, lonely = rng.random(20_000) < 0.5, np.arange(20_000) == 12_345
    result = cg.detect_separation(np.column_stack([X, lonely]), y)
    np.testing.assert_array_equal(result.separated_rows, lonely)
    assert result.diverging == ("x20",)


def test_many_rows_on_the_separating_hyperplane():
    rng = np.random.default_rng(1)
    X = rng.integers(-2, 3, size=(20_000, 20))
    eta = X @ rng.integers(-2, 3, size=20)
    result = cg.detect_separation(X * 0.1 + 1000, np.where(eta == 0, rng.random(20_000) < 0.5, eta > 0))
    np.testing.assert_array_equal(result.separated_rows, eta != 0)


def test_a_separated_pair_with_a_finite_estimate():
    x, y = np.array([1.0, 2, 3, 6, 7, 8, 0, 4, 9]), np.repeat(["a", "b", "c"], 3)
    result = cg.detect_separation(x, y)
    assert (result.kind, result.pairs.kind["a", "b"], result.clusters) == ("overlap", "complete", [["a", "b", "c"]])
    reference = sm.MNLogit(np.repeat([0, 1, 2], 3), sm.add_constant(x)).fit(disp=False)
    np.testing.assert_allclose(result.limiting_fit, reference.params.T.ravel(), atol=1e-6)
    assert "Class c overlaps every other" in " ".join(repr(result).split())


def test_limiting_fit_within_a_cluster():
    x, y = np.array([-9.0, -8, 1, 2, 4, 3, 5, 6]), np.repeat(["a", "b", "c"], [2, 3, 3])
    fit = cg.detect_separation(x, y, reference="b").limiting_fit
    reference = sm.Logit(y[2:] == "c", sm.add_constant(x[2:])).fit(disp=False)
    np.testing.assert_allclose(fit["c"], reference.params, atol=1e-6)
    assert fit["a", "x0"] == -np.inf


def test_poisson():
    saturated = cg.detect_separation(np.eye(4)[:, 1:], [3, 1, 4, 1], family="poisson")
    assert (saturated.kind, len(saturated.pairs), saturated.clusters) == ("overlap", 0, [])
    result = cg.detect_separation(np.eye(4)[:, 1:], [3, 0, 6, 3], family="poisson")
    np.testing.assert_allclose(result.limiting_fit, [np.log(3), -np.inf, np.log(2), 0], atol=1e-7)
    assert cg.detect_separation(X6, np.zeros(6), family="poisson").kind == "complete"


def test_weights_duplicates_and_grouped_counts():
    result = cg.detect_separation([*X6, 6], [*SPLIT, 0], weights=[1, 2, 1, 1e-12, 1, 1, 0])
    assert (result.kind, result.separated_rows.tolist()) == ("complete", [True] * 6 + [False])
    assert cg.detect_separation([*X6, 6], [*SPLIT, 0], weights=[1] * 6 + [1e-12]).kind == "overlap"
    counts = np.array([[0, 4], [2, 1], [3, 0], [0, 0]])
    for result in (cg.detect_separation([1, 2, 3, 4], counts), cg.detect_separation([1, 2, 3], [0, 2 / 3, 1])):
        assert (result.kind, np.flatnonzero(result.separated_rows).tolist()) == ("quasi-complete", [0, 2])
        assert result.ruled_out.to_numpy()[:3].tolist() == [[False, True], [False, False], [True, False]]


def test_labels_and_reference():
    for y in (["no"] * 3 + ["yes"] * 3, [-1] * 3 + [1] * 3, np.array(SPLIT, dtype=bool), pd.DataFrame({"y": SPLIT})):
        assert list(cg.detect_separation(X6, y).coefficients) == ["-inf", "+inf"]
    assert list(cg.detect_separation(X6, SPLIT, reference=1).coefficients) == ["+inf", "-inf"]
    assert cg.detect_separation(X6, np.ones(6)).kind == "complete"
    assert cg.detect_separation(X6, SPLIT, fit_intercept=False).kind == "overlap"


def test_aliased_columns_and_more_columns_than_rows():
    result = cg.detect_separation(np.column_stack([X6, np.full(6, 0.3), 2 * X6 + 1, np.zeros(6)]), MIXED)
    assert list(result.coefficients) == ["finite", "finite", "aliased", "aliased", "aliased"]
    X = np.random.default_rng(0).normal(size=(6, 40))
    result = cg.detect_separation(X, MIXED)
    assert result.kind == "complete" and (result.coefficients == "aliased").sum() == 35
    assert ((result.direction.iloc[0] + X @ result.direction.iloc[1:] > 0) == MIXED).all()
    X[1] = X[0]
    assert cg.detect_separation(X, MIXED).separated_rows.tolist() == [False] * 2 + [True] * 4


@pytest.mark.parametrize("firms", [150, 1200])
def test_many_fixed_effects(firms):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"firm": rng.integers(firms, size=6 * firms).astype(str), "x": rng.normal(size=6 * firms)})
    y = pd.Series(rng.poisson(0.4, 6 * firms))
    expected = y.groupby(frame.firm).transform("max") == 0
    for X in (frame, formulaic.model_matrix("0 + firm + x", frame, output="sparse")):
        np.testing.assert_array_equal(cg.detect_separation(X, y, family="poisson").separated_rows, expected)


def test_the_result_does_not_follow_later_changes_to_the_data():
    X, y = X6[:, None].copy(), np.array(SPLIT, dtype=float)
    result = cg.detect_separation(X, y)
    X *= -1
    y[:] = MIXED
    assert list(pickle.loads(pickle.dumps(result)).coefficients) == ["-inf", "+inf"]


def test_report():
    frame = pd.DataFrame({"<b>": list("aabbcc"), "dose": X6 % 2 * 0}, index=[f"<p{k}>" for k in range(6)])
    result = cg.detect_separation(frame, [0, 1, 0, 1, 1, 1])
    text, html = repr(result), result._repr_html_()
    assert "Separated rows: <p4>, <p5>." in text and "Going to +inf: <b>[c]." in text and "at 0: dose." in text
    assert "&lt;b&gt;[c]" in html and "<b>" not in html and "<p4>" not in html
    stored = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (stored["separated_rows"], stored["coefficients"]["<b>[c]"]) == ([4, 5], "+inf")


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (pd.DataFrame({"age": [1, np.nan]}), [0, 1], {}, "X must be finite.*row 1.*'age'"),
        (pd.DataFrame({"sex": ["f", None]}), [0, 1], {}, "missing value at row 1, column 'sex'"),
        (pd.DataFrame({"day": pd.to_datetime(["2020", "2021"])}), [0, 1], {}, "column 'day'"),
        (sp.csr_array([[1.0], [np.inf]]), [0, 1], {}, "X must be finite.*row 1"),
        (np.zeros((0, 2)), [], {}, "a row with positive weight"),
        (X6, [0, 1], {}, "y must have one entry per row"),
        (X6, [0, 1, np.nan, 0, 1, 0], {}, "y must be finite.*row 2"),
        (X6, ["a", "b", None, "a", "b", "a"], {}, "y has a missing label at row 2"),
        (X6, X6 + 0.5, {}, "y must be a class label.*row 0"),
        (X6, X6, {"family": "binomial"}, "two classes"),
        (X6, X6 - 2, {"family": "poisson"}, "non-negative.*row 0"),
        (X6, SPLIT, {"family": "gamma"}, "family must be one of"),
        (X6, SPLIT, {"weights": X6 - 2}, "weights must be non-negative.*row 0"),
        (X6, SPLIT, {"reference": "c"}, "reference must be one of"),
        (X6, SPLIT, {"backend": "ce"}, "backend 'ce'"),
        (pd.DataFrame({"id": np.arange(20_000).astype(str)}), np.arange(20_000) % 2, {}, "too large.*identifiers"),
        (np.arange(20_000.0), np.arange(20_000), {}, "20000 classes"),
    ],
)
def test_bad_input(X, y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cg.detect_separation(X, y, **options)


def test_decimals_are_numbers_unless_declared_as_categories():
    frame = pd.DataFrame({"dose": [Decimal(k) / 10 for k in range(5)] + [1]})
    assert cg.detect_separation(frame, MIXED).kind == "overlap" and frame["dose"].dtype == object
    assert cg.detect_separation(frame.astype("category"), MIXED).kind == "complete"
    assert cg.detect_separation(X6, frame["dose"]).kind == "overlap"  # proportions, not six classes
    with pytest.raises(ValueError, match=r"row 5, column 0 \('dose'\)"):
        cg.detect_separation(frame.shift(-1), MIXED)
