"""skglm: proximal Newton on a working set. The warm-up pays for Numba's compiling."""

from chanceglm.bench import Answer, Contestant


class Skglm(Contestant):
    name, kinds, packages, retries = "skglm", ("lasso",), ("skglm",), 3

    def solve(self, case, arrays, *, tol, time_limit):
        from skglm import SparseLogisticRegression

        X, y = arrays["X"], arrays["y"]
        model = SparseLogisticRegression(alpha=arrays["lam"] / len(y), tol=100 * tol, max_iter=100).fit(X, y)
        return Answer({"w": model.coef_, "b": model.intercept_}, iterations=model.n_iter_)


contestants = [Skglm()]
