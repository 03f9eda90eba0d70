import pickle
from dataclasses import FrozenInstanceError
from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import special, stats
from sklearn.base import clone
from sklearn.metrics import hinge_loss, mean_pinball_loss, mean_tweedie_deviance

import chanceglm as cg

FAMILIES = [
    cg.Gaussian(),
    *(cg.Binomial(link) for link in ("logit", "probit", "cloglog")),
    cg.Poisson(),
    cg.NegativeBinomial(0.4),
    cg.Gamma(),
    cg.Tweedie(1.3),
    cg.Quantile(0.8),
    cg.Huber(0.7),
    cg.Hinge(),
    cg.Multinomial(),
]
ETA = np.linspace(-2.5, 2.0, 10)
COUNTS = np.array([0, 1, 0, 3, 2, 7, 0, 1, 12, 4.0])
LAWS = [
    (cg.Gaussian(), COUNTS - 2.5, 1.0, lambda eta, variance: stats.norm(eta, np.sqrt(variance))),
    (cg.Binomial(), COUNTS % 2, 1.0, lambda eta, _: stats.bernoulli(stats.logistic.cdf(eta))),
    (cg.Binomial("probit"), COUNTS % 2, 1.0, lambda eta, _: stats.bernoulli(stats.norm.cdf(eta))),
    (cg.Binomial("cloglog"), COUNTS % 2, 1.0, lambda eta, _: stats.bernoulli(stats.gumbel_l.cdf(eta))),
    (cg.Poisson(), COUNTS, 1.0, lambda eta, _: stats.poisson(np.exp(eta))),
    (cg.NegativeBinomial(0.4), COUNTS, 1.0, lambda eta, _: stats.nbinom(2.5, 1 / (1 + 0.4 * np.exp(eta)))),
    (cg.Gaussian(), COUNTS, 2.5, lambda eta, variance: stats.norm(eta, np.sqrt(variance))),
    (cg.Gamma(), COUNTS + 0.5, 0.5, lambda eta, phi: stats.gamma(1 / phi, scale=phi * np.exp(eta))),
]


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_built_in_families_keep_the_contract(family):
    assert {"derivatives", "pieces"} & set(cg.check_family(family))
    assert pickle.loads(pickle.dumps(family)) == clone(family, safe=False) == family
    with pytest.raises(FrozenInstanceError):
        family.domain = (0, 1)


@pytest.mark.parametrize(("family", "y", "dispersion", "law"), LAWS)
def test_losses_means_and_laws_agree_with_scipy(family, y, dispersion, law):
    def log_density(eta):
        frozen = law(eta, dispersion)
        return frozen.logpmf(y) if family.discrete else frozen.logpdf(y)

    change = family.value(y, ETA) - family.value(y, 0 * ETA)
    np.testing.assert_allclose(change / dispersion, log_density(0 * ETA) - log_density(ETA), atol=1e-10)
    np.testing.assert_allclose(family.mean(ETA), law(ETA, dispersion).mean())
    for value in (-0.5, 0.0, 0.7, 1.0, 3.5, np.inf):
        np.testing.assert_allclose(family.cdf(np.array(value), ETA, dispersion), law(ETA, dispersion).cdf(value))


def test_other_losses_agree_with_scipy_and_scikit_learn():
    assert cg.Quantile(0.8).value(COUNTS, ETA).mean() == pytest.approx(mean_pinball_loss(COUNTS, ETA, alpha=0.8))
    assert cg.Hinge().value(COUNTS % 2, ETA).mean() == pytest.approx(hinge_loss(COUNTS % 2, ETA))
    np.testing.assert_allclose(cg.Huber(0.7).value(COUNTS, ETA), special.huber(0.7, COUNTS - ETA))
    deviances = [mean_tweedie_deviance(COUNTS, np.exp(eta), power=1.3) for eta in (ETA, 0 * ETA)]
    losses = [cg.Tweedie(1.3).value(COUNTS, eta).mean() for eta in (ETA, 0 * ETA)]
    assert 2 * (losses[0] - losses[1]) == pytest.approx(deviances[0] - deviances[1])
    eta, classes = np.outer(ETA, [1, -300, 2]), COUNTS % 3
    expected = -special.log_softmax(eta, axis=1)[np.arange(10), classes.astype(int)]
    np.testing.assert_allclose(cg.Multinomial().value(classes, eta), expected, atol=1e-14)


