"""The model that an estimator is about to fit, as its constraints see it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chanceglm.estimators.units import in_column_order
from chanceglm.families import Family
from chanceglm.language.expressions import Expression, Variable
from chanceglm.language.inputs import numbers, per_row
from chanceglm.language.labels import labels_of
from chanceglm.language.laws import Empirical, Moments, Normal
from chanceglm.language.random_rows import RandomRows
from chanceglm.program import Array

LAWS: dict[str, Any] = {"normal": Normal, "moments": Moments, "empirical": Empirical}


@dataclass(frozen=True, eq=False)
class GLMModel:
    """The training data and the variables. Rows of zero weight are gone; `rows` numbers those that are left.

    `w` is `(d,)` and `b` a scalar, or `(d, K)` and `(K,)` for more than two classes. Without an intercept `b` is 0.
    For a classifier, `y` holds positions in `classes`. What `fit` was not given is None.
    """

    family: Family
    X: Any
    y: Array
    w: Variable
    b: Variable | float
    rows: Array
    classes: Array | None
    sample_weight: Array | None
    offset: Array | None
    errors: Array | None
    by: Array | None
    _given_X: Any = None  # with its labels
    _given_rows: int = 0

    @cached_property
    def eta(self) -> Expression:
        """Each row's predictor, offset included."""
        return self.shifted(self.w.premultiplied(self.X))

    def shifted(self, score: Any, column: int | None = None) -> Any:
        """A score such as x @ w, plus the intercept and the offset; of one class, if `column` is given."""
        if isinstance(self.b, Variable):
            score = score + (self.b if column is None else self.b[column])
        if self.offset is not None:
            score = score + (self.offset if column is None else self.offset[:, column])
        return score

    def per_row(self, setting: Any, name: str) -> Array:
        """One number, or one for each row of the X given to `fit`, for the rows that are left."""
        values = numbers(setting, name)
        if values.size == 1 or values.shape == self.rows.shape:
            return values
        return per_row(values, self._given_rows, name)[self.rows]

    def measured_rows(self, law: Any = "normal", cov: Any = None) -> RandomRows:
        """The rows of X with their measurement errors: the shared `cov`, or else the `errors` given to `fit`."""
        kind, options = _law(law)
        if issubclass(kind, Empirical):
            raise ValueError("law must be 'normal', 'moments' or another law with a spread, not 'empirical'")
        if cov is not None:
            return self._labelled(kind(self.X, cov=in_column_order(cov, self._given_X, "cov"), **options))
        if self.errors is None:
            raise ValueError("this constraint needs measurement errors: pass errors= to fit, or cov= to the constraint")
        return self._labelled(kind(self.X, **{"cov" if self.errors.ndim == 3 else "std": self.errors}, **options))

    def group_rows(self, law: Any = "empirical", rows: Array | slice = slice(None)) -> RandomRows:
        """A random member of each group of `by` (or of everyone), fitted to these rows with their weights."""
        kind, options = _law(law)
        by, weights = (None if part is None else part[rows] for part in (self.by, self.sample_weight))
        return self._labelled(kind.fit(self.X[rows], by=by, weights=weights, **options))

    def _labelled(self, rows: RandomRows) -> RandomRows:
        rows.column_labels = labels_of(self._given_X)
        return rows


def _law(law: Any) -> tuple[type[RandomRows], dict[str, Any]]:
    kind = LAWS.get(law) if isinstance(law, str) else getattr(law, "func", law)
    if not (isinstance(kind, type) and issubclass(kind, RandomRows)):
        raise ValueError(
            f"law must be one of {', '.join(map(repr, LAWS))}, a RandomRows subclass, "
            f"or one with its settings such as functools.partial(cg.StudentT, df=5), not {law!r}"
        )
    return kind, getattr(law, "keywords", {})
