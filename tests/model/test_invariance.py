"""A random model has the same verdict and the same fitted values in any units, and beside any idle constraint."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import chanceglm as cg

pytestmark = pytest.mark.filterwarnings("error::chanceglm.AccuracyWarning")

ROWS, COLUMNS, CAPPED = 40, 3, 4
LOSSES = ["gaussian", "huber", "quantile", "binomial", "probit", "poisson", "gamma", "tweedie"]
OF_RESIDUALS = ["gaussian", "huber", "quantile"]
#: The power of a factor on the targets by which each loss grows, but for a constant.
DEGREES = {"gaussian": 2, "huber": 2, "quantile": 1, "poisson": 1, "gamma": 0, "tweedie": 0.5}
VERDICTS = {cg.InfeasibleError: "infeasible", cg.UnboundedError: "unbounded", cg.SeparationError: "separated"}


@dataclass(frozen=True)
class Model:
    """A model in natural units. Its `verdict` is built in, so that the reference need not be trusted for it."""

    seed: int
    objective: str
    law: str
    event: str
    penalty: str
    is_sparse: bool
    verdict: str


@dataclass(frozen=True)
class Units:
    columns: tuple[float, ...] = (1.0,) * COLUMNS
    capped_rows: tuple[float, ...] = (1.0,) * CAPPED
    linear_rows: tuple[float, ...] = (1.0, 1.0)
    target: float = 1.0
    weight: float = 1.0
    objective: float = 1.0
    constant: float = 0.0
    idle: str = "none"
    idle_bound: float = 1e3
    idle_unit: float = 1.0


class Stated:
    """A model written in some units. `slopes` and `intercept` are the natural coefficients, as expressions."""

    def __init__(self, model, units):
        self.model, self.units, self.rng = model, units, np.random.default_rng(model.seed)
        self.columns = np.array(units.columns)
        self.X = self.rng.normal(size=(ROWS, COLUMNS))
        if model.is_sparse:
            self.X *= self.rng.random(self.X.shape) < 0.5
        self.w, self.b = cg.Variable(COLUMNS, name="w"), cg.Variable(name="b")
        self.factor = units.target if model.objective in DEGREES else 1.0
        is_stretched = model.objective in OF_RESIDUALS
        self.stretch, self.shift = (self.factor, 0.0) if is_stretched else (1.0, np.log(self.factor))
        self.slopes = self.w * (self.columns / self.stretch)
        self.intercept = (self.b - self.shift) / self.stretch
        self.problem = cg.Problem(self.objective(), self.constraints())

    def predictor(self):
        design = self.X * self.columns
        return (sp.csr_array(design) if self.model.is_sparse else design) @ self.w + self.b

    def loss(self):
        name, rng, k = self.model.objective, self.rng, self.factor
        signal = self.X @ [0.8, -0.5, 0.3] + 0.5
        weights = self.units.weight * rng.uniform(0.5, 2, ROWS)
        if name in OF_RESIDUALS:
            family = {"gaussian": cg.Gaussian(), "huber": cg.Huber(k), "quantile": cg.Quantile(0.3)}[name]
            return family.loss(k * (signal + rng.normal(size=ROWS)), self.predictor(), weights=weights)
        if name in DEGREES:
            family = {"poisson": cg.Poisson(), "gamma": cg.Gamma(), "tweedie": cg.Tweedie(1.5)}[name]
            return family.loss(k * rng.gamma(3, np.exp(signal) / 3), self.predictor(), weights=weights)
        shares = self.X[:, 0] > 0 if self.model.verdict == "separated" else (signal > 0) * 0.6 + rng.uniform(0.1, 0.3)
        return cg.Binomial("logit" if name == "binomial" else name).loss(shares, self.predictor(), weights=weights)

    def objective(self):
        name, size = self.model.objective, 1.0
        if name == "linear":
            total = -self.intercept - self.rng.uniform(0.1, 0.4, COLUMNS) @ self.slopes
        elif name == "distance":
            total = cg.sum_squares(self.slopes - self.rng.normal(size=COLUMNS)) + cg.sum_squares(self.intercept - 2)
        else:
            total, size = self.loss(), self.units.weight * self.factor ** DEGREES.get(name, 0)
        if self.model.penalty != "none":
            penalty = {"l1": cg.l1, "ridge": cg.sum_squares, "norm": cg.norm}[self.model.penalty]
            total = total + 0.3 * size * penalty(self.slopes)
        return self.units.objective * total + self.units.constant

    def chance(self):
        """Four rows, each in its own unit, which zero coefficients meet with room to spare."""
        law, factors = self.model.law, np.array(self.units.capped_rows)
        if law == "empirical":
            rows = cg.Empirical(self.X * self.columns, by=np.arange(ROWS) % CAPPED)
            score = factors * (rows @ self.w + self.b)
        else:
            kind = {"normal": cg.Normal, "moments": cg.Moments, "t": lambda *a, **k: cg.StudentT(*a, df=5, **k)}[law]
            scales = factors[:, None] * self.columns
            score = kind(self.X[:CAPPED] * scales, std=0.2 * scales) @ self.w + factors * self.b
        low, high = (
            factors * (self.stretch * side * self.rng.uniform(0.5, 1, CAPPED) + self.shift) for side in (-2, 1)
        )
        if self.model.event == "band":
            return cg.Prob(cg.between(low, score, high)) >= 0.9
        if self.model.event == "joint" and law != "empirical":
            return cg.Prob(cg.joint(score <= high)) >= 0.8
        return cg.Prob(score > high) <= 0.1 if self.model.event == "bad" else cg.Prob(score <= high) >= 0.9

    def constraints(self):
        verdict, factors = self.model.verdict, np.array(self.units.linear_rows)
        if verdict in ("separated", "unbounded"):  # the first slope is free to rise
            rules = [factors[0] * self.slopes[0] >= -factors[0], factors[1] * self.slopes[1] <= factors[1]]
            return rules + self.idle(self.slopes[1:2], is_one_sided=True)
        normals = self.rng.normal(size=(2, COLUMNS))
        rules = [self.chance(), (factors[:, None] * normals) @ self.slopes <= 0.5 * factors]
        if self.model.objective == "linear":
            rules.append(cg.norm(self.slopes) <= 2)
        if verdict == "infeasible":
            rules.append(factors[0] * (normals.sum(axis=0) @ self.slopes) >= 1.1 * factors[0])
        return rules + self.idle(self.slopes, is_one_sided=False)

    def idle(self, slopes, is_one_sided):
        kind, scaled = self.units.idle, self.units.idle_unit * slopes
        bound = self.units.idle_unit * self.units.idle_bound
        if kind == "none":
            return []
        if kind == "cap" or is_one_sided:
            return [scaled <= bound]
        if kind == "chance":
            return [cg.Prob(cg.Normal(np.ones(COLUMNS), std=1) @ scaled <= bound) >= 0.99]
        return [cg.between(-bound, scaled, bound) if kind == "box" else cg.norm(scaled) <= bound]

    def outcome(self):
        """The verdict, and the fitted values in natural units if there are any."""
        try:
            solution = self.problem.solve()
        except tuple(VERDICTS) as error:
            return VERDICTS[type(error)], None
        return solution.status, self.X @ solution[self.slopes] + solution[self.intercept]


def models(objectives, verdict, penalties=("none", "l1", "ridge", "norm")):
    return st.builds(
        Model,
        seed=st.integers(0, 10**6),
        objective=st.sampled_from(objectives),
        law=st.sampled_from(["normal", "t", "moments", "empirical"]),
        event=st.sampled_from(["cap", "bad", "band", "joint"]),
        penalty=st.sampled_from(penalties),
        is_sparse=st.booleans(),
        verdict=st.just(verdict),
    )


FACTORS = st.sampled_from([10.0**power for power in (9, -9, 7, -7, 4.5, -4.5, 2, -2, 0)])
CHANGES = {
    "columns": {"columns": st.tuples(*[FACTORS] * COLUMNS)},
    "constraints": {"capped_rows": st.tuples(*[FACTORS] * CAPPED), "linear_rows": st.tuples(FACTORS, FACTORS)},
    "targets": {"target": FACTORS},
    "weights": {"weight": FACTORS},
    "objective": {"objective": FACTORS, "constant": st.sampled_from([1e12, -1e12, 1e6, 0.0])},
    "idle": {
        "idle": st.sampled_from(["box", "cap", "ball", "chance"]),
        "idle_bound": st.sampled_from([1e12, 1e9, 1e6, 1e3]),
        "idle_unit": FACTORS,
    },
}
CHANGES["all"] = {name: values for change in CHANGES.values() for name, values in change.items()}


def require_same_outcome(model, units):
    verdict, fitted = Stated(model, Units()).outcome()
    new_verdict, new_fitted = Stated(model, units).outcome()
    assert verdict == new_verdict == model.verdict
    if fitted is not None:  # an objective that is right to 1e-6 fixes a smooth minimum to the root of that
        assert_allclose(new_fitted, fitted, rtol=0, atol=2e-3 * max(1.0, np.abs(fitted).max()))


@pytest.mark.parametrize("change", CHANGES)
@settings(max_examples=24)
@given(model=models(LOSSES, "optimal"), data=st.data())
def test_a_fit_is_the_same(change, model, data):
    require_same_outcome(model, data.draw(st.builds(Units, **CHANGES[change])))


@pytest.mark.parametrize("change", ["columns", "constraints", "objective", "idle", "all"])
@settings(max_examples=12)
@given(model=models(["linear", "distance"], "optimal"), data=st.data())
def test_an_optimum_without_a_loss_is_the_same(change, model, data):
    require_same_outcome(model, data.draw(st.builds(Units, **CHANGES[change])))


@settings(max_examples=15)
@given(model=models([*LOSSES, "linear", "distance"], "infeasible"), units=st.builds(Units, **CHANGES["all"]))
def test_a_conflict_stays(model, units):
    require_same_outcome(model, units)


@given(model=models(["linear"], "unbounded", ["none", "l1"]), units=st.builds(Units, **CHANGES["all"]))
def test_a_ray_stays(model, units):
    require_same_outcome(model, units)


@given(model=models(["binomial", "probit"], "separated", ["none"]), units=st.builds(Units, **CHANGES["all"]))
def test_separation_stays(model, units):
    require_same_outcome(model, units)
