import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from ce_tasks.stats.intervals import Estimate, auc, median_accuracy, ratio

TIED_SCORES = st.lists(st.integers(-3, 3).map(float), min_size=1, max_size=5)


def sklearn_auc(clusters):
    pairs = [(1 - side, score) for cluster in clusters for side in (0, 1) for score in cluster[side]]
    return roc_auc_score(*zip(*pairs, strict=True))


@given(st.lists(st.tuples(TIED_SCORES, TIED_SCORES), min_size=2, max_size=5))
def test_auc_and_its_jackknife_match_scikit_learn(clusters):
    replicates = [sklearn_auc(clusters[:index] + clusters[index + 1 :]) for index in range(len(clusters))]
    stderr = np.sqrt((len(clusters) - 1) * np.var(replicates))
    assert auc(clusters)[:2] == pytest.approx((sklearn_auc(clusters), stderr), abs=1e-9)


def test_the_error_of_a_mean_is_the_textbook_one():
    values = [0, 1, 1, 0, 1, 1, 1]
    assert ratio([(value, 1) for value in values])[:2] == pytest.approx((5 / 7, np.std(values, ddof=1) / np.sqrt(7)))


def test_accuracy_cuts_at_the_median_and_a_tie_counts_half():
    assert median_accuracy([([103, 102], [101, 100])]).value == 1
    assert median_accuracy([([0, 0], [0, 0])]).value == 0.5
    assert median_accuracy([([2, 1], [1, 0])]).value == 0.75


def test_what_a_sample_cannot_define_is_none():
    assert auc([([1], [])]) == median_accuracy([([1], [])]) == auc([]) == ratio([]) == Estimate(None, None)
    assert auc([([1], [0])]) == auc([([1], [0]), ([2], [])]) == Estimate(1, None)
