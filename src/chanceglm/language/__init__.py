"""What users write: expressions, random rows, events, constraints and objectives."""

# `expressions` loads first: it completes its cycle with `constraints` and `convex` itself.
from chanceglm.language.expressions import Expression, Variable

__all__ = ["Expression", "Variable"]
