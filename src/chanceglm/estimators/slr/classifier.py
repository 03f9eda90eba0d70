"""The scikit-learn face of stochastic logistic regression."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from chanceglm.backends.base import Backend
from chanceglm.formulations.slr import SLRProblem
from chanceglm.language.pooling import Tally


class StochasticLogisticRegression(ClassifierMixin, BaseEstimator):
    """Logistic regression on the means of groups of rows, each held within a band with probability `beta`."""

    def __init__(
        self,
        n_groups: Any = "auto",
        *,
        grouping: str = "quantile",
        search: str = "path",
        alpha: float | None = None,
        beta: float = 0.855,
        group_weights: str = "equal",
        backend: str | Backend = "auto",
        progress: bool | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_groups = n_groups
        self.grouping = grouping
        self.search = search
        self.alpha = alpha
        self.beta = beta
        self.group_weights = group_weights
        self.backend = backend
        self.progress = progress
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64)
        self.classes_, labels = np.unique(y, return_inverse=True)
        scaler = StandardScaler().fit(X)
        Z = np.column_stack([scaler.transform(X), np.ones(len(X))])
        scores = LogisticRegression().fit(Z[:, :-1], labels).predict_proba(Z[:, :-1])[:, 1]
        ranks, records, fits = np.argsort(np.argsort(scores)), [], []
        z = ndtri((1 + self.beta) / 2)
        for count in range(1, min(30, len(X) // 2) + 1) if self.n_groups == "auto" else [self.n_groups]:
            codes = ranks * count // len(X)
            groups = Tally.of(Z, codes)
            for alpha in (1.0, 4.5) if self.alpha is None else [self.alpha]:
                targets = np.bincount(codes, scores) / groups.sizes
                problem = SLRProblem(groups.means, groups.covariances, targets, alpha, self.beta)
                fits.append(problem.solve(self.backend)[problem.w])
                eta = Z @ fits[-1]
                records.append((count, alpha, self.beta, alpha / z, np.mean(np.logaddexp(0, eta) - labels * eta)))
        self.history_ = pd.DataFrame(records, columns=["n_groups", "alpha", "beta", "ratio", "train_loss"])
        best = int(self.history_["train_loss"].argmin())
        self.n_groups_, self.alpha_, self.beta_, self.ratio_, self.train_loss_ = records[best]
        self.coef_ = fits[best][None, :-1] / scaler.scale_
        self.intercept_ = fits[best][-1:] - self.coef_ @ scaler.mean_
        return self

    def decision_function(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: Any) -> Any:
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> Any:
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]
