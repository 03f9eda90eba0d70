"""Whether a finite optimum exists: the one test, and its numerical engine."""

from chanceglm.model.existence.attained import require_attained
from chanceglm.model.existence.divergence import Divergence

__all__ = ["Divergence", "require_attained"]
