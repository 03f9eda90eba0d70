"""Seeded random problems of the kinds that trouble solvers."""

import itertools

import numpy as np
from scipy.special import expit

import chanceglm as cg

LOSSES = [
    "logit", "probit", "cloglog", "softmax", "level", "hinge", "poisson", "large counts", "gamma", "tweedie",
    "gaussian", "large targets", "huber", "quantile", "linear",
]  # fmt: skip
CONSTRAINTS = ["none", "band", "groups", "apex", "rows", "equalities", "cvar"]
KINDS = list(itertools.product(LOSSES, CONSTRAINTS))


def hard_problem(seed):
    """A name and a feasible problem with an optimum. Columns may be repeated, badly scaled or shifted."""
    generator = np.random.default_rng(seed)
    loss, constraint = KINDS[seed * 8 % len(KINDS)]
    n, d = generator.choice([30, 80, 200]), generator.integers(2, 8)
    plain, (repeated, bad_units, shifted) = generator.normal(size=(n, d)), generator.random(3) < 0.35
    if repeated:
        plain[:, 1] = plain[:, 0]
    units = 10.0 ** generator.uniform(-6, 6, d) if bad_units else np.ones(d)
    X = (plain + shifted * 10.0 ** generator.uniform(0, 5, d)) * units
    errors = generator.random((n, d)) * (generator.random((n, 1)) < 0.9) * units * generator.choice([0.2, 1.0])
    w, b, x = cg.Variable(d, name="w"), cg.Variable(name="b"), cg.Normal(X, std=errors)
    eta, truth = X @ w + b, plain @ generator.normal(size=d) / 2
    labels, ridge = 1.0 * (generator.random(n) < expit(2 * truth)), cg.sum_squares(units * w)
    labels[:2] = 0, 1
    shift = {"large counts": generator.uniform(5, 16), "gamma": generator.uniform(-5, 12), "large targets": 1e4}
    shift = shift.get(loss, 0.0)

    def softmax():
        scores = X @ (others := cg.Variable((d, 3), name="others")) + cg.Variable(3, name="levels")
        penalty = 0.01 * cg.sum_squares(units[:, None] * others) + cg.Gaussian().loss(truth, eta)
        return cg.Multinomial().loss(np.arange(n) % 3, scores) + penalty

    objective = {
        **{link: lambda: cg.Binomial(link=loss).loss(labels, eta) + 0.01 * ridge for link in LOSSES[:3]},
        "softmax": softmax,
        "level": lambda: cg.Binomial().loss(labels, x @ w + b, level=0.95) + 0.5 * ridge,
        "hinge": lambda: cg.Hinge().loss(labels, x @ w + b, level=0.95) + 0.5 * ridge,
        "poisson": lambda: cg.Poisson().loss(generator.poisson(np.exp(truth + 1)), eta),
        "large counts": lambda: cg.Poisson().loss(generator.poisson(np.exp(truth + shift)), eta),
        "gamma": lambda: cg.Gamma().loss(generator.gamma(2, np.exp(truth + shift)), eta),
        "tweedie": lambda: cg.Tweedie(power=1.5).loss(
            generator.poisson(np.exp(truth + 1)) * generator.gamma(2, 1, n), eta
        ),
        "gaussian": lambda: cg.Gaussian().loss(truth + generator.normal(size=n), eta),
        "large targets": lambda: cg.Gaussian().loss(shift + truth + generator.normal(size=n), eta),
        "huber": lambda: cg.Huber().loss(5 * truth + 3 * generator.standard_t(2, n), eta),
        "quantile": lambda: cg.Quantile(0.8).loss(truth + generator.normal(size=n), eta),
        "linear": lambda: cg.sum(eta[:5]) + cg.Quantile().loss(truth, eta),
    }[loss]()
    if generator.random() < 0.3:
        objective += generator.choice([0.1, 5.0]) * cg.l1(units * w)
    groups, cap = np.arange(n) % 4, shift * generator.choice([0.8, 1.0]) + 0.3
    constraints = {
        "none": lambda: [],
        "band": lambda: [cg.Prob(abs(x.noise @ w) <= 0.3) >= 0.95],
        "groups": lambda: [cg.Prob(cg.Normal.fit(X, by=groups) @ w + b <= cap) >= 0.9],
        "apex": lambda: [
            cg.Prob(cg.Normal.fit(X[groups < 2]) @ w + b <= cap) >= 0.99,
            cg.Prob(cg.Normal.fit(X[groups > 1]) @ w + b >= cap) >= 0.99,
        ],
        "rows": lambda: [eta <= cap],
        "equalities": lambda: [eta[np.array([0, 1, 0])] == cap],
        "cvar": lambda: [cg.Prob(cg.Empirical.fit(X, by=groups) @ w + b <= cap) >= 0.8],
    }[constraint]()
    flaws = [name for name, has in (("repeated", repeated), ("bad units", bad_units), ("shifted", shifted)) if has]
    return ", ".join([loss, constraint, f"{n} x {d}", *flaws]), cg.Problem(objective, constraints)
