"""How one run of a method ends."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from chanceglm.program import Array, Duals


class Stop(Enum):
    """Why a method stopped. The values are the words in the column `stopped` of `solution.attempts`."""

    CONVERGED = "converged"
    TIME_LIMIT = "time limit"
    #: Phase one has shown that the constraints conflict.
    INFEASIBLE = "infeasible"
    #: The method could not meet the constraints, which suggests a conflict but does not prove one.
    UNMET = "constraints unmet"
    #: The steps pass through the apex of a cone, where its norm has no gradient.
    APEX = "apex"
    #: So many rows or columns matter that working on a few of them saves nothing.
    OUTGROWN = "working set too large"
    STALLED = "stalled"
    SINGULAR = "singular"
    OVERFLOW = "overflow"
    #: No point was found at which the losses are finite.
    NO_START = "no starting point"
    ITERATION_LIMIT = "iteration limit"


@dataclass(frozen=True, eq=False)
class Outcome:
    """The best point of a run, if it has one, with its multipliers. `words` are the method's own account of the end."""

    stop: Stop
    x: Array | None = None
    duals: Duals | None = None
    iterations: int = 0
    words: str = ""

    @property
    def is_final(self) -> bool:
        """Whether nothing else is to be tried. Out of time with no point, the next method may still give its start."""
        return self.stop in (Stop.CONVERGED, Stop.INFEASIBLE) or (self.stop is Stop.TIME_LIMIT and self.x is not None)


class Breakdown(Exception):
    """Raised within a method when its next step cannot be computed. The method's loop turns it into an Outcome."""

    def __init__(self, stop: Stop, words: str) -> None:
        super().__init__(words)
        self.stop = stop
