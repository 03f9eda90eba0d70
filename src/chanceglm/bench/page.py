"""The report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from chanceglm.bench import charts, reports
from chanceglm.bench.results import Results

#: Colours that most colour-blind readers can tell apart. Dashes and markers differ too.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")
DASHES = ("none", "7 3", "2 3")
MARKERS = ("M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "M-3.5-3.5h7v7h-7z", "M0-5l5 8.5h-10z", "M0-5l5 5-5 5-5-5z")


def to_html(results: Results) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files("chanceglm.bench").joinpath("page.html.jinja").read_text("utf-8"))
    styles = {
        name: (COLOURS[k % len(COLOURS)], DASHES[k // len(COLOURS) % len(DASHES)], MARKERS[k % len(MARKERS)])
        for k, name in enumerate(results.contestants)
    }
    return template.render(
        results=results,
        reports=reports,
        styles=styles,
        profiles=list(charts.profile_charts(results)),
        scaling=list(charts.scaling_charts(results)),
        accuracy=list(charts.accuracy_charts(results)),
        least_error=charts.LEAST_ERROR,
    )
