"""What a law must be, what a copy of one is, and what `check_law` finds."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from scipy import stats

import chanceglm as cg

Z = stats.norm.ppf(0.95)


def law_of(distribution, **members):
    """A subclass with the quantile and the sampler of a SciPy distribution, unless `members` replaces them."""
    own = {
        "multiplier": lambda self, level: distribution.ppf(level),
        "sample": lambda self, rng, size: distribution.rvs(size=size, random_state=rng),
    }
    return type("Mine", (cg.RandomRows,), own | members)


LAPLACE = stats.laplace(scale=0.5**0.5)
SKEWED = [stats.expon(-1), stats.gumbel_l(0.45, 0.78), stats.skewnorm(0.3), stats.norm(0.01)]


def least_bound(quantity):
    t = cg.Variable()
    return cg.Problem(t, [cg.Prob(quantity <= t) >= 0.95]).solve()[t]


@pytest.mark.parametrize("distribution", SKEWED)
@pytest.mark.parametrize(
    "use", [lambda x: x[0] >= 0, lambda x: x @ cg.Variable(2), lambda x: x.noise, lambda x: cg.CVaR(-x, 0.9)]
)
def test_a_skewed_law_is_refused(distribution, use):
    with pytest.raises(ValueError, match="Mine must be a symmetric law"):
        use(law_of(distribution)(np.zeros(2), std=1.0))


def test_a_skewed_law_is_refused_by_an_estimator_and_as_a_worst_case():
    X = np.arange(20.0)[:, None]
    with pytest.raises(ValueError, match="symmetric"):
        cg.ChanceGLMRegressor(constraints=cg.GroupCap(9, law=law_of(SKEWED[0]))).fit(X, X[:, 0])
    for distribution in SKEWED[:2]:
        with pytest.raises(ValueError, match="symmetric"):
            least_bound(law_of(distribution, worst_case=True)(0.0, std=1.0))


def test_a_law_may_take_its_settings_after_the_spread():
    class Logistic(cg.RandomRows):
        def __init__(self, mean, std):
            super().__init__(mean, std=std)
            self.law = stats.logistic(scale=3**0.5 / np.pi)

        def multiplier(self, level):
            return self.law.ppf(level)

    assert least_bound(Logistic(0.0, 1.0)) == pytest.approx(np.log(19) * 3**0.5 / np.pi, rel=1e-5)


@pytest.mark.parametrize(
    "law",
    [
        cg.Normal,
        cg.Moments,
        partial(cg.StudentT, df=2.1),
        partial(cg.StudentT, df=30),
        law_of(LAPLACE),
        law_of(stats.uniform(-(3**0.5), 2 * 3**0.5)),
        law_of(stats.rv_discrete(values=([-1, 1], [0.5, 0.5]))),
        law_of(LAPLACE, worst_case=True, multiplier=cg.Moments.multiplier),
    ],
)
def test_right_laws_pass(law):
    assert {"multiplier", "symmetry", "tail_mean"} <= set(cg.check_law(law(0.0, std=1.0)))


@pytest.mark.parametrize(
    ("law", "complaint"),
    [
        (cg.RandomRows, "must define multiplier"),
        (law_of(SKEWED[0]), "must be a symmetric law"),
        (law_of(stats.laplace), "variance 2, not 1"),
        (law_of(stats.cauchy), "variance inf, not 1"),
        (law_of(LAPLACE, multiplier=lambda self, level: LAPLACE.isf(level)), "falls as the level rises"),
        (law_of(LAPLACE, multiplier=lambda self, level: 1.0), "a number per level"),
        (law_of(LAPLACE, sample=cg.Normal.sample), "sample disagrees"),
        (law_of(LAPLACE, sample=lambda self, rng, size: abs(LAPLACE.rvs(size, rng))), "sample disagrees"),
        (law_of(LAPLACE, tail_multiplier=cg.Normal.tail_multiplier), r"not multiplier\(1 - risk\)"),
        (law_of(LAPLACE, tail=cg.Normal.tail), "tail is not the inverse"),
        (law_of(LAPLACE, tail_mean=cg.Normal.tail_mean), "tail_mean is not the mean"),
        (law_of(LAPLACE, closed_under_sums=True), "closed_under_sums is set"),
        (law_of(LAPLACE, worst_case=True, multiplier=cg.Normal.multiplier), "sample disagrees"),
    ],
)
def test_each_fault_is_named(law, complaint):
    with pytest.raises(AssertionError, match=complaint):
        cg.check_law(law(0.0, std=1.0))


@pytest.mark.parametrize("given", [cg.Normal, cg.Empirical([1.0, 2.0])])
def test_only_a_law_with_a_multiplier_is_checked(given):
    with pytest.raises(TypeError, match="law must"):
        cg.check_law(given)


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_copy_is_a_new_draw(copied):
    x = cg.Normal(0.0, std=1.0)
    assert least_bound(x - copied(x)) == pytest.approx(Z * 2**0.5, rel=1e-5)
    assert least_bound(x + x) == pytest.approx(Z * 2, rel=1e-5)


def test_what_is_copied_together_stays_dependent():
    x = cg.Normal(np.zeros((16, 1)), std=1.0)
    first, total = x[0, 0], x.sum()
    one, other, new_total = copy.deepcopy((first, 2 * first, total))
    assert least_bound(one + other) == pytest.approx(3 * Z, rel=1e-5)
    assert least_bound(first + new_total) == pytest.approx(17**0.5 * Z, rel=1e-5)
    with pytest.raises(ValueError, match="sum once, last"):
        one + new_total


def test_a_problem_survives_pickling_and_copying():
    x, t = cg.Normal(0.0, std=1.0), cg.Variable()
    problem = cg.Problem(t, [cg.Prob(x + x <= t) >= 0.95])
    unpickled = pickle.loads(pickle.dumps(problem))
    for twin in (unpickled, copy.deepcopy(problem)):
        assert twin.solve()[t] == pytest.approx(2 * Z, rel=1e-5)
    assert unpickled.audit(unpickled.solve(), data={x: [0.0, 1.0, 1.5, 2.0]})["achieved"].item() == 0.75


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(
    "cov", [[[1, 0], [0, -1e-20]], [[1, 1e-20], [1e-20, 0]], [[1, 1.001], [1.001, 1]], [[1, 1e-8], [1e-8, 1e-17]]]
)
def test_an_indefinite_covariance_is_refused_in_any_units(cov, unit):
    with pytest.raises(ValueError, match="positive semi-definite"):
        cg.Normal(np.zeros(2), cov=np.outer([unit, 1], [unit, 1]) * cov)


MEANS = np.arange(5.0)[:, None]


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize(
    ("combine", "mean", "variance"),
    [
        (lambda a, b: a + b, 2 * MEANS, 5),
        (lambda a, b: a - b + a, MEANS, 8),
        (lambda a, b: (a + b) / 2 + 1, MEANS + 1, 1.25),
        (lambda a, b: MEANS - (a + b), -MEANS, 5),
        (lambda a, b: (a + b)[1:4], 2 * MEANS[1:4], 5),
        (lambda a, b: a[:1] + b, MEANS, 5),
    ],
)
def test_a_sum_of_rows_is_rows_whatever_its_width(width, combine, mean, variance):
    rows = combine(*(cg.Normal(MEANS.repeat(width, axis=1), std=std) for std in (1, 2)))
    t = cg.Variable(len(mean))
    found = cg.Problem(cg.sum(t), [cg.Prob(rows @ np.ones(width) <= t) >= 0.95]).solve()[t]
    np.testing.assert_allclose(found, width * mean[:, 0] + Z * np.sqrt(width * variance), atol=1e-4)
    with pytest.raises(ValueError, match="do not fit"):
        rows @ cg.Variable(len(mean))


def test_a_sum_with_one_column_is_also_a_number_per_row():
    total, t = cg.Normal(MEANS, std=3) + cg.Normal(np.c_[-MEANS, MEANS], std=4)[:, [1]], cg.Variable(5)
    for event in (total <= t, total - t <= 0, cg.Normal(0.0, std=0) >= total - t, total[:, 0] <= t):
        found = cg.Problem(cg.sum(t), [cg.Prob(event) >= 0.95]).solve()[t]
        np.testing.assert_allclose(found, 2 * MEANS[:, 0] + 5 * Z, rtol=1e-5)
    assert least_bound(total.sum()) == pytest.approx(20 + 5 * Z * 5**0.5, rel=1e-5)
    with pytest.raises(ValueError, match="cannot be added"):
        total + cg.Normal(np.ones((5, 2)), std=1)
