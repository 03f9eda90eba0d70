"""The sampling distributions of a cross-entropy search."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral, Real

import numpy as np

from chanceglm.search.gaussian import AdaptiveGaussian
from chanceglm.search.space import Array, Evaluate, Sampler, Scores, Space

MARGIN = 1.5  # standard deviations by which a mean may pass a bound
LEAVE = 0.3  # standard deviations past zero at which a coordinate leaves the support
SETTLED = 0.5  # standard deviations short of zero at which it is no longer on trial
WILDCARDS = 2  # scouts admitted without improving: at a kink, no single step does
DEMOTION = 0.15  # the share of the ranking that a draw loses for a typical overshoot
SCOUT_BLOCK = 96  # coordinates scouted in one batch
SWEEP = 20  # generations within which every zero coordinate is scouted


class GaussianSampler:
    """The textbook sampler: independent normals, refitted to the elite's mean and standard deviation."""

    def __init__(self, space: Space, rng: np.random.Generator, population: int, elite: int, smoothing: float) -> None:
        self.space, self.rng, self.population, self.elite, self.smoothing = space, rng, population, elite, smoothing
        self.mean, self.std = space.start.copy(), space.sigma.copy()

    @property
    def spread(self) -> float:
        return float(np.max(self.std / self.space.sigma, initial=0.0))

    def step(self, evaluate: Evaluate) -> Scores:
        coordinates = np.arange(self.space.size)
        points = self.rng.standard_normal((self.space.size, self.population))
        points *= self.std[:, None]
        points += self.mean[:, None]
        np.clip(points, self.space.lower[:, None], self.space.upper[:, None], out=points)
        scores = evaluate(coordinates, points)
        best = scores.order()[: self.elite]
        if len(usable := best[np.isfinite(scores.values[best])]) > 1:
            self.mean += self.smoothing * (points[:, usable].mean(axis=1) - self.mean)
            self.std += self.smoothing * (points[:, usable].std(axis=1) - self.std)
        return Scores(scores.values[best], scores.violations[best])


