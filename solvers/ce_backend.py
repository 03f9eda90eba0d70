"""Cross-entropy search, seeded so that a run can be repeated."""

import chanceglm as cg

backend = cg.CrossEntropyBackend(seed=0)
