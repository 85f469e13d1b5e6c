from collections import Counter

import numpy as np
import pytest
from scipy import stats

from ce_tasks.concepts.records import in_split, read_concepts
from ce_tasks.metaphor import corpus
from ce_tasks.sememe.records import Glossary
from ce_tasks.stats.comparison import (
    Interval,
    adjust_by_holm,
    compare_all_pairs,
    mean_interval,
    paired_difference,
    rank_ranges,
)
from ce_tasks.stats.intervals import Estimate, auc, ratio

TRIALS = 1000


def mean(values):
    return ratio([(value, 1) for value in values])


def test_on_means_it_is_the_paired_t_test():
    first, second = np.random.default_rng(0).normal(0.5, 0.1, (2, 12))
    test = stats.ttest_rel(first, second)
    low, high = test.confidence_interval()
    assert paired_difference([mean(first)], [mean(second)]) == pytest.approx(
        ((low + high) / 2, (high - low) / 2, test.pvalue)
    )
    assert mean_interval([mean(first)]).margin == pytest.approx(stats.t.ppf(0.975, 11) * stats.sem(first))
    assert mean_interval([Estimate(*mean(first)[:2])], 12) == pytest.approx(mean_interval([mean(first)]))


def test_a_paired_difference_of_ratios_equals_the_plain_jackknife():
    first, second = np.random.default_rng(0).integers(1, 30, (2, 9, 2))

    def gap(kept):
        return np.divide(*first[kept].sum(0)) - np.divide(*second[kept].sum(0))

    error = np.sqrt(8 * np.var([gap(np.arange(9) != left) for left in range(9)]))
    equal = min((side[:, 1] ** 2).sum() ** 2 / (side[:, 1] ** 4).sum() for side in (first, second))
    found = paired_difference([ratio(first.tolist())], [ratio(second.tolist())])
    assert found[:2] == pytest.approx((gap(slice(None)), stats.t.ppf(0.975, equal - 1) * error))


def test_seeds_that_differ_make_it_welchs_test():
    first, second = [0.5, 0.6, 0.9], [0.2, 0.3, 0.35, 0.1]
    found = paired_difference(*([mean([value] * 50) for value in side] for side in (first, second)))
    assert found.p == pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue)


def test_few_clusters_prove_nothing_and_equal_runs_do_not_differ():
    assert paired_difference([mean([1, 1])], [mean([0, 0])]).p == 0.5
    assert paired_difference([mean([1, 0, 1])], [mean([1, 0, 1])]) == (0, 0, 1)
    assert paired_difference([mean([1])], [mean([0])]) is None and mean_interval([mean([1])]) == (1, None, None)


def test_holm_and_ranks():
    assert (
        adjust_by_holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
        and adjust_by_holm([]) == []
    )
    pairs = {("a", "b"): Interval(1, 1, 0.2), ("c", "a"): Interval(-2, 1, 0.01), ("b", "c"): Interval(1, 1, 0.3)}
    assert rank_ranges(pairs) == {"a": [1, 2], "b": [1, 3], "c": [2, 3]}


@pytest.fixture(params=["concepts", "terms", "verb", "allpos"])
def sizes(request):
    """Each real cluster's positives and negatives."""
    if request.param == "concepts":
        return np.array([[len(concept.instances)] * 2 for concept in in_split(read_concepts(), "test")])
    if request.param == "terms":
        return np.array([[len(term.golds[0].nodes), 0] for term in Glossary.bundled().items("test")])
    request.getfixturevalue("third_party_data")
    counts = Counter(
        (sentence.text, target.metaphor)
        for sentence in corpus.sentences(request.param, "test")
        for target in sentence.targets
    )
    return np.array([[counts[text, True], counts[text, False]] for text in sorted({text for text, _ in counts})])


def simulated_f1(chance, sizes, ease):
    """A cluster's `ease` is shared by all models, and each model has its own luck with each cluster."""
    right = stats.norm.cdf(0.5 + ease + chance.normal(0, 0.2, len(sizes)))
    found, false = chance.binomial(sizes[:, 0], right), chance.binomial(sizes[:, 1], (1 - right) / 3)
    return ratio(np.transpose([2 * found, found + sizes[:, 0] + false]).tolist())


def test_f1_intervals_cover_and_equal_models_are_seldom_told_apart(sizes):
    chance = np.random.default_rng(0)
    right = stats.norm.cdf(0.5 / np.sqrt(1 + 0.3**2 + 0.2**2))
    positives, negatives = sizes.sum(0)
    truth = 2 * right * positives / ((1 + right) * positives + negatives * (1 - right) / 3)
    covered = apart = any_apart = 0
    for _ in range(TRIALS):
        ease = chance.normal(0, 0.3, len(sizes))
        models = {name: [simulated_f1(chance, sizes, ease)] for name in "abcd"}
        found = mean_interval(models["a"])
        covered += abs(found.value - truth) <= found.margin
        apart += paired_difference(models["a"], models["b"]).p < 0.05
        any_apart += any(pair.p < 0.05 for pair in compare_all_pairs(models).values())
    print(f"F1: covered {covered / TRIALS}, told apart {apart / TRIALS}, any of four {any_apart / TRIALS}")
    assert 0.93 <= covered / TRIALS <= 0.99 and max(apart, any_apart) / TRIALS <= 0.065


def test_auc_intervals_cover_and_equal_models_are_seldom_told_apart(sizes):
    if not sizes[:, 1].any():
        pytest.skip("trees have no AUC")
    chance, trials = np.random.default_rng(0), 400
    truth = stats.norm.cdf(1.2 / np.sqrt(2 + 2 * 0.3**2 + 2 * 0.2**2))
    covered = apart = 0
    for _ in range(trials):
        shared = chance.normal(0, 0.3, sizes.shape) + np.array([1.2, 0])
        first, second = (
            [
                auc(
                    [
                        list(map(chance.normal, means, (1, 1), counts, strict=True))
                        for means, counts in zip(centres, sizes, strict=True)
                    ]
                )
            ]
            for centres in shared + chance.normal(0, 0.2, (2, *sizes.shape))
        )
        covered += abs(first[0].value - truth) <= mean_interval(first).margin
        apart += paired_difference(first, second).p < 0.05
    print(f"AUC: covered {covered / trials}, told apart {apart / trials}")
    assert 0.92 <= covered / trials <= 0.98 and apart / trials <= 0.07


def test_equal_recipes_with_noisy_seeds_are_seldom_told_apart():
    chance, sizes = np.random.default_rng(0), np.full((200, 2), 7)
    apart = 0
    for _ in range(400):
        ease = chance.normal(0, 0.3, len(sizes))
        recipes = ([simulated_f1(chance, sizes, ease + chance.normal(0, 0.15)) for _ in range(3)] for _ in range(2))
        apart += paired_difference(*recipes).p < 0.05
    print(f"Seeds: told apart {apart / 400}")
    assert apart / 400 <= 0.07
