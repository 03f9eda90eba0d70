"""Cross-entropy search: minimisation from function values alone."""

from chanceglm.search.loop import Stopping, run_search
from chanceglm.search.minimize import cross_entropy
from chanceglm.search.samplers import make_sampler
from chanceglm.search.space import Scores, Space

__all__ = ["Scores", "Space", "Stopping", "cross_entropy", "make_sampler", "run_search"]
