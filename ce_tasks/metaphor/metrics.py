"""The VUA metrics: for all targets, for each genre, and for words that training never had as targets."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

from ce_tasks.harness import yesno
from ce_tasks.metaphor.corpus import GENRES
from ce_tasks.stats.intervals import Estimate, auc, ratio

_SUFFIXES = ("", *(f"_{group}" for group in (*GENRES, "unseen")))
"""What follows a metric's name: nothing for all targets, or a group's name."""


def observe(doc: dict[str, Any], answers: Sequence[bool | None], scores: Sequence[float] = ()) -> dict[str, Any]:
    """A sentence's observation for each metric. It starts with the name of its text, which is the cluster.

    Then come a numerator and a denominator or, for AUC, the scores of the metaphors and those of the literal words.
    """
    targets = doc["targets"]
    for_all = _observe_targets(targets, range(len(targets)), answers, scores)
    by_suffix = {"": for_all, f"_{doc['genre']}": for_all}
    if unseen := [index for index, target in enumerate(targets) if not target["seen"]]:
        by_suffix["_unseen"] = _observe_targets(targets, unseen, answers, scores)
    return {
        name + suffix: [doc["text"], *observation]
        for suffix, observations in by_suffix.items()
        for name, observation in observations.items()
    }


def _observe_targets(
    targets: Sequence[dict[str, Any]], indices: Sequence[int], answers: Sequence[bool | None], scores: Sequence[float]
) -> dict[str, Any]:
    labels = [targets[index]["metaphor"] for index in indices]
    observations: dict[str, Any] = yesno.fractions(labels, [answers[index] for index in indices])
    if scores:
        metaphors = [scores[index] for index in indices if targets[index]["metaphor"]]
        literals = [scores[index] for index in indices if not targets[index]["metaphor"]]
        observations["auc"] = [metaphors, literals]
    return observations


def statistics(written: bool, suffixes: Sequence[str] = _SUFFIXES) -> dict[str, Callable[[list[Any]], Estimate]]:
    """How each metric pools its observations. Written answers have no scores to rank, and so no AUC."""
    for_each_group: dict[str, Any] = {"auc": auc, "acc": ratio, "f1": ratio}
    if written:
        del for_each_group["auc"]
    by_name = {name + suffix: statistic for suffix in suffixes for name, statistic in for_each_group.items()}
    by_name["answered"] = ratio
    if written:
        by_name["hit_token_limit"] = ratio
    return {name: partial(_pool_over_texts, statistic) for name, statistic in by_name.items()}


def merge_by_text(observations: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """One observation for each text, in the order of their names. Counts are added, and lists of scores joined."""
    sentences_by_text: dict[str, list[Any]] = defaultdict(list)
    for text, *fields in observations:
        sentences_by_text[text].append(fields)
    merged = []
    for text in sorted(sentences_by_text):
        columns = zip(*sentences_by_text[text], strict=True)
        merged.append([reduce(add, column) for column in columns])
    return merged


def _pool_over_texts(statistic: Callable[[list[Any]], Estimate], observations: list[Any]) -> Estimate:
    return statistic(merge_by_text(observations))
