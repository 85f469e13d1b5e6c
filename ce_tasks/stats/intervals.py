"""Pooled statistics with their standard errors, by the delete-one-cluster jackknife."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Contrast = Sequence[Sequence[float]]
"""One cluster's scores: those of its positives, then those of its negatives. Logged samples give plain lists."""

_HIGHEST_LOSS = 100
"""Beyond it, the variance of a perplexity's variance would overflow."""


class Estimate(NamedTuple):
    """A statistic and its uncertainty. A field is None if the sample is too small to define it."""

    value: float | None = None
    stderr: float | None = None
    replicates: Floats | None = None
    """The value without each cluster in turn."""
    clusters: float = 0
    """The effective number of clusters, which sets an interval's degrees of freedom."""


def effective_number(sizes: Sequence[float] | Floats) -> float:
    """How many equal clusters would give as steady a variance as these (Satterthwaite's approximation)."""
    variances = np.square(sizes, dtype=float)
    effective = float(variances.sum() ** 2 / np.square(variances).sum())
    return max(effective, min(2, len(sizes)))  # Two clusters or more always leave one degree of freedom.


def jackknife_stderr(replicates: Floats) -> float:
    return float(np.sqrt((len(replicates) - 1) * replicates.var()))


def ratio(clusters: Sequence[Sequence[float]], empty: float | None = None) -> Estimate:
    """The sum of the numerators over the sum of the denominators. `empty` is the value of 0 / 0.

    A cluster is (numerator, denominator, ...), and anything after those two is ignored.
    """
    if not clusters:
        return Estimate()
    numerators, denominators = np.array([cluster[:2] for cluster in clusters], dtype=float).T
    numerator, denominator = numerators.sum(), denominators.sum()
    return _jackknife_ratio(numerator, denominator, numerator - numerators, denominator - denominators, empty)


def perplexity(clusters: Sequence[Sequence[Any]]) -> Estimate:
    """A cluster is (loss in nats, count). A loss of None, from a model that gave no number, leaves no perplexity."""
    if any(loss is None for loss, _ in clusters):
        return Estimate()
    mean_loss = ratio(clusters)
    if mean_loss.value is None:
        return Estimate()
    value = math.exp(min(mean_loss.value, _HIGHEST_LOSS))
    if mean_loss.replicates is None:
        return Estimate(value)
    replicates = np.exp(mean_loss.replicates.clip(max=_HIGHEST_LOSS))
    return Estimate(value, jackknife_stderr(replicates), replicates, mean_loss.clusters)


def auc(clusters: Sequence[Contrast]) -> Estimate:
    """The area under the ROC curve of the pooled scores. A cluster without scores does not count."""
    all_positives, all_negatives = _pool_and_sort(clusters)
    wins = _count_wins(all_positives, all_negatives)
    wins_without, pairs_without = [], []
    for positives, negatives in clusters:
        if len(positives) or len(negatives):
            # Take away the pairs that touch this cluster, instead of ranking again for each cluster.
            by_its_positives = _count_wins(positives, all_negatives)
            over_its_negatives = len(negatives) * len(all_positives) - _count_wins(negatives, all_positives)
            counted_twice = _count_wins(positives, np.sort(negatives))
            wins_without.append(wins - by_its_positives - over_its_negatives + counted_twice)
            pairs_without.append((len(all_positives) - len(positives)) * (len(all_negatives) - len(negatives)))
    pairs = len(all_positives) * len(all_negatives)
    return _jackknife_ratio(wins, pairs, np.array(wins_without), np.array(pairs_without, dtype=float))


def median_accuracy(clusters: Sequence[Contrast]) -> Estimate:
    """Accuracy when scores above the pooled median mean yes. The jackknife holds the median fixed."""
    all_positives, all_negatives = _pool_and_sort(clusters)
    if not len(all_positives) or not len(all_negatives):
        return Estimate()
    median = np.median(np.concatenate([all_positives, all_negatives]), keepdims=True)
    fractions = []
    for positives, negatives in clusters:
        right = _count_wins(positives, median) + len(negatives) - _count_wins(negatives, median)
        fractions.append((right, len(positives) + len(negatives)))
    return ratio(fractions)


def _jackknife_ratio(
    numerator: float,
    denominator: float,
    numerators_without: Floats,
    denominators_without: Floats,
    empty: float | None = None,
) -> Estimate:
    """The arrays have the two totals without each cluster in turn. `empty` is the value of 0 / 0."""
    if denominator == 0:
        return Estimate(empty)
    value = float(numerator / denominator)
    is_defined = denominators_without != 0
    if len(numerators_without) < 2 or (empty is None and not is_defined.all()):
        return Estimate(value)
    replicates = np.full(len(numerators_without), empty or 0.0)
    np.divide(numerators_without, denominators_without, out=replicates, where=is_defined)
    cluster_shares = 1 - denominators_without / denominator
    return Estimate(value, jackknife_stderr(replicates), replicates, effective_number(cluster_shares))


def _count_wins(scores: Sequence[float] | Floats, sorted_rivals: Floats) -> float:
    """The number of (score, rival) pairs in which the score is higher. A tie counts half."""
    lower = np.searchsorted(sorted_rivals, scores, "left").sum()
    lower_or_equal = np.searchsorted(sorted_rivals, scores, "right").sum()
    return float(lower + lower_or_equal) / 2


def _pool_and_sort(clusters: Sequence[Contrast]) -> tuple[Floats, Floats]:
    """The scores of all positives, and those of all negatives."""
    all_positives = [score for positives, _ in clusters for score in positives]
    all_negatives = [score for _, negatives in clusters for score in negatives]
    return np.sort(np.array(all_positives, dtype=float)), np.sort(np.array(all_negatives, dtype=float))
