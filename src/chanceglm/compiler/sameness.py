"""Tests of whether two compilations of a problem hold the same data. Shared data is recognised without reading it."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from chanceglm.language.blocks import Product
from chanceglm.language.expressions import Expression
from chanceglm.program import AffineMap


def same_entries(one: Any, other: Any) -> bool:
    """Whether two numbers, arrays or sparse matrices are equal. Either may be None."""
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, np.ndarray):
        return one.shape == other.shape and bool((one == other).all())
    if sp.issparse(one):
        one, other = one.tocsr(), other.tocsr()
        return same_pattern(one, other) and same_entries(one.data, other.data)
    return bool(one == other)


def same_pattern(one: sp.csr_array | None, other: sp.csr_array | None) -> bool:
    """Whether two sparse matrices store the same entries, whatever their values."""
    if one is None or other is None:
        return one is other
    return (
        one.shape == other.shape and same_entries(one.indptr, other.indptr) and same_entries(one.indices, other.indices)
    )


def same_terms(one: Expression, other: Expression) -> bool:
    """Whether two expressions differ at most in their constants."""
    if one is other:
        return True
    if one.size != other.size or len(one.terms) != len(other.terms):
        return False
    for (variable, block), (twin, like) in zip(one.terms, other.terms, strict=True):
        if variable.key != twin.key or type(block) is not type(like):
            return False
        if not (same_entries(block.index, like.index) and same_entries(block.scale, like.scale)):
            return False
        if isinstance(block, Product) and isinstance(like, Product) and not same_entries(block.matrix, like.matrix):
            return False
    return True


def same_matrix(one: AffineMap, other: AffineMap) -> bool:
    """Whether two maps differ at most in their offsets."""
    return all(map(same_entries, one.matrix_parts, other.matrix_parts))
