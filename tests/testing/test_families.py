import numpy as np
import pytest

import chanceglm as cg


class NaiveLogistic(cg.Family):
    """Written as a user would: it overflows beyond eta = 709."""

    def value(self, y, eta):
        return np.log(1 + np.exp(eta)) - y * eta


class SmoothNaiveLogistic(NaiveLogistic):
    def derivatives(self, y, eta):
        mean = np.exp(eta) / (1 + np.exp(eta))
        return mean - y, mean * (1 - mean)


class Squares(cg.Family):
    def value(self, y, eta):
        return (y - eta) ** 2


@pytest.mark.parametrize("family", [NaiveLogistic(), SmoothNaiveLogistic()])
def test_recession_is_found_without_being_declared(family):
    assert family.recession(np.array([0, 1, 0.5, 1e-6, 1])).tolist() == [-1, 1, 0, 0, 1]


def test_a_distant_minimiser_or_a_bounded_domain_is_no_recession():
    assert not Squares().recession(np.array([1e12, -1e15, 0])).any()
    bounded = NaiveLogistic()
    bounded.domain = (-5.0, np.inf)
    assert bounded.recession(np.array([0.0, 1.0])).tolist() == [0, 1]


def scribble(self, y, eta):
    eta -= y
    return eta**2


@pytest.mark.parametrize(
    ("base", "part", "complaint"),
    [
        (cg.Poisson, {"derivatives": lambda _, y, eta: (y - np.exp(eta), np.exp(eta))}, "the first disagrees"),
        (cg.Poisson, {"derivatives": lambda _, y, eta: (np.exp(eta) - y, 1.001 * np.exp(eta))}, "the second disagrees"),
        (cg.Gaussian, {"derivatives": lambda _, y, eta: (eta - y, 1.0)}, r"second .* shape \(\)"),
        (Squares, {"value": lambda _, y, eta: np.log1p((y - eta) ** 2)}, "not convex"),
        (Squares, {"value": lambda _, y, eta: np.sum(eta**2)}, "one loss per row"),
        (Squares, {"value": lambda _, y, eta: -np.log(eta)}, "set `domain`"),
        (Squares, {"value": scribble}, "writes to its arguments"),
        (Squares, {"quadratic": True}, "quadratic is set"),
        (cg.Poisson, {"recession": lambda _, y: 0 * y}, "recession disagrees.*y = 0.0"),
        (cg.Hinge, {"pieces": lambda _, y: [(1 - 2 * y, 1 + 0 * y)]}, "pieces"),
        (cg.Gaussian, {"cvxpy_form": lambda _, cp, y, eta: cp.square(y - eta)}, "cvxpy_form is not each row"),
        (cg.Gaussian, {"cvxpy_form": lambda _, cp, y, eta: -cp.square(y - eta)}, "cvxpy's rules"),
        (cg.Poisson, {"predictor": lambda _, mean: mean}, "not the inverse"),
        (cg.Quantile, {"band": (1.0, 2.0)}, "band"),
        (cg.Poisson, {"start": lambda _, y: np.log(y)}, "start is not finite"),
        (cg.Gaussian, {"cdf": lambda _, value, eta, dispersion: value - eta}, "no distribution function"),
    ],
)
def test_each_kind_of_mistake_is_named(base, part, complaint):
    with pytest.raises(AssertionError, match=f"Faulty.*{complaint}"):
        cg.check_family(type("Faulty", (base,), part)())


def test_own_targets_and_bad_arguments():
    assert "derivatives" in cg.check_family(cg.Gamma(), [1e-4, 3.0, 1e7])
    with pytest.raises(TypeError, match="instance"):
        cg.check_family(cg.Gamma)
    with pytest.raises(ValueError, match="row 1"):
        cg.check_family(cg.Gamma(), [1, 0])
