"""Users' files: a problem file defines `build()`."""

from __future__ import annotations

import runpy
from pathlib import Path
from typing import Any

from chanceglm.model.problem import Problem


def definitions(path: str | Path) -> dict[str, Any]:
    """The names that a Python file defines. It is never registered as a module, so it shadows no package."""
    if not Path(path).is_file():
        raise ValueError(f"{str(path)!r} is not a file")
    return runpy.run_path(str(path))


def load_problem(path: str | Path) -> Problem:
    """The Problem that the file's `build()` returns."""
    build = definitions(path).get("build")
    if not callable(build):
        raise ValueError(f"{str(path)!r} must define build(), which returns a cg.Problem")
    problem = build()
    if not isinstance(problem, Problem):
        raise TypeError(f"build() in {str(path)!r} must return a cg.Problem, not {type(problem).__name__}")
    return problem
