"""Whether a finite optimum exists: the one test, and its numerical engine."""

from chanceglm.diagnosis.existence.attained import require_attained
from chanceglm.diagnosis.existence.divergence import Divergence

__all__ = ["Divergence", "require_attained"]
