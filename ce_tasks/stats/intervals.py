"""Pooled statistics with their standard errors, by the delete-one-cluster jackknife."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Contrast = Sequence[Sequence[float]]
"""One cluster's scores: those of its positives, then those of its negatives."""


class Estimate(NamedTuple):
    """None stands for what the sample cannot define."""

    value: float | None = None
    stderr: float | None = None
    replicates: Floats | None = None
    """The value without each cluster in turn."""
    clusters: float = 0
    """Their effective number, which sets an interval's degrees of freedom."""


def effective_number(sizes: Sequence[float] | Floats) -> float:
    """How many equal clusters would give as steady a variance as these (Satterthwaite's approximation)."""
    shares = np.square(sizes, dtype=float)
    return max(float(shares.sum() ** 2 / np.square(shares).sum()), min(2, len(sizes)))


def spread(replicates: Floats) -> float:
    """The jackknife's standard error."""
    return float(np.sqrt((len(replicates) - 1) * replicates.var()))


def _jackknife(top: float, bottom: float, tops: Floats, bottoms: Floats, empty: float | None = None) -> Estimate:
    """top / bottom, given what is left of both without each cluster. `empty` is the value of 0 / 0."""
    if bottom == 0:
        return Estimate(empty)
    value = float(top / bottom)
    if len(tops) < 2 or (empty is None and not bottoms.all()):
        return Estimate(value)
    replicates = np.divide(tops, bottoms, out=np.full(len(tops), empty or 0.0), where=bottoms != 0)
    return Estimate(value, spread(replicates), replicates, effective_number(1 - bottoms / bottom))


def ratio(clusters: Sequence[Sequence[float]], empty: float | None = None) -> Estimate:
    """The sum of the clusters' numerators over the sum of their denominators. What follows those two is ignored."""
    if not clusters:
        return Estimate()
    tops, bottoms = np.array([cluster[:2] for cluster in clusters], dtype=float).T
    return _jackknife(tops.sum(), bottoms.sum(), tops.sum() - tops, bottoms.sum() - bottoms, empty)


def _wins(scores: Sequence[float] | Floats, rivals: Floats) -> float:
    """The pairs in which a score is above one of the sorted rivals. A tie counts half."""
    return float(np.searchsorted(rivals, scores, "left").sum() + np.searchsorted(rivals, scores, "right").sum()) / 2


def _pooled(clusters: Sequence[Contrast], side: int) -> Floats:
    return np.sort(np.array([score for cluster in clusters for score in cluster[side]], dtype=float))


def auc(clusters: Sequence[Contrast]) -> Estimate:
    """The area under the ROC curve of the pooled scores. A cluster without scores does not count."""
    positives, negatives = _pooled(clusters, 0), _pooled(clusters, 1)
    wins = _wins(positives, negatives)
    left_wins, left_pairs = [], []
    for own_positives, own_negatives in clusters:
        if len(own_positives) or len(own_negatives):
            # Take away the pairs that touch this cluster, instead of ranking again for each cluster.
            by_positives = _wins(own_positives, negatives)
            over_negatives = len(own_negatives) * len(positives) - _wins(own_negatives, positives)
            within = _wins(own_positives, np.sort(own_negatives))
            left_wins.append(wins - by_positives - over_negatives + within)
            left_pairs.append((len(positives) - len(own_positives)) * (len(negatives) - len(own_negatives)))
    return _jackknife(wins, len(positives) * len(negatives), np.array(left_wins), np.array(left_pairs, dtype=float))


def median_accuracy(clusters: Sequence[Contrast]) -> Estimate:
    """Accuracy when scores above the pooled median mean yes. The jackknife holds the median fixed."""
    positives, negatives = _pooled(clusters, 0), _pooled(clusters, 1)
    if not len(positives) or not len(negatives):
        return Estimate()
    cut = np.median(np.concatenate([positives, negatives]), keepdims=True)
    return ratio([(_wins(yes, cut) + len(no) - _wins(no, cut), len(yes) + len(no)) for yes, no in clusters])
