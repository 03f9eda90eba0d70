"""Time stochastic logistic regression: its searches against CVXOPT, a default fit, and growth with the rows.

python benchmarks/slr_search.py [--quick] [--cpu]
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
from cvxopt import matrix, solvers
from scipy.special import expit
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import chanceglm as cg
from chanceglm.bench.reports import markdown_table
from chanceglm.estimators.slr.band import Band, BandSettings
from chanceglm.estimators.slr.grouping import make_grouping
from chanceglm.estimators.slr.rows import TrainingRows
from chanceglm.estimators.slr.searches import anneal, follow_path
from chanceglm.language.partitions import Partitions


def with_cvxopt(band):
    """Algorithm 1 by hand, at its best: the means substituted, and each band one smooth row, w'Vw <= ratio^2."""
    means, covariances, labels = band.means, band.covariances, band.labels

    def solve(ratio):
        def F(x=None, z=None):
            if x is None:
                return len(labels), matrix(0.0, (means.shape[1], 1))
            w = np.array(x).ravel()
            eta, pulls = means @ w, covariances @ w
            p = expit(eta)
            values = matrix(np.append(np.logaddexp(0, eta).sum() - labels @ eta, pulls @ w - ratio**2))
            gradients = matrix(np.vstack([(p - labels) @ means, 2 * pulls]))
            if z is None:
                return values, gradients
            curvature = z[0] * (means.T * p * (1 - p)) @ means + 2 * np.tensordot(np.ravel(z[1:]), covariances, 1)
            return values, gradients, matrix(curvature)

        return np.array(solvers.cp(F, options={"show_progress": False})["x"]).ravel()

    return solve


def with_cvxopt_as_printed(band):
    """Algorithm 1 on the paper's P4: a variable for each group's logit, tied to the mean, and a cone for each band."""
    (count, width), labels = band.means.shape, band.labels
    factors = band.random_rows.dense_factors()
    cones = np.zeros((count, 1 + factors.shape[1], width + count))
    cones[:, 1:, :width] = factors
    G, A = matrix(cones.reshape(-1, width + count)), matrix(np.hstack([band.means, -np.eye(count)]))
    dims = {"l": 0, "q": [cones.shape[1]] * count, "s": []}

    def F(x=None, z=None):
        if x is None:
            return 0, matrix(0.0, (width + count, 1))
        eta = np.array(x).ravel()[width:]
        p = expit(eta)
        value, gradient = np.logaddexp(0, eta).sum() - labels @ eta, matrix(np.append(np.zeros(width), p - labels)).T
        if z is None:
            return float(value), gradient
        return float(value), gradient, matrix(np.diag(np.append(np.zeros(width), z[0] * p * (1 - p))))

    def solve(ratio):
        h = matrix(np.tile(ratio * np.eye(cones.shape[1])[0], count))
        found = solvers.cp(F, G, h, dims, A, matrix(0.0, (count, 1)), options={"show_progress": False})
        return np.array(found["x"]).ravel()[:width]

    return solve


def timed(work, clock, repeats):
    """The least time of some runs, and the result."""
    times = []
    for _ in range(repeats):
        began, result = clock(), work()
        times.append(clock() - began)
    return min(times), result


def table_of(name, target):
    table = cg.datasets.load(name)
    return table.drop(columns=target).to_numpy(float), table[target].factorize(sort=True)[0].astype(float)


def search_rows(name, target, kind, count, steps, measure):
    rows = TrainingRows.scored(Partitions([table_of(name, target)]), C=1.0)
    groups, _ = make_grouping(kind, rows, [count], seed=0)(count)
    settings = BandSettings(rows.first_fit, np.linalg.cholesky(rows.curvature, upper=True), False, "auto")

    def annealed(solver):
        return anneal(solver(Band(groups, settings)), rows.losses, 0.855, steps, np.random.default_rng(0))

    searches = {
        "annealing": partial(annealed, lambda band: band.coefficients),
        "path": lambda: follow_path(Band(groups, settings), rows.losses, 0.855),
        "annealing on cvxopt, P4 as printed": partial(annealed, with_cvxopt_as_printed),
        "annealing on cvxopt, reduced by hand": partial(annealed, with_cvxopt),
    }
    found = {title: measure(search, repeats=1 if "cvxopt" in title else 5) for title, search in searches.items()}
    for title, (seconds, trials) in found.items():
        loss, ratio = min(trial.loss for trial in trials), seconds / found["annealing"][0]
        yield [f"{name}, {count} {kind} groups", title, f"{seconds:.3f}", f"{ratio:.1f}", f"{loss:.7f}"]


def default_rows(measure):
    X, y = table_of("heart_failure", "DEATH_EVENT")
    for title, rows in (("standardised", scale(X)), ("raw", X)):
        ours, _ = measure(partial(cg.StochasticLogisticRegression().fit, rows, y), repeats=7)
        with warnings.catch_warnings(action="ignore"):  # on raw columns it does not converge
            theirs, _ = measure(partial(LogisticRegressionCV().fit, rows, y), repeats=7)
        yield [title, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.2f}"]


def growth_rows(sizes, measure):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((sizes[-1], 30))
    y = rng.logistic(size=len(X)) < X @ rng.normal(scale=0.4, size=30)
    for size in sizes:
        seconds, _ = measure(partial(cg.StochasticLogisticRegression().fit, X[:size], y[:size]), repeats=2)
        yield [f"{size} x 30", f"{seconds:.2f}", f"{1e6 * seconds / size:.2f}"]


def show(heading, rows):
    print(*markdown_table(heading, rows), "", sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="short searches and few rows")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    options = parser.parse_args()
    measure = partial(timed, clock=time.process_time if options.cpu else time.perf_counter)
    cases = [  # those of the paper's Tables 4 and 5 that have one optimum
        ("heart_failure", "DEATH_EVENT", "quantile", 25),
        ("rice", "Class", "kmeans", 12),
        ("rice", "Class", "quantile", 31),
    ]
    steps, sizes = (5, [1000, 2000]) if options.quick else (100, [125_000, 250_000, 500_000, 1_000_000])
    searches = [row for case in cases for row in search_rows(*case, steps, measure)]
    show(["groups", "search", "seconds", "over our annealing", "training loss"], searches)
    show(["heart failure", "default fit, s", "LogisticRegressionCV, s", "ratio"], default_rows(measure))
    show(["default fit", "seconds", "seconds per million rows"], growth_rows(sizes, measure))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
