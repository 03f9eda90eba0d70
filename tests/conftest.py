import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

from chanceglm.backends.native import rounding, screening  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["rounding", "screening"])
def kink_method(request, monkeypatch):
    """The method that some ten thousand kinks then go to."""
    if request.param == "rounding":
        return rounding.METHOD
    monkeypatch.setattr(screening, "LEAST_ROWS", 10_000)
    return screening.METHOD
