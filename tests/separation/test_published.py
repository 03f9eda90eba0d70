"""Verdicts, rows and signs on data with published answers."""

import formulaic
import numpy as np
import pytest

import chanceglm as cg
from tests.data import read_data

SIGNS = {"finite": "0", "+inf": "+", "-inf": "-", "either": "?", "aliased": "a"}


def signs(result):
    return "".join(SIGNS[fate] for fate in result.coefficients)


def infinite(result):
    return {name: fate for name, fate in result.coefficients.items() if fate != "finite"}


@pytest.mark.parametrize(
    ("name", "target", "kind", "rows", "fates"),
    [
        ("endometrial", "HG", "quasi-complete", 13, "0+00"),
        ("silvapulle1981", "y", "quasi-complete", 33, "-+"),
        ("sex2", "case", "quasi-complete", 7, "000000+"),
        ("toy_separation/schwendinger", "y", "complete", 6, "-?+"),
        ("toy_separation/ucla_complete", "Y", "complete", 8, "-+?"),
        ("toy_separation/ucla_quasi", "Y", "quasi-complete", 7, "-+0"),
        ("toy_separation/agresti_complete", "y", "complete", 8, "-+"),
        ("toy_separation/agresti_quasi", "y", "quasi-complete", 8, "-+"),
    ],
)
def test_binary(name, target, kind, rows, fates):
    X = read_data(f"{name}.csv")
    y = X.pop(target)
    result = cg.detect_separation(X, y)
    assert (result.kind, result.separated_rows.sum(), signs(result)) == (kind, rows, fates)
    assert list(result.coefficients.index) == ["Intercept", *X.columns]
    margins = (2 * y - 1) * (result.direction.iloc[0] + X @ result.direction.iloc[1:])
    assert (margins[result.separated_rows] > 1e-3).all()
    assert np.allclose(margins[~result.separated_rows], 0, atol=1e-10)


def test_quadratic():
    data = read_data("toy_separation/geyer_quadratic.csv")
    result = cg.detect_separation(np.column_stack([data.x, data.x**2]), data.y)
    assert (result.kind, signs(result)) == ("complete", "-+-")


def test_breast_cancer_is_separated_only_with_all_its_columns():
    X = read_data("wdbc.csv")
    y = X.pop("malignant")
    assert cg.detect_separation(X, y).kind == "complete"
    assert cg.detect_separation(X.iloc[:, :10], y).kind == "overlap"


def test_lizards_as_grouped_counts():
    data = read_data("lizards.csv")
    result = cg.detect_separation(data[["height", "diameter", "light", "time"]], data[["grahami", "opalinus"]])
    assert (result.kind, signs(result), result.direction) == ("overlap", "000000", None)


def test_endometrial_limiting_fit():
    X = read_data("endometrial.csv")
    fit = cg.detect_separation(X.drop(columns="HG"), X.HG).limiting_fit
    np.testing.assert_allclose(fit, [4.3045178, np.inf, -0.0421834, -2.9026056], atol=1e-7)


def with_levels(data, **levels):
    return data.assign(**{c: data[c].astype("category").cat.reorder_categories(order) for c, order in levels.items()})


@pytest.fixture
def alligators():
    return with_levels(read_data("alligators.csv"), size=[">2.3", "<=2.3"])


def test_alligators_overlap(alligators):
    data = alligators
    result = cg.detect_separation(data[["size", "lake"]], data.foodchoice, weights=data.freq, reference="Fish")
    assert (result.kind, signs(result)) == ("overlap", "0" * 20)
    np.testing.assert_allclose(result.limiting_fit["Reptile"], [-3.31, -0.35, 1.24, 2.46, 2.94], atol=0.006)


def test_alligators_with_a_third_of_the_counts(alligators):
    data, weights = alligators, (alligators.freq / 3).round()
    result = cg.detect_separation(data[["size", "lake"]], data.foodchoice, weights=weights, reference="Fish")
    assert infinite(result) == {
        ("Reptile", "Intercept"): "-inf",
        ("Reptile", "lake[Hancock]"): "+inf",
        ("Reptile", "lake[Oklawaha]"): "+inf",
        ("Reptile", "lake[Trafford]"): "+inf",
        ("Bird", "lake[Oklawaha]"): "-inf",
    }
    assert not result.separated_rows[weights == 0].any()


def test_hepatitis():
    data = with_levels(read_data("hepatitis.csv"), time=["pre", "post"])
    y = np.where(data.HCV == 1, "HCV", np.where(data.nonABC == 1, "nonABC", "none"))
    X = formulaic.model_matrix("group * time", data)
    result = cg.detect_separation(X, y, weights=data.counts, reference="none", fit_intercept=False)
    assert infinite(result) == {
        ("HCV", "group[T.withhold]"): "-inf",
        ("HCV", "group[T.withhold]:time[T.post]"): "+inf",
    }


def test_iris():
    X = read_data("iris.csv")
    y = X.pop("species")
    result = cg.detect_separation(X, y)
    assert result.kind == "quasi-complete"
    assert result.clusters == [["setosa"], ["versicolor", "virginica"]]
    assert list(result.pairs.kind) == ["complete", "complete", "overlap"]
    assert (result.ruled_out.sum(axis=1) == np.where(y == "setosa", 2, 1)).all()
    for (r, t), pair in result.pairs.iterrows():
        d = pair.u.iloc[0] + X @ pair.u.iloc[1:]
        assert d[y == r].min() > -1e-9 and d[y == t].max() < 1e-9
        assert pytest.approx(d[y == r].sum() - d[y == t].sum()) == pair.S
        assert (pair.S >= 1) == (pair.kind != "overlap")


def test_oils():
    X = read_data("oils.csv")
    result = cg.detect_separation(X.drop(columns="class"), X["class"])
    assert result.kind == "complete"
    assert list(result.pairs.kind) == ["complete"] * 21


def test_three_way_contingency_table():
    data = read_data("toy_separation/geyer_catrec.csv")
    X = formulaic.model_matrix("(v1 + v2 + v3 + v4 + v5 + v6 + v7)**3", data)
    result = cg.detect_separation(X, data.y, family="poisson", fit_intercept=False)
    published = [1, 9, 20, 28, 33, 41, 52, 60, 65, 73, 84, 92, 97, 105, 116, 124]
    assert list(np.flatnonzero(result.separated_rows) + 1) == published


@pytest.mark.parametrize("number", range(1, 15))
def test_poisson_with_fixed_effects(number):
    data = read_data(f"poisson_separation/{number:02}.csv")
    X = data.drop(columns=["y", "separated"])
    X = X.astype({column: "category" for column in X if column.startswith("id")})
    result = cg.detect_separation(X, data.y, family="poisson")
    np.testing.assert_array_equal(result.separated_rows, data.separated == 1)
