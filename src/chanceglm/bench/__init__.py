"""The solver benchmark: contestants on cases, each run in its own process and judged by the verifier."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
