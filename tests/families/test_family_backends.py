"""Every family reaches, on every convex backend, the optimum that SciPy's SLSQP or a hand-written LP finds."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy import optimize, special

import chanceglm as cg
from chanceglm.backends.registry import get_backend

rng = np.random.default_rng(3)
X = rng.normal(size=(60, 3))
ETA, WEIGHTS, ERRORS = X @ [1.0, -0.6, 0.3], rng.uniform(0.5, 2, 60), np.array([0.3, 0.2, 0.4])
REAL, BINARY, COUNTS = ETA + rng.normal(size=60), rng.binomial(1, special.expit(2 * ETA)), rng.poisson(np.exp(ETA))
CASES = {
    cg.Gaussian(): REAL,
    cg.Huber(0.8): REAL,
    cg.Quantile(0.7): REAL,
    **{cg.Binomial(link): BINARY for link in ("logit", "probit", "cloglog")},
    cg.Hinge(): BINARY,
    cg.Poisson(): COUNTS,
    cg.NegativeBinomial(0.5): COUNTS,
    cg.Gamma(): np.exp(REAL),
    cg.Tweedie(1.3): COUNTS * np.exp(REAL - ETA),
    cg.Multinomial(): np.digitize(REAL, [-0.5, 0.5]),
}
WIDTH = 0.3


@cache
def reference(family):
    """Kinked losses get a variable per row. For Multinomial the band is on the last class less the first."""
    y, scores = CASES[family].astype(float), 3 if family.multivariate else 1
    pieces = family.pieces(y)

    def parts(z):
        W = z[: 3 * scores].reshape(3, scores)
        return W, np.squeeze(X @ W + z[3 * scores : 4 * scores]), z[4 * scores :]

    def objective(z):
        W, eta, bounds = parts(z)
        return (WEIGHTS @ (bounds if pieces else family.value(y, eta)) + 0.1 * np.sum(W**2)) / 60

    def slacks(z):
        W, eta, bounds = parts(z)
        band = WIDTH**2 - special.ndtri(0.975) ** 2 * np.sum((ERRORS * (W[:, -1] - (scores > 1) * W[:, 0])) ** 2)
        return np.concatenate([[band], *(bounds - slope * eta - intercept for slope, intercept in pieces or [])])

    start = np.zeros(4 * scores + (60 if pieces else 0))
    found = optimize.minimize(
        objective,
        start,
        constraints={"type": "ineq", "fun": slacks},
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 500},
    )
    assert abs(slacks(found.x)[0]) < 1e-7
    return 60 * found.fun


@pytest.mark.parametrize("backend", ["native", "clarabel", "ecos", "scs", "cvxopt"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("family", CASES, ids=repr)
def test_every_family_runs_on_every_convex_backend(family, layout, backend):
    if missing := get_backend(backend).missing():
        pytest.skip(missing)
    classes = (3,) if family.multivariate else ()
    w, b = cg.Variable((3, *classes)), cg.Variable(classes)
    noise = cg.Normal(X, std=ERRORS).noise @ (w[:, 2] - w[:, 0] if classes else w)
    objective = family.loss(CASES[family], layout(X) @ w + b, weights=WEIGHTS) + 0.1 * cg.sum_squares(w)
    solution = cg.Problem(objective, [cg.Prob(abs(noise) <= WIDTH) >= 0.95]).solve(backend)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(reference(family), rel=1e-6)
    if backend in ("clarabel", "ecos", "scs") and getattr(family, "link", "logit") != "logit":
        assert "sequential quadratic steps" in solution.method


@pytest.mark.parametrize("backend", ["linprog", "native"])
@pytest.mark.parametrize("family", [cg.Quantile(0.7), cg.Hinge()], ids=repr)
def test_kinked_losses_with_linear_l1_and_cvar_terms_are_linear_programs(family, backend):
    y, w, b = CASES[family], cg.Variable(3), cg.Variable()
    score = cg.Empirical(X) @ w + b
    objective = family.loss(y, X @ w + b, weights=WEIGHTS) + 0.5 * cg.l1(w) + w[2] + 2 * cg.CVaR(-score, 0.8)
    solution = cg.Problem(objective, [cg.CVaR(score, 0.9) <= 1.5, w[0] + w[1] <= 0.2]).solve(backend)

    v, c, low, high = cp.Variable(3), cp.Variable(), cp.Variable(), cp.Variable()
    eta = X @ v + c
    rows = cp.pos(1 - cp.multiply(2 * y - 1, eta)) if y is BINARY else cp.maximum(0.7 * (y - eta), 0.3 * (eta - y))
    cost = WEIGHTS @ rows + 0.5 * cp.norm1(v) + v[2] + 2 * (low + cp.mean(cp.pos(-eta - low)) / 0.2)
    by_hand = cp.Problem(cp.Minimize(cost), [high + cp.mean(cp.pos(eta - high)) / 0.1 <= 1.5, v[0] + v[1] <= 0.2])
    assert solution.objective == pytest.approx(by_hand.solve("CLARABEL"), rel=1e-6)
