"""A direction in which the objective falls for ever is found, even where the directions have no interior."""

import numpy as np
import pytest

import chanceglm as cg
from chanceglm.backends.native import NativeBackend
from chanceglm.diagnosis.unboundedness import require_bounded
from chanceglm.program.deadline import NEVER


@pytest.mark.parametrize("native_stalls", [False, True])
def test_a_ray_along_a_band_on_fewer_rows_than_variables(native_stalls, monkeypatch):
    if native_stalls:
        monkeypatch.setattr(NativeBackend, "solve", lambda *args, **options: cg.Result("failed"))
    rng, w = np.random.default_rng(0), cg.Variable(8, name="w")
    band = cg.Prob(abs(cg.Empirical(rng.normal(size=(5, 8))) @ w) <= 1) >= 0.9
    with pytest.raises(cg.UnboundedError, match="direction in w"):
        require_bounded(cg.Problem(1e-6 * rng.normal(size=8) @ w, [band]).compiled, NEVER)
