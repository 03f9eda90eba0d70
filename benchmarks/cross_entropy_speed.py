"""Accuracy and speed of cross-entropy search, and of the SVM trajectory. Prints Markdown tables."""

import argparse
import runpy
import time
from pathlib import Path

import numpy as np
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import chanceglm as cg

COLON = runpy.run_path(str(Path(__file__).resolve().parents[1] / "problems" / "colon_lasso.py"))
TEXTBOOK_BEST = 18.63  # the least that another run of the textbook sampler has reached; the race goes at least this far


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def wide_problems(X, y):
    def lasso(X, y, ratio):
        return cg.LassoLogisticProblem(X, y, ratio * cg.LassoLogisticProblem.lam_max(X, y))

    for ratio in (0.1, 0.5, 0.01, 0.001):
        yield f"colon, {ratio} lam_max", lasso(X, y, ratio)
    tumours = cg.datasets.load("srbct")
    yield "SRBCT 83 x 2308, 0.05 lam_max", lasso(tumours.drop(columns="class"), tumours["class"] == "EWS", 0.05)
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(150, 3000)) + 0.7 * rng.normal(size=(150, 1))
    yield "random 150 x 3000, 0.1 lam_max", lasso(Z, Z[:, :10] @ rng.normal(size=10) > rng.logistic(size=150), 0.1)
    colon = lasso(X, y, 0.1)
    yield "colon, elastic net", cg.Problem(colon.objective + 5 * cg.sum_squares(colon.w))


def report_accuracy(X, y):
    print_head("problem", "optimum", "worst excess, 5 seeds", "non-zeros: exact", "ce", "median seconds")
    for name, problem in wide_problems(X, y):
        w = next(variable for variable in problem.variables if variable.name == "w")
        exact = problem.solve("clarabel", tol=1e-7)
        found, seconds = zip(*(timed(problem.solve, cg.CrossEntropyBackend(seed=k)) for k in range(5)), strict=True)
        counts = [np.count_nonzero(solution[w]) for solution in found]
        excess = max(solution.objective for solution in found) / exact.objective - 1
        support, sizes = np.count_nonzero(np.abs(exact[w]) > 1e-6), f"{min(counts)} to {max(counts)}"
        print_row(name, f"{exact.objective:.7f}", f"{excess:.1e}", support, sizes, f"{np.median(seconds):.2f}")


def report_race(X, y):
    """Both samplers on the same black-box function."""
    design, signs = np.column_stack([X, np.ones(len(y))]), 2.0 * y[:, None] - 1
    weights = np.append(np.full(X.shape[1], 0.1 * cg.LassoLogisticProblem.lam_max(X, y)), 0.0)

    def loss(points):
        return np.logaddexp(0.0, -signs * (design @ points)).sum(axis=0)

    def search(**options):
        return timed(cg.cross_entropy, loss, np.zeros(len(weights)), l1=weights, vectorized=True, **options)

    textbook, slow = search(sigma=0.1, seed=0, sampler="gaussian", maxiter=500)
    races = [search(sigma=0.1, seed=seed, target=min(textbook.fun, TEXTBOOK_BEST)) for seed in range(5)]
    sparse, fast = max(races, key=lambda race: race[1])
    print_head("colon, sampler", "objective", "non-zeros", "points", "seconds", "times sooner")
    for name, result, seconds in (("textbook, 500 x 1000", textbook, slow), ("sparse, slowest of 5", sparse, fast)):
        cells = f"{result.fun:.4f}", np.count_nonzero(result.x[:-1]), result.nfev
        print_row(name, *cells, f"{seconds:.2f}", f"{slow / seconds:.0f}")


def svc_loop(X, y):
    rests = ~np.eye(len(y), dtype=bool)
    return np.mean([SVC(kernel="linear").fit(X[rest], y[rest]).predict(X[~rest]) == y[~rest] for rest in rests])


def report_trajectory(X, y, every):
    order = np.argsort(-np.abs(X.T @ (y - y.mean())), kind="stable")
    ours, fast = timed(cg.loocv_trajectory, X, y, order)
    checked = np.arange(every // 2, len(order), every)
    theirs, slow = timed(lambda: [svc_loop(X[:, order[: k + 1]], y) for k in checked])
    print_head("colon, 2000 prefixes", "seconds", "times faster", "accuracies equal")
    print_row("SVC loop" + (f", from one prefix in {every}" if every > 1 else ""), f"{slow * every:.1f}", 1, "")
    equal = f"{np.sum(ours[checked] == theirs)} of {len(checked)}"
    print_row("loocv_trajectory", f"{fast:.1f}", f"{slow * every / fast:.0f}", equal)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=10, help="run the SVC loop on one prefix in so many; 1 for all")
    every = parser.parse_args().every
    X, y = (part.to_numpy() for part in COLON["genes_and_labels"]())
    with threadpool_limits(1):
        report_accuracy(X, y)
        report_race(X, y)
        report_trajectory(X, y, every)
