"""Random hard problems, each declared twice: in awkward units for us, and in clean ones by hand for Clarabel."""

import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.special import expit, ndtri

import chanceglm as cg

LOSSES = ("logistic", "level", "hinge", "slack", "poisson", "counts", "gamma", "gaussian", "quantile")
SPREADS = ("diagonal", "zero-rows", "shared", "singular", "groups")
CONSTRAINTS = ("none", "band", "cap", "apex", "equality", "no-interior", "moments")
COLUMNS = ("plain", "duplicate", "constant", "scaled", "shifted", "scaled-shifted")
PENALTIES = ("none", "ridge", "l1")


@dataclass(frozen=True)
class Case:
    seed: int
    loss: str
    spread: str
    constraint: str
    columns: str
    penalty: str

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng([seed, 1])
        return cls(seed, *(str(rng.choice(kinds)) for kinds in (LOSSES, SPREADS, CONSTRAINTS, COLUMNS, PENALTIES)))


def draw_factors(rng, kind, n, d):
    """Per-row F with cov = F F', as (n, d, k)."""
    if kind in ("diagonal", "zero-rows"):
        stds = rng.uniform(0.02, 0.4, (n, d)) * (rng.random((n, 1)) > 0.3 * (kind == "zero-rows"))
        return stds[:, :, None] * np.eye(d)
    rank = max(1, d // 2) if kind != "shared" else d
    return np.broadcast_to(0.2 * rng.normal(size=(n if kind == "groups" else 1, d, rank)), (n, d, rank))


def draw_targets(rng, loss, eta):
    if loss in ("poisson", "counts"):
        return rng.poisson(np.exp(eta + (13 if loss == "counts" else 0))).astype(float)
    if loss == "gamma":
        return rng.gamma(2.0, np.exp(eta) / 2)
    if loss in ("gaussian", "quantile"):
        return eta + rng.normal(size=len(eta))
    y = (rng.random(len(eta)) < expit(eta)).astype(float)
    y[:2] = 0, 1
    return y


def build(case):
    """Our Problem, and Clarabel's optimum for it, which is None if Clarabel is not sure."""
    rng = np.random.default_rng(case.seed)
    d = int(rng.integers(2, 9))
    n = int(rng.integers(12 * d, 160))
    X, F = rng.normal(size=(n, d)), draw_factors(rng, case.spread, n, d)
    if case.columns == "duplicate":
        X[:, -1] = X[:, 0]
    if case.columns == "constant":
        X[:, -1] = 3.0
    y = draw_targets(rng, case.loss, X @ rng.normal(size=d) / (2 * np.sqrt(d)))
    scale = 10.0 ** rng.uniform(-6, 6, d) if "scaled" in case.columns else np.ones(d)
    shift = 1e5 * rng.choice([-1, 0, 1], d) if "shifted" in case.columns else np.zeros(d)
    level, width, tilt = rng.uniform(0.6, 0.99), rng.uniform(0.02, 0.5), rng.normal(size=d)
    z, sign, base = ndtri(level), 2 * y - 1, 13.0 * (case.loss == "counts")

    w, b, xi = cg.Variable(d, name="w"), cg.Variable(name="b"), cg.Variable(n, name="xi")
    awkward, factor = (X + shift) * scale, F * scale[:, None]
    spread = {"std": factor.diagonal(axis1=1, axis2=2)} if case.spread in SPREADS[:2] else {"cov": factor @ factor.mT}
    x, any_law = cg.Normal(awkward, **spread), cg.Moments(awkward, **spread)
    eta, clean_w = awkward @ w + b, scale * w
    v, c = cp.Variable(d), cp.Variable()
    mean = X @ v + c
    std = cp.norm(cp.reshape(F.mT.reshape(-1, d) @ v, (n, F.shape[2]), order="C"), axis=1)
    margin = cp.multiply(sign, mean) - z * std
    counts_unit = np.exp(base)

    ours, theirs = {
        "logistic": lambda: (cg.Binomial().loss(y, eta), cp.sum(cp.logistic(mean)) - y @ mean),
        "level": lambda: (cg.Binomial().loss(y, x @ w + b, level=level), cp.sum(cp.logistic(-margin))),
        "hinge": lambda: (cg.Hinge().loss(y, x @ w + b, level=level), cp.sum(cp.pos(1 - margin))),
        "slack": lambda: (cg.sum(xi), cp.sum(cp.pos(1 - margin))),
        "poisson": lambda: (cg.Poisson().loss(y, eta), cp.sum(cp.exp(mean)) - y @ mean),
        # Clarabel gets large counts in units of their size; both objectives leave out the large constant.
        "counts": lambda: (
            cg.Poisson().loss(y, eta) + base * y.sum(),
            cp.sum(cp.exp(mean)) - y / counts_unit @ mean,
        ),
        "gamma": lambda: (cg.Gamma().loss(y, eta), y @ cp.exp(-mean) + cp.sum(mean)),
        "gaussian": lambda: (cg.Gaussian().loss(y, eta), cp.sum_squares(y - mean) / 2),
        "quantile": lambda: (
            cg.Quantile(0.3).loss(y, eta),
            cp.sum(cp.maximum(0.3 * (y - mean), 0.7 * (mean - y))),
        ),
    }[case.loss]()
    if case.penalty == "ridge":
        ours, theirs = ours + counts_unit * cg.sum_squares(clean_w), theirs + cp.sum_squares(v)
    if case.penalty == "l1":
        ours, theirs = ours + 2 * counts_unit * cg.l1(clean_w), theirs + 2 * cp.norm1(v)

    random, spare = x @ w + b - base, cp.Variable((2, n), nonneg=True)
    our_rows, their_rows = {
        "none": lambda: ([], []),
        "band": lambda: ([cg.Prob(abs(x.noise @ w) <= width) >= level], [ndtri((1 + level) / 2) * std <= width]),
        "cap": lambda: ([cg.Prob(random <= width) >= level], [mean + z * std <= width]),
        "apex": lambda: (
            [cg.Prob(random[: n // 2] <= width) >= level, cg.Prob(random[n // 2 :] >= width) >= level],
            [(mean + z * std)[: n // 2] <= width, (mean - z * std)[n // 2 :] >= width],
        ),
        "equality": lambda: (
            [tilt @ clean_w == 0.1, cg.Mean(random[0]) == width, cg.Prob(random[1:] <= 3) >= level],
            [tilt @ v == 0.1, mean[0] == width, (mean + z * std)[1:] <= 3],
        ),
        "no-interior": lambda: (
            [tilt @ clean_w <= 0, tilt @ clean_w >= 0, cg.norm(clean_w) <= width],
            [tilt @ v == 0, cp.norm(v) <= width],
        ),
        "moments": lambda: (
            [cg.Prob(cg.between(-1, any_law @ w + b - base, 0.5)) >= level],
            [
                cp.abs(mean + 0.25) <= spare[0] + spare[1],
                cp.norm(cp.vstack([spare[0], (hull := cp.Variable(n))]), axis=0)
                <= np.sqrt(1 - level) * (0.75 - spare[1]),
                std <= hull,
            ],
        ),
    }[case.constraint]()
    if case.loss == "slack":
        our_rows += [xi >= 0, cg.Prob(sign * (x @ w + b) >= 1 - xi) >= level]
    reference = cp.Problem(cp.Minimize(theirs), their_rows)
    with warnings.catch_warnings(action="ignore"):
        try:
            reference.solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)
        except cp.SolverError:
            return cg.Problem(ours, our_rows), None
    return cg.Problem(ours, our_rows), reference.value * counts_unit if reference.status == "optimal" else None
