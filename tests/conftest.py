import os

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

from chanceglm.backends.native import NativeBackend, methods  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["smoothing", "screening"])
def for_kinks(request):
    """A backend, and the method to which it gives some ten thousand kinks."""
    if request.param == "smoothing":
        return NativeBackend(), methods.SMOOTHING.name
    return NativeBackend(screening_rows=10_000), methods.SCREENING.name