@pytest.mark.parametrize(("power", "mean", "dispersion"), [(1.5, 1, 2), (1.1, 30, 0.5), (1.9, 5, 1), (1.5, 4e4, 0.1)])
def test_tweedie_law_agrees_with_simulated_claims(power, mean, dispersion):
    rng = np.random.default_rng(0)
    claims = rng.poisson(mean ** (2 - power) / (dispersion * (2 - power)), 200_000)
    total = rng.gamma(claims * (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1))
    values = np.array([-1, 0, *np.quantile(total, [0.05, 0.5, 0.95])])
    observed = (total[:, None] <= values).mean(axis=0)
    np.testing.assert_allclose(cg.Tweedie(power).cdf(values, np.log(mean), dispersion), observed, atol=4e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", FAMILIES[:8], ids=repr)
def test_far_tails_are_finite_and_silent(family):
    eta = np.array([-700, -40, -0.0, 40, 700.0])
    for y in (np.ones(5), np.zeros(5) + isinstance(family, cg.Gamma)):
        first, second = family.derivatives(y, eta)
        assert np.isfinite([family.value(y, eta), first, second]).all() and (second >= 0).all()
        assert (np.diff(first) >= -np.spacing(np.abs(first[1:]))).all()
    assert (np.diff(family.cdf(np.array(0.5), eta, np.array(1.0))) <= 0).all()


@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize("eta", [-60, -8, -6.5, 0.1, 4])
@pytest.mark.parametrize("y", [0, 1])
def test_tiny_losses_and_derivatives_keep_their_digits(link, eta, y):
    def exact(at):
        failure = 1 / (1 + at.exp()) if link == "logit" else (-at.exp()).exp()
        return -(1 - failure if y else failure).ln()

    with localcontext(prec=150):
        step = Decimal("1e-20")
        below, at, above = (exact(Decimal(eta) + sign * step) for sign in (-1, 0, 1))
        expected = [float(part) for part in (at, (above - below) / (2 * step), (above - 2 * at + below) / step**2)]
    arguments = np.array([y], dtype=float), np.array([eta], dtype=float)
    given = np.ravel([cg.Binomial(link).value(*arguments), *cg.Binomial(link).derivatives(*arguments)])
    np.testing.assert_allclose(given, expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("family", "bad"),
    [
        (cg.Binomial(), -1),
        (cg.Binomial(), 2),
        (cg.Hinge(), 0.5),
        (cg.Poisson(), -1),
        (cg.Gamma(), 0),
        (cg.Tweedie(), -0.1),
        (cg.Multinomial(), 1.5),
    ],
)
def test_bad_targets_name_their_row(family, bad):
    with pytest.raises(ValueError, match=f"y must be .* row 2 is {bad}"):
        family.check_targets(np.array([1.0, 1.0, bad]))


@pytest.mark.parametrize(
    ("family", "name", "bad"),
    [
        (cg.Binomial, "link", "log"),
        (cg.NegativeBinomial, "alpha", 0),
        (cg.Tweedie, "power", 2),
        (cg.Quantile, "level", np.nan),
        (cg.Huber, "delta", "1"),
    ],
)
def test_bad_settings_are_named(family, name, bad):
    with pytest.raises((ValueError, TypeError), match=f"{name} must be"):
        family(**{name: bad})


def test_a_law_without_dispersion_refuses_one():
    with pytest.raises(ValueError, match="dispersion must be 1 for Poisson"):
        cg.Poisson().cdf(COUNTS, ETA, np.array(2.0))
