"""The benchmark's plots as coordinates, which the page draws in SVG."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from chanceglm.bench.records import Run
from chanceglm.bench.results import Results

Points: TypeAlias = list[tuple[float, float]]
LEAST_ERROR = 1e-12  # errors below it are drawn at it


@dataclass(frozen=True)
class Axis:
    """`place` maps a value into [0, 1]."""

    label: str
    ticks: list[float]
    place: Callable[[float], float]


@dataclass(frozen=True)
class Chart:
    """A line for each contestant. A staircase has no markers."""

    title: str
    x: Axis
    y: Axis
    lines: dict[str, Points]
    is_staircase: bool = False


def log_axis(label: str, values: Iterable[float]) -> Axis:
    """Whole decades, with at most seven ticks."""
    logs = [math.log10(value) for value in values]
    low = math.floor(min(logs))
    span = max(math.ceil(max(logs)) - low, 1)
    ticks = [10.0**power for power in range(low, low + span + 1, math.ceil(span / 6))]
    return Axis(label, ticks, lambda value: (math.log10(value) - low) / span)


def profile_charts(results: Results) -> Iterator[Chart]:
    for accuracy in results.accuracies:
        profiles = {name: steps for name, steps in results.profiles(accuracy).items() if steps}
        if not profiles:
            continue
        end = 10.0 ** math.ceil(math.log10(1.2 * max(steps[-1][0] for steps in profiles.values())))
        lines = {name: _staircase(steps, end) for name, steps in profiles.items()}
        share = Axis("share of cases solved", [0, 0.25, 0.5, 0.75, 1], float)
        yield Chart(f"{accuracy} accuracy", log_axis("times the best time", [1, end]), share, lines, True)


def _staircase(steps: Points, end: float) -> Points:
    points = [(1.0, 0.0)]
    for ratio, share in steps:
        points += [(ratio, points[-1][1]), (ratio, share)]
    return [*points, (end, points[-1][1])]


def scaling_charts(results: Results) -> Iterator[Chart]:
    """One for each series that has more than one size."""
    solved = [run for run in results.runs if run.is_solved and run.series and run.size > 0]
    for title, runs in _grouped(solved, lambda run: f"{run.series}, {run.accuracy} accuracy").items():
        if len({run.size for run in runs}) > 1:
            yield _log_chart(title, "rows", "seconds", runs, lambda run: (run.size, run.time))


def accuracy_charts(results: Results) -> Iterator[Chart]:
    """One for each case, with a point for each answer, passed or not."""
    answered = [run for run in results.runs if run.error is not None and run.times]
    several_seeds = len({run.seed for run in answered} - {None}) > 1
    for title, runs in _grouped(answered, lambda run: run.case + f", seed {run.seed}" * several_seeds).items():
        yield _log_chart(title, "seconds", "error", runs, lambda run: (run.time, max(run.error or 0, LEAST_ERROR)))


def _grouped(runs: list[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def _log_chart(title: str, x: str, y: str, runs: list[Run], point: Callable[[Run], tuple[float, float]]) -> Chart:
    lines = {name: sorted(map(point, own)) for name, own in _grouped(runs, lambda run: run.contestant).items()}
    across, up = zip(*map(point, runs), strict=True)
    return Chart(title, log_axis(x, across), log_axis(y, up), lines)
