"""The VUA metrics: for all targets, for each genre, and for words that training never had as targets."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ce_tasks.harness import yesno
from ce_tasks.metaphor.corpus import GENRES
from ce_tasks.stats.intervals import Estimate, auc, ratio

_PARTS = ("", *(f"_{part}" for part in (*GENRES, "unseen")))


def observe(doc: dict[str, Any], answers: Sequence[bool | None], scores: Sequence[float] = ()) -> dict[str, Any]:
    """What a sentence gives each metric: its text, which is the cluster, then the metric's two parts."""
    labels = [target["metaphor"] for target in doc["targets"]]
    everyone = range(len(labels))
    unseen = [index for index in everyone if not doc["targets"][index]["seen"]]
    seen: dict[str, Any] = {}
    for part, members in (("", everyone), (f"_{doc['genre']}", everyone), ("_unseen", unseen)):
        if members:
            pairs: dict[str, Any] = yesno.fractions([labels[at] for at in members], [answers[at] for at in members])
            if scores:
                pairs["auc"] = [[scores[at] for at in members if labels[at] == side] for side in (True, False)]
            seen |= {name + part: [doc["text"], *pair] for name, pair in pairs.items()}
    return seen


def statistics(written: bool, parts: Sequence[str] = _PARTS) -> dict[str, Callable[[list[Any]], Estimate]]:
    pooled: dict[str, Any] = ({} if written else {"auc": auc}) | {"acc": ratio, "f1": ratio}
    named = {name + part: statistic for part in parts for name, statistic in pooled.items()}
    named["answered"] = ratio
    if written:
        named["hit_token_limit"] = ratio
    return {name: partial(_over_texts, statistic) for name, statistic in named.items()}


def by_text(observations: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """Sentences merged into their texts, in the order of the texts' names. Counts add up, and scores join."""
    texts: dict[str, list[Any]] = defaultdict(list)
    for text, *parts in observations:
        texts[text].append(parts)
    return [[sum(column[1:], column[0]) for column in zip(*texts[text], strict=True)] for text in sorted(texts)]


def _over_texts(statistic: Callable[[list[Any]], Estimate], observations: list[Any]) -> Estimate:
    return statistic(by_text(observations))
