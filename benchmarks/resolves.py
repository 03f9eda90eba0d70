"""The speed of solving again at a new value of a Parameter, against each target, as a Markdown table.

Both sides run in this process on one thread, in turns, and the least CPU time of each counts. Our answers are verified
inside that time; every objective of the other side is then checked against ours. This takes under a minute.
"""

import argparse
import runpy
import time
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

import chanceglm as cg
from chanceglm import bench
from chanceglm.bench.generators import LEVEL
from chanceglm.bench.reports import markdown_table

SmoothSlr = runpy.run_path(str(Path(__file__).resolve().parents[1] / "solvers" / "hand_smooth.py"))["SmoothSlr"]
TARGET = 2.0
AGREEMENT = 1e-5  # between the two sides' objectives, each of which aims at 1e-6
LEVELS = np.linspace(0.8, LEVEL, 20).tolist()


def objectives(solutions):
    if any(solution.status != "optimal" for solution in solutions):
        raise cg.SolveError("a value was not confirmed as optimal")
    return [solution.objective for solution in solutions]


def portfolio(seed):
    """The best mean return of 40 assets, with a loss of more than 5% kept unlikely, at 100 levels."""
    rng = np.random.default_rng(seed)
    loadings, mean = rng.normal(0.0, 0.06, (40, 5)), rng.uniform(0.02, 0.12, 40)
    covariance = loadings @ loadings.T + np.diag(rng.uniform(0.1, 0.3, 40) ** 2)
    levels = np.linspace(0.8, 0.99, 100).tolist()

    def ours():
        w, level = cg.Variable(40), cg.Parameter(levels[0])
        safe = cg.Prob(cg.Normal(mean, cov=covariance) @ w >= -0.05) >= level
        return objectives(cg.Problem(-mean @ w, [safe, w >= 0, w.sum() == 1]).sweep(level, levels))

    def theirs():
        w, z, root = cp.Variable(40), cp.Parameter(nonneg=True), np.linalg.cholesky(covariance).T
        safe = z * cp.norm(root @ w) <= mean @ w + 0.05
        problem, found = cp.Problem(cp.Minimize(-mean @ w), [safe, w >= 0, cp.sum(w) == 1]), []
        for z.value in ndtri(levels):
            found.append(problem.solve(cp.CLARABEL))
        return found

    return ours, theirs


def at_any_level(kind, arrays):
    """A generated problem as a function of its level, with the rest declared once."""
    if kind == "slr":
        x = cg.Normal(arrays["means"], cov=arrays["covs"])
        w = cg.Variable(x.width, name="w")
        loss, band = cg.Binomial().loss(arrays["labels"], x.mean @ w), abs(x.noise @ w) <= arrays["alpha"]
        return lambda level: cg.Problem(loss, [cg.Prob(band) >= level])
    x, y = cg.Normal(arrays["X"], std=arrays["S"]), arrays["y"]
    w, b = cg.Variable(x.width, name="w"), cg.Variable(name="b")
    eta, ridge = x @ w + b, 0.5 * cg.sum_squares(w)
    if kind == "cones":
        loss, band = cg.Binomial().loss(y, cg.Mean(eta)), abs(x.noise @ w) <= arrays["width"]
        return lambda level: cg.Problem(loss, [cg.Prob(band) >= level])
    family = cg.Hinge() if kind == "hinge" else cg.Binomial()
    return lambda level: cg.Problem(family.loss(y, eta, level=level) + ridge)


def twenty_levels(kind, rows, columns, declares_once, seed):
    """A sweep from the arrays, and cold solves that start from the arrays or declare what does not change once."""
    arrays = bench.generated(kind, rows, columns, seed).arrays()

    def ours():
        level = cg.Parameter(LEVELS[0])
        return objectives(at_any_level(kind, arrays)(level).sweep(level, LEVELS, "native"))

    def theirs():
        declared = at_any_level(kind, arrays) if declares_once else None
        return objectives([(declared or at_any_level(kind, arrays))(level).solve("native") for level in LEVELS])

    return ours, theirs


def new_bands(rows, columns, seed):
    """Twenty half-widths, each 2% below the last. Both sides have solved the problem at the first beforehand."""
    arrays = bench.generated("slr", rows, columns, seed).arrays()
    widths = (arrays["alpha"] * 0.98 ** np.arange(1, 21)).tolist()
    alpha = cg.Parameter(arrays["alpha"])
    problem = cg.SLRProblem(**arrays | {"alpha": alpha})
    first = problem.solve("native")[problem.w]

    def theirs():
        w, found = first, []
        for width in widths:
            model = SmoothSlr(**arrays | {"alpha": width})
            w = warm_slsqp(model, w)
            found.append(model.loss(w)[0] * rows)
        return found

    return lambda: objectives(problem.sweep(alpha, widths, "native")), theirs


def warm_slsqp(model, start):
    bands = {"type": "ineq", "fun": lambda w: 1 - model.products(w) @ w, "jac": lambda w: -2 * model.products(w)}

    def loss(w):
        return tuple(10 * part for part in model.loss(w))  # so that the Hessian is near SLSQP's first guess, I

    return minimize(loss, start, jac=True, constraints=bands, method="SLSQP", options={"ftol": 1e-6}).x


def races():
    yield "portfolio-40", "cvxpy's Parameter and Clarabel", portfolio
    tall = [(kind, *shape) for kind in ("level", "cones", "hinge") for shape in ((5000, 20), (20_000, 30))]
    for kind, rows, columns in (("slr", 200, 30), ("slr", 500, 60), *tall):
        name, race = f"{kind}-{rows}x{columns}", partial(twenty_levels, kind, rows, columns)
        yield f"{name}/sweep", "20 cold solves, each from the arrays", partial(race, False)
        yield f"{name}/sweep-once", "the same, declaring once", partial(race, True)
    for rows, columns in ((200, 30), (500, 60), (2000, 60)):
        yield f"slr-{rows}x{columns}/band", "SLSQP from its last answer", partial(new_bands, rows, columns)


def cells(name, against, sides, repeats):
    seconds, found = np.empty((repeats, 2)), [None, None]
    for repeat, side in np.ndindex(repeats, 2):
        began = time.process_time()
        found[side] = sides[side]()
        seconds[repeat, side] = time.process_time() - began
    np.testing.assert_allclose(*found, rtol=AGREEMENT, err_msg=f"the two sides of {name} disagree")
    ours, theirs = seconds.min(axis=0)
    result = "met" if theirs >= TARGET * ours else "missed"
    return [name, against, f"{ours * 1e3:.0f} ms", f"{theirs * 1e3:.0f} ms", f"{theirs / ours:.2f}", result]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="parts of rows' names, such as portfolio, /sweep or /band")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    chosen = [race for race in races() if any(fnmatch(race[0], f"*{part}*") for part in options.rows or [""])]
    if not chosen:
        parser.error(f"no row has such a name; they are {', '.join(name for name, *_ in races())}")
    rows = (cells(name, against, prepare(options.seed), options.repeats) for name, against, prepare in chosen)
    with threadpool_limits(1):
        for line in markdown_table(
            ["problem", "against", "ours", "theirs", "times faster", f"target {TARGET:g}"], rows
        ):
            print(line, flush=True)


if __name__ == "__main__":
    main()
