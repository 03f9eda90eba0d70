"""Our own solver: Newton steps on a working set where the problem allows, else an interior-point method."""

from chanceglm.backends.native.backend import NativeBackend

__all__ = ["NativeBackend"]
