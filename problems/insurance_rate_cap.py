"""Claim rates for 67856 car policies, with a cap that 95% of each area's policies must meet.

The data are from de Jong and Heller (2008). "normal" treats an area's rating factors as normal, which is only an
approximation for indicators; "moments" and "cvar" are guarantees.
"""

import numpy as np
import pandas as pd

import chanceglm as cg

CAP = 0.19  # claims per year

data = cg.datasets.load("car_insurance")
factors = data[["veh_body", "veh_age", "gender", "area", "agecat"]].astype("category")
design = pd.get_dummies(factors, drop_first=True, dtype=float)
X, claims, area = design.to_numpy(), data["numclaims"].to_numpy(), data["area"]

w, b = cg.Variable(X.shape[1], name="w", labels=design.columns), cg.Variable(name="b")
LAWS = {"normal": cg.Normal.fit, "moments": cg.Moments.fit, "cvar": cg.Empirical}


def build(law: str = "normal") -> cg.Problem:
    policy = LAWS[law](X, by=area)
    return cg.Problem(
        cg.Poisson().loss(claims, X @ w + b + np.log(data["exposure"].to_numpy())),
        [cg.Prob(policy @ w + b <= np.log(CAP), name="rate cap") >= 0.95],
    )


if __name__ == "__main__":
    solutions = {law: build(law).solve() for law in LAWS}
    rates = pd.DataFrame({law: np.exp(X @ np.asarray(fit[w]) + fit[b]) for law, fit in solutions.items()})
    print(f"Share of policies rated at most {CAP} claims a year")
    print((rates <= CAP + 1e-7).groupby(area).mean().round(4), end="\n\n")
    print(solutions["cvar"].summary())
