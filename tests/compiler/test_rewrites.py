"""Each rewrite alone, against its closed form: with no presolve, no verifier, and one call of an outside solver.

The coefficients are held at known values, so that the least t that the rewritten rows allow is a known number.
"""

import numpy as np
import pytest
from scipy import optimize, stats

import chanceglm as cg
from chanceglm.backends.registry import get_backend
from chanceglm.compiler import compile_problem

W, T = cg.Variable(2, name="w"), cg.Variable(name="t")
AT, MEAN, STD = np.array([1.5, -0.5]), np.array([1.0, 1.2]), np.array([0.4, 0.8])
CENTRE, SPREAD = MEAN @ AT, np.linalg.norm(STD * AT)
ROWS = np.random.default_rng(0).normal(size=(40, 2))
SCORES, SIGNS = ROWS @ AT, np.resize([1.0, -1.0], 40)
NORMAL, MOMENTS = cg.Normal(MEAN, std=STD) @ W, cg.Moments(MEAN, std=STD) @ W
OBSERVED = cg.Empirical(ROWS) @ W


def least(objective, *rules):
    """The optimum of the program itself, which is not recomputed from the declared terms."""
    problem = cg.Problem(objective, [*rules, W == AT])
    named = [(str(k), rule) for k, rule in enumerate(problem.constraints)]
    compiled = compile_problem(problem.objective, named, problem.variables, presolve=False)
    result = get_backend("clarabel").without_rescue().solve(compiled.expanded, tol=1e-7, time_limit=None, start=None)
    return compiled.expanded.objective(result.x) + compiled.constant


def within(quantity, level):
    return cg.Prob(cg.between(-T, quantity, T)) >= level


EXACT = {
    "normal, one side": (cg.Prob(NORMAL <= T) >= 0.9, stats.norm.ppf(0.9, CENTRE, SPREAD)),
    "normal, lower side": (cg.Prob(NORMAL >= -T) >= 0.99, -stats.norm.ppf(0.01, CENTRE, SPREAD)),
    "Cantelli": (cg.Prob(MOMENTS <= T) >= 0.9, CENTRE + 3 * SPREAD),
    "centred band": (within(cg.Normal(0 * MEAN, std=STD) @ W, 0.9), stats.norm.ppf(0.95) * SPREAD),
    "moment band, far off centre": (within(MOMENTS, 0.9), CENTRE + 3 * SPREAD),
    "moment band, near its centre": (within(MOMENTS - 0.8, 0.9), np.hypot(CENTRE - 0.8, SPREAD) / np.sqrt(0.1)),
    "normal CVaR": (cg.CVaR(NORMAL, 0.9) <= T, CENTRE + SPREAD * stats.norm.pdf(stats.norm.ppf(0.9)) / 0.1),
    "empirical CVaR": (cg.CVaR(OBSERVED, 0.9) <= T, np.sort(SCORES)[-4:].mean()),
    "norm": (cg.norm(ROWS @ W) <= T, np.linalg.norm(SCORES)),
    "l1": (cg.l1(ROWS @ W) <= T, np.abs(SCORES).sum()),
    "absolute value": (abs(ROWS @ W) <= T, np.abs(SCORES).max()),
}


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_rewrite(name):
    rule, expected = EXACT[name]
    assert least(T, rule) == pytest.approx(expected, rel=1e-6)


def test_the_chords_of_an_off_centre_band_use_nearly_all_of_its_risk():
    width = least(T, within(NORMAL, 0.9))
    risk = stats.norm.sf(width, CENTRE, SPREAD) + stats.norm.cdf(-width, CENTRE, SPREAD)
    assert 0.099 <= risk <= 0.1 + 1e-7


def test_a_joint_event_gives_each_row_its_share_of_the_risk():
    twice = cg.Normal(np.tile(MEAN, (2, 1)), std=STD) @ W
    rule = cg.Prob(cg.joint(twice <= T)) >= 0.9
    assert least(T, rule) == pytest.approx(stats.norm.ppf(0.95, CENTRE, SPREAD), rel=1e-6)


def test_an_event_on_a_response_bounds_its_predictor():
    rate = optimize.brentq(lambda mean: stats.poisson.cdf(3, mean) - 0.9, 0.1, 10)
    rule = cg.Prob(cg.Poisson().response(MEAN @ W - T) <= 3) >= 0.9
    assert least(T, rule) == pytest.approx(CENTRE - np.log(rate), rel=1e-6)


@pytest.mark.parametrize(
    ("family", "loss"),
    [
        (cg.Hinge(), lambda margins: np.maximum(1 - margins, 0)),
        (cg.Binomial(), lambda margins: np.logaddexp(0, -margins)),
    ],
    ids=["kinked", "smooth"],
)
def test_a_loss_at_a_level_is_the_loss_of_the_margins_quantile(family, loss):
    term = family.loss(SIGNS > 0, cg.Normal(ROWS, std=STD) @ W, level=0.8)
    assert least(term) == pytest.approx(loss(SIGNS * SCORES - stats.norm.ppf(0.8) * SPREAD).sum(), rel=1e-6)


def test_a_kinked_loss():
    residuals = SIGNS - SCORES
    expected = np.maximum(0.7 * residuals, -0.3 * residuals).sum()
    assert least(cg.Quantile(0.7).loss(SIGNS, ROWS @ W)) == pytest.approx(expected, rel=1e-6)


def test_a_bound_on_squares():
    assert least(-T, cg.sum_squares(T - MEAN @ W) <= 4) == pytest.approx(-CENTRE - 2, rel=1e-6)
