"""detect_separation against firthmodels, its memory, and what the test of existence adds to a fit.

Run with OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1. Our times are the best of three and include the separated rows;
firthmodels, which gives only the verdict and the signs, runs once.
"""

import time
import tracemalloc
from importlib.util import find_spec

import numpy as np

import chanceglm as cg
from chanceglm.backends.registry import get_backend
from chanceglm.diagnosis.existence import require_attained


def best(function, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = function()
        times.append(time.perf_counter() - start)
    return min(times), value


def binary(n, d, kind):
    """X, y and the rows that are separated by construction."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    eta = X @ rng.normal(size=d) * 2 / d**0.5
    if kind == "complete":
        return X, (eta > 0).astype(int), np.ones(n, dtype=bool)
    y, rare = (eta + rng.logistic(size=n) > 0).astype(int), np.zeros(n, dtype=bool)
    if kind == "quasi-complete":
        rare = rng.random(n) < 0.01
        X[:, -1], y[rare] = rare, 1
    return X, y, rare


def classes(n, d, count, kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    eta = X @ rng.normal(size=(d, count)) * 2 / d**0.5
    y = (eta + (kind == "overlap") * rng.gumbel(size=eta.shape)).argmax(axis=1)
    return X, y, np.full(n, kind != "overlap")


def detect(X, y):
    result = cg.detect_separation(X, y)
    return result.kind, result.separated_rows


def checked(label, kind, X, y, rows):
    seconds, found = best(lambda: detect(X, y))
    if found[0] != kind or (found[1] != rows).any():
        raise SystemExit(f"wrong answer on {label}, {kind}")
    return seconds


def detection():
    print("| data | verdict | separated rows | chanceglm (s) | firthmodels (s) | ratio |\n|---|---|---|---|---|---|")
    for n, d, kind in [*((100_000, 50, k) for k in ("overlap", "quasi-complete", "complete")), (62, 2000, "complete")]:
        X, y, rows = binary(n, d, kind)
        ours, peer = checked(f"{n} x {d}", kind, X, y, rows), "refuses p > n | " if n < d else "not installed | "
        if n > d and find_spec("firthmodels"):
            from firthmodels import detect_separation

            theirs = best(lambda X=X, y=y: detect_separation(X, y), 1)[0]
            peer = f"{theirs:.2f} | {theirs / ours:.0f}"
        print(f"| {n} x {d} | {kind} | {rows.sum()} | {ours:.4f} | {peer} |", flush=True)
    for kind in ("overlap", "complete"):
        X, y, rows = classes(20_000, 30, 10, kind)
        ours = checked("10 classes", kind, X, y, rows)
        print(f"| 20000 x 30, 10 classes | {kind} | {rows.sum()} | {ours:.4f} | binary only | |", flush=True)


def memory():
    print("\n| 1000000 x 50 | time (s) | peak memory beyond X, in copies of X |\n|---|---|---|")
    for kind in ("overlap", "quasi-complete", "complete"):
        X, y, _ = binary(1_000_000, 50, kind)
        tracemalloc.start()
        seconds, (found, _) = best(lambda X=X, y=y: detect(X, y), 1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {found} | {seconds:.2f} | {peak / X.nbytes:.2f} |", flush=True)


def fits():
    for n, d in ((300, 12), (20_000, 30), (100_000, 50)):
        X, y, _ = binary(n, d, "overlap")
        w, b = cg.Variable(d), cg.Variable()
        loss = cg.Binomial().loss(y, X @ w + b)
        yield f"logistic, {n} x {d}", cg.Problem(loss)
        yield f"ridge logistic, {n} x {d}", cg.Problem(loss + cg.sum_squares(w))
        counts = np.random.default_rng(1).poisson(np.exp(X[:, 0] / 2))
        yield f"Poisson, {n} x {d}", cg.Problem(cg.Poisson().loss(counts, X @ w + b))
        if n <= 20_000:
            x = cg.Normal(X, std=np.random.default_rng(2).uniform(0.05, 0.2, X.shape))
            yield f"logistic at a level, {n} x {d}", cg.Problem(cg.Binomial().loss(y, x @ w + b, level=0.9))
    X, y, _ = classes(20_000, 30, 10, "overlap")
    W, b = cg.Variable((30, 10)), cg.Variable(10)
    yield "10 classes, 20000 x 30", cg.Problem(cg.Multinomial().loss(y, X @ W + b))


def overhead():
    print("\n| fit | solve (ms) | of which the test (ms) | added to the fit |\n|---|---|---|---|")
    for label, problem in fits():
        total = best(lambda problem=problem: cg.Problem(problem.objective).solve())[0]
        compiled = problem.compiled
        x = get_backend("native").solve(compiled.program, tol=1e-6, time_limit=None, start=None).x
        test = best(lambda compiled=compiled, x=x: require_attained(compiled, x))[0]
        print(f"| {label} | {1e3 * total:.2f} | {1e3 * test:.3f} | {test / (total - test):.1%} |", flush=True)


if __name__ == "__main__":
    detection()
    memory()
    overhead()
