"""Variables that a search need not sample, because the others determine their best values.

Three kinds are found from a Program's structure: those that equalities fix, epigraph variables such as slacks,
and row-local variables that one line search each can settle.
"""

from chanceglm.backends.ce.completion.landscape import Landscape

__all__ = ["Landscape"]
