"""Variables that an equality defines, replaced by their definitions."""

from __future__ import annotations

from collections.abc import Container

import numpy as np
import scipy.sparse as sp

from chanceglm.language.blocks import Block, Pick
from chanceglm.language.expressions import Expression, Variable


class Substitution:
    def __init__(self) -> None:
        self.definitions: dict[int, Expression] = {}

    def define(self, equality: Expression, wanted: Container[int]) -> bool:
        """Solve `equality == 0` for a whole variable that it holds entry by entry, if there is one.

        Only vectors and the `wanted` keys are taken: an equality that stays has a multiplier to report.
        """
        equality = self.applied(equality)
        keys = [variable.key for variable, _ in equality.terms]
        for k, (variable, block) in reversed(list(enumerate(equality.terms))):
            if not isinstance(block, Pick) or keys.count(variable.key) > 1 or variable.size != equality.size:
                continue
            if (variable.size == 1 and variable.key not in wanted) or not block.scale.all():
                continue
            order = np.argsort(block.index)
            if (block.index[order] == np.arange(variable.size)).all():
                rest = Expression((equality.size,), equality.terms[:k] + equality.terms[k + 1 :], equality.constant)
                self.definitions[variable.key] = rest.scaled(-1.0 / block.scale).gathered(order)
                self.definitions = {key: self.applied(known) for key, known in self.definitions.items()}
                return True
        return False

    def applied(self, expression: Expression) -> Expression:
        if not self.definitions or not any(variable.key in self.definitions for variable, _ in expression.terms):
            return expression
        kept = tuple(term for term in expression.terms if term[0].key not in self.definitions)
        total = Expression((expression.size,), kept, expression.constant)
        for variable, block in expression.terms:
            if (definition := self.definitions.get(variable.key)) is None:
                continue
            if isinstance(block, Pick):
                total += definition.gathered(block.index).scaled(block.scale)
            else:
                compact = block.compact()
                total += definition.gathered(compact.index[:, 0]).mixed(compact.matrix, (expression.size,))
        return total

    def constant(self, expression: Expression) -> np.ndarray:
        """The constant of `applied(expression)`, without the cost of its matrices."""
        total = expression.constant
        for variable, block in expression.terms if self.definitions else ():
            if variable.key in self.definitions:
                total = total + block.apply(self.definitions[variable.key].constant)
        return total

    def vanishes(self, expression: Expression, scale: np.ndarray) -> bool:
        """Whether the expression is zero whatever the variables are. Its constant is measured against `scale`."""
        expression = self.applied(expression)
        if (np.abs(expression.constant) > CANCELLATION * scale).any():
            return False
        blocks: dict[int, list[tuple[Variable, Block]]] = {}
        for term in expression.terms:
            blocks.setdefault(term[0].key, []).append(term)
        return all(_cancel(terms) for terms in sorted(blocks.values(), key=len))


CANCELLATION = 1e-15


def _cancel(terms: list[tuple[Variable, Block]]) -> bool:
    if len(terms) == 1:
        block = terms[0][1]
        return not (block.scale.any() if isinstance(block, Pick) else abs(block.compact().matrix).max())
    matrices = []
    for variable, block in terms:
        compact = block.compact()
        rows = sp.csr_array(compact.matrix)
        matrices.append(
            sp.csr_array((rows.data, compact.index[rows.indices, 0], rows.indptr), (rows.shape[0], variable.size))
        )
    total, size = sum(matrices[1:], matrices[0]), sum(map(abs, matrices[1:]), abs(matrices[0]))
    return (abs(total) - CANCELLATION * size).max() <= 0
