"""What is called optimal is right: in its rows, in its light groups, and in the objective that it reports."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import chanceglm as cg
from tests.model.support import CONVEX, Fixed, installed

pytestmark = pytest.mark.filterwarnings("error::chanceglm.AccuracyWarning")

W, B = cg.Variable(2, name="w"), cg.Variable(name="b")
RNG = np.random.default_rng(3)
X = RNG.normal(size=(50, 2))
Y = X @ [1.0, -0.6] + RNG.normal(size=50)
GROUP = np.repeat(np.arange(3), 21)
INDICATORS = np.eye(3)[GROUP, 1:]
SPREAD = RNG.uniform(0.5, 1.5, 63)
LOG_LINKED = [cg.Poisson(), cg.Gamma(), cg.Tweedie(1.5), cg.NegativeBinomial(0.5)]
OF_RESIDUALS = [cg.Gaussian(), cg.Huber(), cg.Quantile()]
BINARY = [cg.Binomial(), cg.Binomial("probit"), cg.Binomial("cloglog")]


def optimum(objective, constraints=(), backend="auto"):
    solution = cg.Problem(objective, constraints).solve(backend)
    assert solution.status == "optimal"
    return solution


def require_light_group_fitted(family, y, weights, backend):
    """With a coefficient for each group, the fit of a group is its own mean or median, whatever the others hold."""
    eta = INDICATORS @ W + B
    solution = optimum(family.loss(y, eta, weights=weights), backend=backend)
    centre = np.median if family == cg.Quantile() else np.mean
    assert family.mean(solution[eta])[-1] == pytest.approx(centre(y[GROUP == 2]), rel=2e-3, abs=0)


@pytest.mark.parametrize("backend", CONVEX)
@pytest.mark.parametrize("family", LOG_LINKED + OF_RESIDUALS + BINARY, ids=repr)
def test_a_light_group_beside_heavy_weights(family, backend):
    y = SPREAD * np.array([0.6, 0.3, 0.05])[GROUP]
    require_light_group_fitted(family, y, np.where(GROUP == 0, 1e7, 1.0), backend)


@pytest.mark.parametrize("backend", CONVEX)
@pytest.mark.parametrize("family", [*LOG_LINKED, cg.Gaussian(), cg.Huber()], ids=repr)
def test_a_light_group_beside_heavy_targets(family, backend):
    require_light_group_fitted(family, SPREAD * np.array([1e6, 8.0, 0.05])[GROUP], None, backend)


@pytest.mark.parametrize("backend", installed("native", "linprog", "clarabel", "ecos", "cvxopt"))
def test_a_small_median_beside_heavy_targets(backend):
    require_light_group_fitted(cg.Quantile(), SPREAD * np.array([1e6, 8.0, 0.05])[GROUP], None, backend)


@pytest.mark.parametrize("backend", CONVEX)
@pytest.mark.parametrize("family", LOG_LINKED + OF_RESIDUALS, ids=repr)
def test_tiny_targets(family, backend):
    require_light_group_fitted(family, 1e-10 * SPREAD * np.array([3.0, 2.0, 1.0])[GROUP], None, backend)


@pytest.mark.parametrize("backend", CONVEX)
def test_a_light_group_of_several_classes(backend):
    classes, scores = np.arange(63) % 7 // 3, cg.Variable((3, 3))
    loss = cg.Multinomial().loss(classes, np.eye(3)[GROUP] @ scores, weights=np.where(GROUP == 0, 1e7, 1.0))
    solution = optimum(loss, [scores[:, 0] == 0], backend)
    assert_allclose(cg.Multinomial().mean(solution[scores]), np.tile([3 / 7, 3 / 7, 1 / 7], (3, 1)), rtol=2e-3)


@pytest.mark.parametrize("backend", CONVEX)
def test_a_light_group_under_the_hinge(backend):
    labels, eta = (np.arange(63) % 3 > 0) == (GROUP == 2), INDICATORS @ W + B
    solution = optimum(cg.Hinge().loss(labels, eta, weights=np.where(GROUP == 0, 1e7, 1.0)), backend=backend)
    assert_allclose(solution[eta], np.where(GROUP == 2, 1, -1), rtol=2e-3)


@pytest.mark.parametrize("backend", CONVEX)
@pytest.mark.parametrize("constant", [1e13, -1e13])
def test_a_large_constant_is_reported_and_excuses_nothing(constant, backend):
    slopes, (squares,), *_ = np.linalg.lstsq(X, Y)
    solution = optimum(cg.Gaussian().loss(Y, X @ W) + constant, backend=backend)
    assert_allclose(solution[W], slopes, atol=1e-3)
    assert solution.objective - constant == pytest.approx(squares / 2, abs=np.spacing(1e13))


@pytest.mark.parametrize("constant", [0.0, 1e13])
def test_a_wrong_slope_is_not_optimal(constant):
    problem = cg.Problem(cg.Gaussian().loss(Y, X @ W) + constant)
    with pytest.warns(cg.AccuracyWarning, match="'fixed' is feasible but not confirmed"):
        assert problem.solve(Fixed(), start={W: 1.02 * np.linalg.lstsq(X, Y)[0]}, rescue=False).status == "feasible"


def test_a_wrong_light_group_is_not_optimal():
    y = SPREAD * np.array([1e9, 8.0, 0.05])[GROUP]
    logs = np.log(y.reshape(3, -1).mean(axis=1))
    problem = cg.Problem(cg.Poisson().loss(y, INDICATORS @ W + B))
    assert problem.solve(Fixed(), start={W: logs[1:] - logs[0], B: logs[0]}).status == "optimal"
    with pytest.warns(cg.AccuracyWarning):
        solution = problem.solve(Fixed(), start={W: logs[1:] - logs[0] + [0, 0.1], B: logs[0]}, rescue=False)
    assert solution.status == "feasible"


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_an_idle_bound_excuses_no_broken_row(unit):
    cap = cg.Prob(cg.Normal([1.0, 0.0], std=0.5) @ W <= 0.4) >= 0.9
    problem = cg.Problem(cg.Gaussian().loss(Y, X @ W), [cap, unit * W <= unit * 1e9])
    with pytest.raises(cg.SolveError, match=r"'fixed' reported 'optimal'.* breaks a constraint"):
        problem.solve(Fixed(), start={W: 1.001 * problem.solve()[W]}, rescue=False)


@pytest.mark.parametrize("slopes", [[0.0, 0.0], [4.0, 3.0]])
def test_a_loss_at_a_level_is_reported_at_the_returned_coefficients(slopes):
    rows, signs = cg.Normal(X, std=0.3), np.where(Y > 0, 1, -1)
    reach = stats.norm.ppf(0.9) * 0.3 * np.linalg.norm(slopes)
    expected = {
        cg.Binomial(): np.logaddexp(0, reach - signs * (X @ slopes)).sum(),
        cg.Hinge(): np.maximum(0, 1 + reach - signs * (X @ slopes)).sum(),
    }
    for family, value in expected.items():
        with pytest.warns(cg.AccuracyWarning):
            solution = cg.Problem(family.loss(Y > 0, rows @ W, level=0.9)).solve(Fixed(), start={W: slopes})
        assert_allclose(solution[W], slopes, atol=1e-9)
        assert solution.objective == pytest.approx(value, rel=1e-9)


def test_a_squared_loss_at_a_level_is_reported_at_the_returned_coefficients():
    slopes = np.array([4.0, 3.0])
    problem = cg.Problem(cg.Gaussian().loss(Y, cg.Moments(X, std=0.3) @ W, level=0.9))
    with pytest.warns(cg.AccuracyWarning):
        solution = problem.solve(Fixed(), start={W: slopes})
    misses, std = np.abs(Y - X @ slopes), 0.3 * 5
    # The narrowest band that any law of this variance keeps to: Cantelli's bound, or near the centre Chebyshev's.
    widths = np.where(misses > std / 3, misses + 3 * std, np.hypot(misses, std) / 0.1**0.5)
    assert solution.objective == pytest.approx(np.sum(widths**2) / 2, rel=1e-7)
