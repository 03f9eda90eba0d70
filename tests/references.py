"""Problems on real data and from the literature, with optima that other solvers computed.

`REFERENCES` maps an id to (build, optimum), where build() gives the Problem. `INFEASIBLE` maps an id to a build,
and `BRACKETED` to (build, exact optimum, optimum with the risk split), for the conservative bands.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import logit, ndtr

import chanceglm as cg
from tests.data import read_data


def standardised(frame):
    return ((frame - frame.mean()) / frame.std(ddof=0)).to_numpy()


def coefficients(width):
    return cg.Variable(width, name="w"), cg.Variable(name="b")


def named(problem, name):
    return next(variable for variable in problem.variables if variable.name == name)


@cache
def wdbc_data():
    table = read_data("wdbc.csv")
    means, errors = table.filter(regex="^mean_"), table.filter(regex="_error$")
    return standardised(means), errors.to_numpy() / means.std(ddof=0).to_numpy(), table["malignant"].to_numpy()


def wdbc(case):
    X, S, y = wdbc_data()
    (w, b), xi, sign = coefficients(10), cg.Variable(len(y), name="xi"), 2 * y - 1
    x = (cg.Moments if case == "1b-moments" else cg.Normal)(X, std=S)
    loss, ridge = cg.Binomial().loss(y, X @ w + b), 0.5 * cg.sum_squares(w)
    band = cg.Prob(abs(x.noise @ w) <= 1.0, name="band") >= 0.95
    margin = [xi >= 0, cg.Prob(sign * (x @ w + b) >= 1 - xi, name="margin") >= 0.95]
    return cg.Problem(
        *{
            "1.0": (loss, []),
            "1a": (loss, [band]),
            "1a-l1": (loss + 0.1 * cg.l1(w), [band, w[0] >= 0]),
            "1b": (cg.sum(xi) + ridge, margin),
            "1b-moments": (cg.sum(xi) + ridge, margin),
            "1b-hinge": (cg.Hinge().loss(y, x @ w + b, level=0.95) + ridge, []),
            "1b-ball": (cg.sum(xi), [*margin, cg.norm(w) <= 1]),
            "1c": (cg.Binomial().loss(y, x @ w + b, level=0.95) + ridge, []),
            "1d": (ridge, [cg.Prob(sign * (x @ w + b) >= 1, name="margin") >= 0.95]),
        }[case]
    )


@cache
def framingham_data():
    table = read_data("framingham.csv")
    exams = [
        np.column_stack([
            table["AGE"],
            table["SMOKE"],
            np.log((table[f"SBP{exam}1"] + table[f"SBP{exam}2"]) / 2 - 50),
            np.log(table[f"CHOLEST{exam}"]),
        ])
        for exam in (2, 3)
    ]  # fmt: skip
    return exams, table["FIRSTCHD"].to_numpy()


def framingham(case):
    exams, y = framingham_data()
    kind, _, split = case.partition("-")
    x = (cg.Moments if kind in ("2b", "2c") else cg.Normal).from_replicates(exams)
    w, b = coefficients(4)
    events = {
        "2a": abs(x.noise @ w) <= 0.25,
        "2b": abs(x.noise @ w) <= 0.25,
        "2c": cg.between(logit(0.01), x @ w + b, logit(0.4)),
        "2d": cg.between(logit(0.01), x @ w + b, logit(0.4)),
        "2e": cg.between(logit(0.02), cg.Normal.fit(x.mean) @ w + b, logit(0.2)),
    }
    constraints = [cg.Prob(events[kind], method=split or None) >= 0.95] if kind in events else []
    return cg.Problem(cg.Binomial().loss(y, x.mean @ w + b), constraints)


@cache
def insurance_data():
    table = read_data("car_insurance.csv")
    factors = table[["veh_body", "veh_age", "gender", "area", "agecat"]].astype(str)
    return table, factors, pd.get_dummies(factors, drop_first=True, dtype=float).to_numpy()


def insurance(case, all_rows=False):
    """Unless `all_rows`, the loss is on the 2340 distinct rows, with a constant that makes it the same."""
    table, factors, X = insurance_data()
    (w, b), y, exposure = coefficients(26), table["numclaims"].to_numpy(), table["exposure"].to_numpy()
    if all_rows:
        loss = cg.Poisson().loss(y, X @ w + b + np.log(exposure))
    else:
        cell = factors.groupby(list(factors)).ngroup().to_numpy()
        claims, years, first = np.bincount(cell, y), np.bincount(cell, exposure), np.unique(cell, return_index=True)[1]
        loss = cg.Poisson().loss(claims, X[first] @ w + b + np.log(years))
        loss += claims @ np.log(years) - y @ np.log(exposure)
    if case == "3.0":
        return cg.Problem(loss)
    x = {"3a": cg.Normal, "3b": cg.Moments}.get(case, cg.Empirical).fit(X, by=table["area"])
    cap = cg.Prob(x @ w + b <= np.log(0.19), method="scenario" if case == "3d" else None, name="cap") >= 0.95
    return cg.Problem(loss, [cap])


class InverseGaussian(cg.Family):
    domain = (0.0, np.inf)

    def value(self, y, eta):
        return y * eta / 2 - np.sqrt(eta)

    def derivatives(self, y, eta):
        return y / 2 - 0.5 / np.sqrt(eta), 0.25 * eta**-1.5

    def mean(self, eta):
        return eta**-0.5

    def cvxpy_form(self, cp, y, eta):
        return cp.multiply(y / 2, eta) - cp.sqrt(eta)


class NegativeLog(cg.Family):
    domain = (0.0, np.inf)

    def value(self, y, eta):
        return -np.log(eta)

    def derivatives(self, y, eta):
        return -1 / eta, eta**-2.0

    def cvxpy_form(self, cp, y, eta):
        return -cp.log(eta)


def lime(case):
    table = read_data("lime.csv")
    y, origin = table["Foliage"].to_numpy(), table["Origin"]
    X = np.column_stack([np.log(table["DBH"]), np.log(table["Age"]), origin == "Natural", origin == "Planted"])
    (w, b), shape = coefficients(4), cg.Variable(name="k")
    eta, random = X @ w + b, cg.Normal.fit(X, by=origin) @ w + b
    foliage = cg.Gamma().response(np.array([np.log(30), np.log(60), 0, 1]) @ w + b, dispersion=0.5)
    gamma, inverse = cg.Gamma().loss(y, eta), InverseGaussian().loss(y, eta)
    log_logistic = 2 * cg.Binomial().loss(np.full(len(y), 0.5), shape * np.log(y) - eta)
    log_logistic += len(y) * NegativeLog().loss([0.0], shape)
    objective, events = {
        "4.0": (gamma, []),
        "4a": (gamma, [random <= np.log(5)]),
        "4b": (gamma, [foliage <= 12]),
        "4c.0": (inverse, []),
        "4c": (inverse, [random >= 1 / 25]),
        "4d.0": (log_logistic, []),
        "4d": (log_logistic, [random <= shape * np.log(5)]),
    }[case]
    return cg.Problem(objective, [cg.Prob(event) >= 0.95 for event in events])


def heart_failure(case, level=0.9):
    table = read_data("heart_failure.csv")
    X, y, sex = standardised(table.drop(columns=["time", "DEATH_EVENT"])), table["DEATH_EVENT"], table["sex"]
    (w, b), threshold = coefficients(11), logit(0.25)
    died, lived = cg.Normal.fit(X[y == 1], by=sex[y == 1]), cg.Normal.fit(X[y == 0])
    constraints = [cg.Prob(died @ w + b >= threshold + 0.1 * (case == "5d"), name="sensitivity") >= level]
    if case == "5b":
        score = cg.Normal.fit(X, by=sex) @ w + b
        constraints.append(cg.Mean(score[0]) == cg.Mean(score[1]))
    if case in ("5c", "5d"):
        constraints.append(cg.Prob(lived @ w + b <= threshold, name="specificity") >= 0.6)
    return cg.Problem(cg.Binomial().loss(y, X @ w + b), constraints)


def cattle_feed(level=0.95):
    mix = cg.Variable(4, name="mix")
    protein = cg.Normal([12.0, 11.9, 41.8, 52.1], std=np.sqrt([0.28, 0.19, 20.5, 0.62]))
    fat = np.array([2.3, 5.6, 11.1, 1.3]) @ mix >= 5
    enough = cg.Mean(protein @ mix) >= 21 if level is None else cg.Prob(protein @ mix >= 21) >= level
    return cg.Problem(np.array([24.55, 26.75, 39.0, 40.5]) @ mix, [mix >= 0, cg.sum(mix) == 1, fat, enough])


def scalar_gaussian(means=(0.0,), variance=1.0):
    z = cg.Variable(name="z")
    return cg.Problem(z, [cg.Prob(z * cg.Normal(mean, cov=variance) >= -1) >= 0.95 for mean in means])


def gaussian_quantile():
    t = cg.Variable(name="t")
    return cg.Problem(-t, [cg.Prob(cg.Normal(0.0, std=2.0) >= t) >= 0.95])


def portfolio():
    i, share, t = np.arange(1, 151), cg.Variable(150, name="share"), cg.Variable(name="t")
    returns = cg.Normal(1.15 + 0.05 * i / 150, std=0.05 / 450 * np.sqrt(2 * i * 150 * 151))
    return cg.Problem(-t, [share >= 0, cg.sum(share) == 1, cg.Prob(returns @ share >= t) >= ndtr(1.5)])


def _cases(build, optima):
    return {case: (partial(build, case), optimum) for case, optimum in optima.items()}


REFERENCES = {
    **_cases(wdbc, {"1.0": 73.0652092, "1a": 184.294657, "1a-l1": 184.471389, "1b": 158.744699}),
    **_cases(wdbc, {"1b-hinge": 158.744699, "1b-moments": 264.600091, "1b-ball": 164.383316, "1c": 154.103322}),
    **_cases(framingham, {"2.0": 407.441618, "2a": 411.315039, "2b": 418.957931, "2b-split": 421.211931}),
    **_cases(framingham, {"2c": 413.329944, "2c-split": 414.952611, "2d-split": 410.988198, "2e-split": 409.926459}),
    **_cases(insurance, {"3.0": 17157.7355, "3a": 17166.5578, "3b": 17203.0321, "3c": 17170.6649, "3d": 17179.2917}),
    **_cases(lime, {"4.0": 452.277974, "4a": 461.045598, "4b": 452.485750, "4c.0": -167.336559, "4c": -162.609794}),
    **_cases(lime, {"4d.0": 381.281395, "4d": 396.758834}),
    **_cases(heart_failure, {"5a": 152.190378, "5b": 152.257387, "5c": 191.483719}),
    **{
        f"5a-{level}": (partial(heart_failure, "5a", level), optimum)
        for level, optimum in {0.5: 147.140353, 0.8: 147.181581, 0.95: 158.235146, 0.99: 167.270876}.items()
    },
    "5c-0.95": (partial(heart_failure, "5c", 0.95), 191.483719),
    "cattle": (cattle_feed, 29.89429068),
    "cattle-rounded": (partial(cattle_feed, ndtr(1.645)), 29.894378),
    "cattle-means": (partial(cattle_feed, None), 28.94264765),
    "scalar": (scalar_gaussian, -0.60795683),
    "scalar-robust": (partial(scalar_gaussian, (-1.0, 1.0), 1.05), -1 / (1 + np.sqrt(1.05) * 1.6448536269514722)),
    "quantile": (gaussian_quantile, 3.28970725),
    "portfolio": (portfolio, -1.15),
}
BRACKETED = {
    "2d": (partial(framingham, "2d"), 410.691232, 410.988198),
    "2e": (partial(framingham, "2e"), 409.91067, 409.926459),
}
INFEASIBLE = {"1d": partial(wdbc, "1d"), "5d": partial(heart_failure, "5d", 0.95)}
