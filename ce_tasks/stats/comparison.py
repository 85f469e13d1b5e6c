"""95% intervals, paired differences and ranks. A side is one estimate for each seed of a recipe."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ce_tasks.stats.intervals import Estimate, spread

ALPHA = 0.05


class Interval(NamedTuple):
    value: float
    margin: float | None = None
    p: float | None = None
    """For a difference: two-sided, against none."""


def level(seeds: Sequence[Estimate], clusters: float = 0) -> Interval | None:
    """The mean over seeds. Estimates that have a standard error but no replicates need the number of `clusters`."""
    if any(seed.value is None for seed in seeds):
        return None
    value = float(np.mean(_values(seeds)))
    if (replicates := _replicates(seeds)) is not None:
        stderr, clusters = spread(replicates), min(seed.clusters for seed in seeds)
    elif clusters > 1 and all(seed.stderr is not None for seed in seeds):
        stderr = float(np.mean([seed.stderr or 0.0 for seed in seeds]))
    else:
        return Interval(value)
    return Interval(value, _tested(value, stderr, clusters, seeds).margin)


def difference(first: Sequence[Estimate], second: Sequence[Estimate]) -> Interval | None:
    """Paired: each cluster is left out of both sides at once."""
    ours, theirs = _replicates(first), _replicates(second)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return None
    value = float(np.mean(_values(first)) - np.mean(_values(second)))
    found = _tested(value, spread(ours - theirs), min(seed.clusters for seed in (*first, *second)), first, second)
    # No test on the clusters can show less than the chance that all of them lean one way.
    return found._replace(p=max(found.p or 0.0, 2.0 ** (1 - len(ours))))


def holm(chances: Sequence[float]) -> list[float]:
    """p-values adjusted for being tested together."""
    order = np.argsort(chances)
    adjusted = np.maximum.accumulate(np.array(chances)[order] * np.arange(len(order), 0, -1))
    return list(adjusted.clip(max=1)[np.argsort(order)].tolist())


def differences(sides: Mapping[str, Sequence[Estimate]]) -> dict[tuple[str, str], Interval]:
    """Every pair that can be tested, with Holm's p."""
    pairs = {pair: found for pair in combinations(sides, 2) if (found := difference(sides[pair[0]], sides[pair[1]]))}
    adjusted = holm([found.p or 0.0 for found in pairs.values()])
    return {pair: found._replace(p=p) for (pair, found), p in zip(pairs.items(), adjusted, strict=True)}


def ranks(pairs: Mapping[tuple[str, str], Interval]) -> dict[str, list[int]]:
    """The best and the worst place that each may hold, given those that are shown to be above and below it."""
    names = {name for pair in pairs for name in pair}
    places = {name: [1, len(names)] for name in names}
    for pair, found in pairs.items():
        if found.p is not None and found.p < ALPHA:
            winner, loser = pair if found.value > 0 else pair[::-1]
            places[winner][1] -= 1
            places[loser][0] += 1
    return places


def _tested(value: float, stderr: float, clusters: float, *sides: Sequence[Estimate]) -> Interval:
    """The variance over clusters plus that of each side's mean over seeds, with Welch's degrees of freedom."""
    parts = [(stderr**2, clusters - 1)]
    parts += [(float(np.var(_values(side), ddof=1)) / len(side), len(side) - 1) for side in sides if len(side) > 1]
    variance = sum(part for part, _ in parts)
    if variance < 1e-24:
        return Interval(value, 0.0, float(abs(value) < 1e-12))
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    p = 2 * float(stdtr(freedom, -abs(value) / variance**0.5))
    return Interval(value, float(stdtrit(freedom, 1 - ALPHA / 2) * variance**0.5), p)


def _values(seeds: Sequence[Estimate]) -> list[float]:
    return [seed.value or 0.0 for seed in seeds]


def _replicates(seeds: Sequence[Estimate]) -> Any:
    own = [seed.replicates for seed in seeds if seed.replicates is not None]
    return np.mean(own, axis=0) if len(own) == len(seeds) else None
