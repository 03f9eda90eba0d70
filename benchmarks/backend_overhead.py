"""Each backend through us, against the same solver called by hand, as a Markdown table. The target is at most 1.2x.

Both sides go from arrays to an answer; ours includes the verifier. The hand-written side is timed twice: at 1e-8,
about what we ask of the solver, and at the loosest power of ten whose answer passes the verifier at 1e-6, which is
found off the clock. A time is the mean over five seeds of the least CPU seconds of three repeats, on one thread.
Arguments select rows by backend or kind. In full this takes about five minutes.
"""

import runpy
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from chanceglm import bench
from chanceglm.bench.judge import find_reference, judge
from chanceglm.bench.records import Reference
from chanceglm.bench.reports import markdown_table

SOLVERS = Path(__file__).resolve().parents[1] / "solvers"
HAND_CVXPY = runpy.run_path(str(SOLVERS / "hand_cvxpy.py"))
HAND_SMOOTH = runpy.run_path(str(SOLVERS / "hand_smooth.py"))
TOLERANCE, OUR_SOLVER_TOLERANCE, REPEATS = 1e-6, 1e-8, 3
SEEDS = range(21, 26)  # a solver's steps vary by a third between equivalent forms of one problem
CONIC_CASES = [("slr", 200, 30), ("level", 1200, 12), ("cones", 1600, 12), ("hinge", 1500, 15), ("poisson", 2500, 15)]
CASES = {
    "clarabel": [*CONIC_CASES, ("lasso", 60, 1200)],
    "ecos": [*CONIC_CASES, ("lasso", 60, 1200)],
    "scs": [("slr", 150, 25), ("cones", 600, 8), ("hinge", 800, 10), ("poisson", 2500, 15), ("lasso", 60, 600)],
    "cvxopt": [("slr", 2000, 50), ("hinge", 300, 10), ("logistic", 60_000, 30)],
}


def cvxopt_hinge(options, X, S, y, level):
    """coneqp in (w, b, slack), with a sparse G and CVXOPT's own Newton solver."""
    from cvxopt import matrix, solvers

    (n, d), sign = X.shape, 2 * y - 1
    cones, offsets = np.zeros((n, d + 1, d + 1 + n)), np.zeros((n, d + 1))
    cones[:, 0], offsets[:, 0] = np.column_stack([sign[:, None] * X, sign, np.eye(n)]), -1.0
    cones[:, 1 + np.arange(d), np.arange(d)] = ndtri(level) * S
    G = -np.vstack([np.eye(n, d + 1 + n, d + 1), cones.reshape(n * (d + 1), -1)])
    h, dims = np.append(np.zeros(n), offsets), {"l": n, "q": [d + 1] * n, "s": []}
    P, q = np.diag(1.0 * (np.arange(d + 1 + n) < d)), 1.0 * (np.arange(d + 1 + n) > d)
    return solvers.coneqp(matrix(P), matrix(q), matrix(G), matrix(h), dims, options=options)


def cvxopt_logistic(options, X, y):
    """cp on the mean loss, with exact derivatives."""
    from cvxopt import matrix, solvers

    design = np.column_stack([X, np.ones(len(y))])

    def oracle(x=None, z=None):
        if x is None:
            return 0, matrix(0.0, (design.shape[1], 1))
        eta = design @ np.asarray(x).ravel()
        softplus = np.logaddexp(0, eta)
        p = np.exp(eta - softplus)
        first = (softplus.sum() - y @ eta) / len(y), matrix((p - y)[None, :] @ design / len(y))
        return first if z is None else (*first, matrix((design.T * (z[0] * p * (1 - p) / len(y))) @ design))

    return solvers.cp(oracle, options=options)


def by_hand(backend, case, arrays, tolerance):
    if backend != "cvxopt":
        peer = next(peer for peer in HAND_CVXPY["contestants"] if peer.name == f"hand-{backend}")
        plain = HAND_CVXPY["HandCvxpy"](backend, peer.tolerances, {}, **peer.options)
        return plain.solve(case, arrays, tol=tolerance, time_limit=None)
    if case.kind == "slr":
        return HAND_SMOOTH["HandCvxopt"]().solve(case, arrays, tol=tolerance, time_limit=None)
    options = {"show_progress": False, **dict.fromkeys(("abstol", "reltol", "feastol"), tolerance)}
    found = {"hinge": cvxopt_hinge, "logistic": cvxopt_logistic}[case.kind](options, **arrays)
    x, columns = np.asarray(found["x"]).ravel(), arrays["X"].shape[1]
    return bench.Answer({"w": x[:columns], "b": x[columns]})


def least_times(calls):
    """Taken in turn, so that a slow spell of the machine falls on all alike."""
    times = np.zeros((REPEATS, len(calls)))
    for repeat, k in np.ndindex(times.shape):
        began = time.process_time()
        calls[k]()
        times[repeat, k] = time.process_time() - began
    return times.min(axis=0)


def seconds(backend, case):
    """Through us, by hand at our solver tolerance, and by hand at the loosest that passes. NaN if none does."""
    arrays, reference = case.arrays(), Reference(case.name, **find_reference(case))
    hand = partial(by_hand, backend, case, arrays)

    def ours():
        if case.declare(**arrays).solve(backend).status != "optimal":
            raise RuntimeError(f"{backend} was not confirmed as optimal on {case.name}")

    passing = (
        t for t in 10.0 ** -np.arange(3, 11) if judge(case, arrays, hand(t), reference, TOLERANCE)["status"] == "solved"
    )
    if (loosest := next(passing, None)) is None:
        return [*least_times([ours, partial(hand, OUR_SOLVER_TOLERANCE)]), np.nan]
    return least_times([ours, partial(hand, OUR_SOLVER_TOLERANCE), partial(hand, loosest)])


def table_row(backend, shape):
    cases = [bench.generated(*shape, seed) for seed in SEEDS]
    ours, same, loosest = np.mean([seconds(backend, case) for case in cases], axis=0)
    times = [f"{ours:.3f}", f"{same:.3f}", f"{ours / same:.2f}", f"{loosest:.3f}", f"{ours / loosest:.2f}"]
    return [backend, cases[0].name, *times]


def main():
    chosen = [
        (backend, shape)
        for backend, shapes in CASES.items()
        for shape in shapes
        if all(part in f"{backend} {shape[0]}" for part in sys.argv[1:])
    ]
    heading = ["backend", "problem", "through us, s", "by hand, s", "ratio", "by hand, loosest tolerance, s", "ratio"]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        small = bench.generated("slr", 10, 3)
        for backend in {backend for backend, _ in chosen}:  # imports are off the clock
            small.declare(**small.arrays()).solve(backend)
        for line in markdown_table(heading, (table_row(*pair) for pair in chosen)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
