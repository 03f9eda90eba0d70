"""Options that several commands share."""

from __future__ import annotations

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print JSON, with the names of the Python results.")]
BackendName = Annotated[str, Option("--backend", metavar="NAME", help="One of `chanceglm backends`, or cvxpy:NAME.")]
Tolerance = Annotated[float, Option("--tol", help="The relative accuracy that 'optimal' stands for.")]
TimeLimit = Annotated[float | None, Option("--time-limit", metavar="SECONDS", help="Stop the backend after this long.")]
Seed = Annotated[int, Option("--seed", min=0, help="Seeds whatever is random.")]
