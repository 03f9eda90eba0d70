"""The right side of a formula, with all that it learnt from the training rows: from columns to a model matrix."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.materializers import FactorValues, PandasMaterializer
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C

from chanceglm.formulas.expressions import Categories, Expression
from chanceglm.formulas.parsing import MOST_FACTORS, Parsed, require_columns
from chanceglm.formulas.rows import Rows, categorical, wanted_kinds
from chanceglm.program import Array
from chanceglm.program.limits import require_memory
from chanceglm.tables.table import Kind, quoted

FEW_LEVELS = 20  # beyond this, text that differs in most rows is taken for an identifier
CONSTANT = Term([Factor("1  # and no column of that name", eval_method="literal")])


@dataclass(eq=False)
class Design:
    """`kinds` says how each column is read, `levels` holds those of each categorical factor, and `state` what
    transforms such as center() and bs() learnt. The intercept is not a column of the matrix.
    """

    intercept: bool
    terms: list[list[Expression]]
    offsets: list[Expression]
    kinds: dict[str, Kind]
    levels: dict[str, list[Any]] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def learn(cls, parsed: Parsed, offsets: list[Expression], rows: Rows) -> tuple[Design, dict[str, Any]]:
        """The design, and the values of its factors on these rows."""
        design = cls(parsed.intercept, parsed.terms, offsets, {})
        for name in design.needs():
            values = rows.columns[name]
            design.kinds[name] = "number" if getattr(values, "categories", values).dtype.kind in "biuf" else "text"
        values = {text: rows.evaluate(factor, design.state) for text, factor in design.factors.items()}
        for text, value in values.items():
            if isinstance(value, Categories):
                found = value.levels or categorical(value.data).remove_unused_categories().categories.tolist()
                if (column := design.factors[text].column) and len(found) > max(FEW_LEVELS, len(rows) / 2):
                    raise ValueError(
                        f"column {column!r} has {len(found)} different texts in {len(rows)} rows, such as "
                        f"{found[0]!r}. Leave it out, as in 'y ~ . - {quoted(column)}'; if these are categories, "
                        f"write C({quoted(column)})"
                    )
                design.levels[text] = found
        return design, design._coded(values, rows)

    @cached_property
    def factors(self) -> dict[str, Expression]:
        return {factor.text: factor for term in self.terms for factor in term}

    def needs(self, *, offset: bool = True) -> dict[str, Kind]:
        """The columns that a prediction reads, as the formula takes them."""
        return wanted_kinds([*self.factors.values(), *(self.offsets if offset else ())])

    def quantities(self, *, offset: bool) -> list[str]:
        """Those of them that are numbers, and not labels written in digits."""
        return [
            name for name, kind in self.needs(offset=offset).items() if (kind, self.kinds[name]) == ("auto", "number")
        ]

    def values(self, rows: Rows) -> dict[str, Any]:
        """The value of each factor on new rows."""
        return self._coded({text: rows.evaluate(factor, self.state) for text, factor in self.factors.items()}, rows)

    def offset(self, rows: Rows) -> Array | None:
        return np.sum([rows.numbers(part, self.state) for part in self.offsets], axis=0) if self.offsets else None

    def _coded(self, values: dict[str, Any], rows: Rows) -> dict[str, Any]:
        for text, levels in self.levels.items():
            value = values[text] if isinstance(values[text], Categories) else Categories(values[text])
            values[text] = Categories(rows.coded(text, value.data, levels), value.contrasts)
        return values

    def width(self, values: Mapping[str, Any]) -> int:
        """At least the number of columns."""
        widths = {text: _width(value) for text, value in values.items()}
        return sum(prod(widths[factor.text] for factor in term) for term in self.terms)

    def require_room(self, values: Mapping[str, Any], rows: int) -> None:
        """Refuse a matrix that is too large, before any of it is formed."""
        width, largest = self.width(values), max(self.levels, key=lambda text: len(self.levels[text]), default=None)
        cause = "" if largest is None else f", in which {largest} has {len(self.levels[largest]):,} levels,"
        require_columns(width, rows, f"the formula{cause}")
        square = 0 if largest is None else len(self.levels[largest]) ** 2  # its contrasts
        require_memory(16 * max(rows * width, square), f"the formula{cause} gives {rows:,} x {width:,} cells, which")
        if max(map(len, self.terms), default=0) > MOST_FACTORS:
            raise ValueError(f"the formula has an interaction of more than {MOST_FACTORS} factors, which is the limit")

    def matrix(self, values: Mapping[str, Any], count: int, part: slice = slice(None)) -> tuple[Array, list[str]]:
        """The columns and their names, for this part of the `count` rows."""
        context = {text: _sliced(value, part) for text, value in values.items()}
        # Every factor is looked up by its text, so formulaic evaluates nothing.
        terms = [Term(Factor(factor.text, eval_method="lookup") for factor in term) for term in self.terms]
        formula = SimpleFormula([CONSTANT] * self.intercept + terms, _ordering="none")
        materializer = Materializer(pd.DataFrame(index=range(count)[part]), context=context)
        try:
            matrix = materializer.get_model_matrix(formula, output="numpy", na_action="ignore")
        except (ValueError, TypeError) as error:
            raise ValueError(f"the formula's contrasts cannot be applied: {error}") from error
        first = int(self.intercept)
        return np.asarray(matrix)[:, first:], list(matrix.model_spec.column_names[first:])


class Materializer(PandasMaterializer):
    @PandasMaterializer.override
    def _combine_columns(self, cols: Any, spec: Any, drop_rows: Any) -> Array:
        """Stacked as rows and then transposed, which is several times quicker than writing strided columns."""
        return np.array([values for _, values in cols], dtype=float).reshape(len(cols), self.nrows).T


def _width(value: Any) -> int:
    if isinstance(value, Categories):
        return len(value.data.categories)
    return len(value) if isinstance(value, dict) else prod(value.shape[1:])


def _sliced(value: Any, part: slice) -> Any:
    if isinstance(value, Categories):
        return C(pd.Series(value.data[part]), value.contrasts)
    piece = {key: column[part] for key, column in value.items()} if isinstance(value, dict) else value[part]
    metadata = getattr(value, "__formulaic_metadata__", None)
    return piece if metadata is None else FactorValues(piece, metadata=metadata)