class SparseSampler:
    """A spike at zero for most coordinates, and one correlated Gaussian for the rest: the support.

    A sparse coordinate in the support keeps one sign, and a draw of the other sign becomes an exact zero. It leaves
    when most of its draws are zeros. Each generation also has scouts: the elite's mean with one more coordinate
    switched on. The elite scouts are drawn more often afterwards, and the best of them join the support.
    With no sparse coordinates, this is the correlated Gaussian alone.
    """

    def __init__(self, space: Space, rng: np.random.Generator, population: int, elite: int, smoothing: float) -> None:
        self.space, self.rng, self.population, self.elite = space, rng, population, elite
        self.sparse = space.sparse & (space.lower <= 0) & (space.upper >= 0)
        self.support = np.flatnonzero(~self.sparse | (space.start != 0))
        self.signs = np.sign(space.start) * self.sparse
        self.gaussian = AdaptiveGaussian(space.start[self.support], space.sigma[self.support], elite, smoothing)
        self.promise = np.ones(space.size)  # smoothed frequency among the elite scouts
        self.waiting = rng.random(space.size) + SWEEP
        self.centre = space.start.copy()  # the elite's mean
        self.record = (np.inf, np.inf)  # the best (violation, value) of an elite's middle member
        self.reach = 0.5  # a scout's step, in units of sigma

    @property
    def spread(self) -> float:
        return float(np.max(self.gaussian.std / self.space.sigma[self.support], initial=self.reach))

    def step(self, evaluate: Evaluate) -> Scores:
        if self.sparse.any():
            self._scout(evaluate)
        gaussian = self.gaussian
        lower, upper = self._limits()
        noise, drawn = gaussian.draw(self.rng, self.population)
        points = np.clip(drawn, lower[:, None], upper[:, None])
        rows = np.argsort(self.support)
        scores = evaluate(self.support[rows], points[rows])
        order = scores.order()
        elite = order[: self.elite]
        if np.isfinite(scores.values[order[0]]):
            overshoots = ((self.signs[self.support] == 0) / gaussian.std**2 @ (drawn - points) ** 2)[order]
            gaussian.refit(
                noise[:, order[_demoted(overshoots)]],
                np.minimum(gaussian.mean - lower, upper - gaussian.mean) > gaussian.std,
            )
            self.centre[self.support] = np.clip(points[:, elite] @ gaussian.weights, lower, upper)
            self._check_retreat(scores, elite)
        else:
            gaussian.std *= 1.5  # nothing to rank: look further afield
        gaussian.mean = np.clip(gaussian.mean, lower - MARGIN * gaussian.std, upper + MARGIN * gaussian.std)
        relative = gaussian.std / self.space.sigma[self.support]
        self.reach = float(np.median(relative) if len(relative) else self.reach) / 2
        if (leaving := self._clearance() < -LEAVE).any():
            self.centre[self.support[leaving]] = 0.0
            self.support = self.support[~leaving]
            gaussian.keep(~leaving)
        return Scores(scores.values[elite], scores.violations[elite])

    def _check_retreat(self, scores: Scores, elite: Array) -> None:
        """Halve the steps when a whole generation is worse than a typical member of an earlier elite."""
        best, typical = ((scores.violations[k], scores.values[k]) for k in (elite[0], elite[len(elite) // 2]))
        if best > self.record:
            self.gaussian.std /= 2
            self.record = typical
        self.record = min(self.record, typical)

    def _clearance(self) -> Array:
        """How many standard deviations each mean lies on its own side of zero; infinite if it has no side."""
        signs = self.signs[self.support]
        return np.where(signs == 0, np.inf, signs * self.gaussian.mean / self.gaussian.std)

    def _limits(self) -> tuple[Array, Array]:
        """The bounds of the support, with zero as a bound for coordinates that keep a sign."""
        signs = self.signs[self.support]
        lower, upper = self.space.lower[self.support], self.space.upper[self.support]
        return np.where(signs > 0, 0.0, lower), np.where(signs < 0, 0.0, upper)

    def _scout(self, evaluate: Evaluate) -> None:
        outside = self.sparse.copy()
        outside[self.support] = False
        self.waiting += 1 + SWEEP * self.promise
        chosen = np.flatnonzero(outside & (self.waiting >= SWEEP))
        if not len(chosen):
            return
        self.waiting[chosen] = self.rng.random(len(chosen))
        steps = self.space.clip(chosen, np.outer(self.reach * self.space.sigma[chosen], [1.0, -1.0]))
        blocks = [slice(first, first + SCOUT_BLOCK) for first in range(0, len(chosen), SCOUT_BLOCK)]
        changes = np.hstack([self._changes(evaluate, chosen[block], steps[block]) for block in blocks])
        changes[:, steps.ravel() == 0] = np.inf
        order = Scores(*changes).order()
        order = order[np.sort(np.unique(order // 2, return_index=True)[1])]  # each coordinate's better sign
        self.promise[chosen] *= 0.3
        self.promise[chosen[order[: max(self.elite, len(self.support))] // 2]] = 1.0
        self._admit(chosen[order // 2], steps.ravel()[order], Scores(*changes[:, order]))

    def _admit(self, coordinates: Array, steps: Array, changes: Scores) -> None:
        """Let the first scouts in. Places are few, as each coordinate on trial adds noise to the ranking."""
        on_trial = np.count_nonzero(self._clearance() < SETTLED)
        places = 8 + (len(self.support) - on_trial) // 3 - on_trial
        rank = np.arange(len(steps))
        improves = (changes.violations < 0) | ((changes.violations == 0) & (changes.values < 0))
        entering = (rank < places) & (improves | (rank < WILDCARDS)) & (steps != 0)
        if entering.any():
            self.support = np.append(self.support, coordinates[entering])
            self.signs[coordinates[entering]] = np.sign(steps[entering])
            self.gaussian.extend(np.zeros(entering.sum()), np.abs(steps[entering]))

    def _changes(self, evaluate: Evaluate, scouted: Array, steps: Array) -> Array:
        """The changes in value and in violation, `(2, steps.size)`, as each step is added to the centre."""
        coordinates = np.sort(np.append(self.support, scouted))
        points = np.zeros((len(coordinates), steps.size + 1))
        points[np.searchsorted(coordinates, self.support)] = self.centre[self.support, None]
        points[np.repeat(np.searchsorted(coordinates, scouted), 2), np.arange(steps.size)] = steps.ravel()
        scores = np.array(evaluate(coordinates, points))
        return scores[:, :-1] - np.minimum(scores[:, -1:], np.finfo(float).max)


def _demoted(overshoots: Array) -> Array:
    """The ranking with draws far past a bound moved down.

    Past a bound the function is flat. Left alone, the elite would settle there and miss better points just inside.
    """
    places = np.linspace(0.0, 1.0, len(overshoots))
    return np.argsort(places + DEMOTION * overshoots / (overshoots.std() or 1.0), kind="stable")


def make_sampler(
    name: str,
    space: Space,
    rng: np.random.Generator,
    population: int | None = None,
    elite: float | None = None,
    smoothing: float | None = None,
) -> Sampler:
    """The sampler of that name. `cross_entropy` describes the settings; None takes the sampler's default."""
    if name not in ("auto", "sparse", "correlated", "gaussian"):
        raise ValueError(f"sampler must be 'auto', 'sparse', 'correlated' or 'gaussian', not {name!r}")
    if name == "correlated" or (name == "sparse" and not space.sparse.any()):
        space = replace(space, sparse=np.full(space.size, name == "sparse"))
    textbook = name == "gaussian"
    population = (1000 if textbook else 200) if population is None else population
    elite = (0.1 if textbook else 0.3) if elite is None else elite
    smoothing = (0.7 if textbook else 1.0) if smoothing is None else smoothing
    if not isinstance(population, Integral) or population < 4:
        raise ValueError(f"population must be a whole number of at least 4, not {population!r}")
    for label, value, most in (("elite", elite, 0.5), ("smoothing", smoothing, 1.0)):
        if not isinstance(value, Real) or not 0 < value <= most:
            raise ValueError(f"{label} must be above 0 and at most {most}, not {value!r}")
    kind = GaussianSampler if textbook else SparseSampler
    return kind(space, rng, population, max(2, int(elite * population)), smoothing)
