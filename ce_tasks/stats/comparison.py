"""95% intervals, paired differences and ranks. A model is given as one estimate for each of its seeds."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ce_tasks.stats.intervals import Estimate, Floats, jackknife_stderr

ALPHA = 0.05


class Interval(NamedTuple):
    value: float
    margin: float | None = None
    """Half of the interval's width."""
    p: float | None = None
    """For a difference: the two-sided p-value of the hypothesis that it is 0."""


class _VarianceComponent(NamedTuple):
    variance: float
    degrees_of_freedom: float


def mean_interval(seeds: Sequence[Estimate], clusters: float = 0) -> Interval | None:
    """The mean over seeds. Estimates that have a standard error but no replicates need the number of `clusters`."""
    if any(seed.value is None for seed in seeds):
        return None
    value = float(np.mean(_list_values(seeds)))
    replicates = _average_replicates(seeds)
    if replicates is not None:
        stderr = jackknife_stderr(replicates)
        clusters = min(seed.clusters for seed in seeds)
    elif clusters > 1 and all(seed.stderr is not None for seed in seeds):
        stderr = float(np.mean([seed.stderr or 0.0 for seed in seeds]))
    else:
        return Interval(value)
    return Interval(value, _run_t_test(value, stderr, clusters, [seeds]).margin)


def paired_difference(first: Sequence[Estimate], second: Sequence[Estimate]) -> Interval | None:
    """First less second. The jackknife leaves each cluster out of both at once. None if they cannot be paired."""
    first_replicates, second_replicates = _average_replicates(first), _average_replicates(second)
    if first_replicates is None or second_replicates is None or len(first_replicates) != len(second_replicates):
        return None
    value = float(np.mean(_list_values(first)) - np.mean(_list_values(second)))
    stderr = jackknife_stderr(first_replicates - second_replicates)
    clusters = min(seed.clusters for seed in (*first, *second))
    difference = _run_t_test(value, stderr, clusters, [first, second])
    # No test on the clusters can show less than the chance that all of them lean one way.
    smallest_p = 2.0 ** (1 - len(first_replicates))
    return difference._replace(p=max(difference.p or 0.0, smallest_p))


def gap_closed(
    taught: Sequence[Estimate], untrained: Sequence[Estimate], defined: Sequence[Estimate]
) -> Interval | None:
    """(taught - untrained) / (defined - untrained), with each cluster left out of all three at once.

    None unless `defined` is shown to be above `untrained`, since a share of a gap that may be 0 can be anything.
    """
    gap = paired_difference(defined, untrained)
    if gap is None or gap.value <= 0 or (gap.p or 0.0) >= ALPHA:
        return None
    floor, ceiling = _average_replicates(untrained), _average_replicates(defined)
    assert floor is not None and ceiling is not None  # They were paired.
    start = float(np.mean(_list_values(untrained)))
    seeds = []
    for seed in taught:
        closed = Estimate(None if seed.value is None else (seed.value - start) / gap.value)
        if seed.replicates is not None and len(seed.replicates) == len(floor) and (ceiling > floor).all():
            closed = closed._replace(replicates=(seed.replicates - floor) / (ceiling - floor), clusters=seed.clusters)
        seeds.append(closed)
    return mean_interval(seeds)


def adjust_by_holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction for multiple tests. The p-values keep their order."""
    rising = np.argsort(p_values)
    tests_left = np.arange(len(rising), 0, -1)
    adjusted = np.maximum.accumulate(np.array(p_values)[rising] * tests_left).clip(max=1)
    return list(adjusted[np.argsort(rising)].tolist())


def compare_all_pairs(models: Mapping[str, Sequence[Estimate]]) -> dict[tuple[str, str], Interval]:
    """The difference of every pair that can be tested, with its p-value after Holm's correction."""
    differences = {}
    for first, second in combinations(models, 2):
        if difference := paired_difference(models[first], models[second]):
            differences[first, second] = difference
    adjusted = adjust_by_holm([difference.p or 0.0 for difference in differences.values()])
    return {pair: differences[pair]._replace(p=p) for pair, p in zip(differences, adjusted, strict=True)}


def rank_ranges(differences: Mapping[tuple[str, str], Interval], lower_is_better: bool = False) -> dict[str, list[int]]:
    """Each model's [best, worst] possible rank, given the models that are significantly above and below it."""
    names = {name for pair in differences for name in pair}
    best, worst = dict.fromkeys(names, 1), dict.fromkeys(names, len(names))
    for (first, second), difference in differences.items():
        if difference.p is not None and difference.p < ALPHA:
            first_wins = difference.value < 0 if lower_is_better else difference.value > 0
            winner, loser = (first, second) if first_wins else (second, first)
            worst[winner] -= 1
            best[loser] += 1
    return {name: [best[name], worst[name]] for name in names}


def _run_t_test(value: float, stderr: float, clusters: float, models: Sequence[Sequence[Estimate]]) -> Interval:
    """Welch's test. The variance is that over clusters, plus that of each model's mean over its seeds."""
    components = [_VarianceComponent(stderr**2, clusters - 1)]
    for seeds in models:
        if len(seeds) > 1:
            variance_of_mean = float(np.var(_list_values(seeds), ddof=1)) / len(seeds)
            components.append(_VarianceComponent(variance_of_mean, len(seeds) - 1))
    variance = sum(component.variance for component in components)
    if variance < 1e-24:
        return Interval(value, margin=0.0, p=1.0 if abs(value) < 1e-12 else 0.0)
    degrees_of_freedom = variance**2 / sum(part.variance**2 / part.degrees_of_freedom for part in components)
    total_stderr = variance**0.5
    # stdtr is the distribution function of Student's t, and stdtrit is its inverse.
    margin = float(stdtrit(degrees_of_freedom, 1 - ALPHA / 2) * total_stderr)
    p = 2 * float(stdtr(degrees_of_freedom, -abs(value) / total_stderr))
    return Interval(value, margin, p)


def _list_values(seeds: Sequence[Estimate]) -> list[float]:
    return [seed.value or 0.0 for seed in seeds]


def _average_replicates(seeds: Sequence[Estimate]) -> Floats | None:
    """None unless every seed has replicates."""
    replicates = [seed.replicates for seed in seeds if seed.replicates is not None]
    return np.mean(replicates, axis=0) if len(replicates) == len(seeds) else None
