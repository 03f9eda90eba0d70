import pytest

from chanceglm.backends.native import rounding, screening


@pytest.fixture(params=["rounding", "screening"])
def kink_method(request, monkeypatch):
    """The method that some ten thousand kinks then go to."""
    if request.param == "rounding":
        return rounding.METHOD
    monkeypatch.setattr(screening, "LEAST_ROWS", 10_000)
    return screening.METHOD
