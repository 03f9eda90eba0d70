"""Finding backends by name, refusals, plug-ins, and the table in the manual."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import chanceglm as cg
from chanceglm.backends import cvxopt_backend, cvxpy_backend
from chanceglm.backends.registry import BUILT_IN, backend_names, get_backend
from chanceglm.program.program import FEATURES
from tests.data import ROOT
from tests.references import REFERENCES, cattle_feed


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("ECOS", "ecos"),
        ("cvxpy:clarabel", "clarabel"),
        ("cvxpy:scipy", "cvxpy:SCIPY"),
        ("linprog:highs-ds", "linprog:simplex"),
        ("linprog:ipm", "linprog:interior-point"),
        ("linprog:highs-ipm", "linprog:interior-point"),
        ("cvxopt", "cvxopt"),
    ],
)
def test_names_survive_pickling(given, name):
    assert pickle.loads(pickle.dumps(get_backend(given))).name == name


@pytest.mark.parametrize(
    ("given", "hint"), [("clarable", "clarabel"), ("cvxpy:clarable", "CLARABEL"), ("linprog:dual", "simplex")]
)
def test_an_unknown_name_lists_the_choices(given, hint):
    with pytest.raises(ValueError, match=hint):
        cattle_feed().solve(given)


@pytest.mark.parametrize(("name", "module"), [("ecos", cvxpy_backend), ("cvxopt", cvxopt_backend)])
def test_a_missing_extra_gives_the_line_that_installs_it(name, module, monkeypatch):
    monkeypatch.setattr(module.backend, "find_spec", lambda package: package != name)
    with pytest.raises(cg.UnsupportedError, match=f"pip install {name}.*would work now: native, clarabel"):
        cattle_feed().solve(name)


@pytest.mark.parametrize("name", ["linprog", "cvxpy:SCIPY"])
def test_a_refusal_names_both_sides_and_the_remedy(name):
    with pytest.raises(cg.UnsupportedError, match=f"'{name}' does not take second-order cones.*native, clarabel"):
        cattle_feed().solve(name)


def test_cvxopt_and_linprog_never_load_cvxpy():
    script = """import sys, chanceglm as cg
x = cg.Variable(2)
cg.Problem(cg.Poisson().loss([1, 5], x), [cg.norm(x) <= 1]).solve("cvxopt")
cg.Problem(cg.l1(x), [x >= 1]).solve("linprog")
assert "cvxpy" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def slsqp_package(tmp_path, monkeypatch):
    """The example backend as an installed distribution of its own."""
    (tmp_path / "my_slsqp.py").write_text((ROOT / "solvers" / "slsqp_backend.py").read_text())
    (info := tmp_path / "my_slsqp-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-slsqp\nVersion: 1.0\n")
    entries = "[chanceglm.backends]\nslsqp = my_slsqp:backend\nslsqp-class = my_slsqp:SlsqpBackend\n"
    (info / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_slsqp", None)


@pytest.mark.parametrize("name", ["slsqp", "slsqp-class"])
@pytest.mark.parametrize("case", ["1a", "1a-l1", "2a", "4a", "5b", "cattle"])
def test_a_plug_in_solves_by_its_name(name, case, slsqp_package):
    assert name in backend_names()
    build, optimum = REFERENCES[case]
    solution = build().solve(name)
    assert (solution.status, solution.backend) == ("optimal", "slsqp")
    assert solution.objective == pytest.approx(optimum, rel=1e-6)


def test_a_plug_in_without_certificates_still_gives_the_right_error(slsqp_package):
    x = cg.Variable(2)
    with pytest.raises(cg.InfeasibleError):
        cg.Problem(x[0], [cg.norm(x) <= 1, x >= np.ones(2)]).solve("slsqp")
    with pytest.raises(cg.UnboundedError):
        cg.Problem(x[0], [x <= 1]).solve("slsqp")


def test_the_manual_lists_what_each_backend_declares():
    text = (ROOT / "docs" / "backends.md").read_text().split("## What each one takes")[1].split("\n## ")[0]
    heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"^\|.*", text, re.M))
    assert heading[1:] == [*FEATURES.values(), "proves optimality"]
    listed = {row[0].strip("`"): [cell == "yes" for cell in row[1:]] for row in rows}
    backends = {name: get_backend(name) for name in BUILT_IN}
    declared = {name: [*(key in b.supports for key in FEATURES), b.proves_optimality] for name, b in backends.items()}
    assert listed == declared
