"""newterm from a question to observations, as the task and the trainer's report both run it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ce_tasks.concepts.newterm.corpus import KINDS
from ce_tasks.concepts.prompts import after_definition
from ce_tasks.harness import yesno
from ce_tasks.harness.benchmark import Doc, Statistic
from ce_tasks.harness.prompting import Layout
from ce_tasks.stats.intervals import Estimate, ratio

_LINKS = {"cause": "This happened because", "effect": "As a result,"}
_REQUEST = "Describe an event, with its cause or its effect."


def requests(doc: Doc, layout: Layout, defined: bool) -> Iterator[tuple[Any, str]]:
    """Each choice after the sentence and the link, then after the link alone."""
    link = _LINKS[doc["asks_for"]]
    sentence = after_definition(doc["concept"], doc["new_definition"] if defined else "", doc["sentence"])
    for choice in doc["choices"]:
        for opening in (f"{sentence} {link}", link):
            yield layout.begin(opening, _REQUEST), f" {choice}"


def observe(doc: Doc, loglikelihoods: Sequence[float]) -> dict[str, Any]:
    """Choices that tie share the credit. With a score that is not a number there is no answer, which is wrong.

    An accuracy's observation ends with its term, which is the cluster, and that of `answered` with the best choices.
    """
    best = []
    if all(yesno.are_numbers(loglikelihoods)):
        scores = yesno.differences(loglikelihoods)
        best = [index for index, score in enumerate(scores) if score == max(scores)]
    right = (1 / len(best) if doc["target"] in best else 0, 1, doc["concept"])
    return {"acc": right, f"acc_{doc['kind']}": right, "answered": (int(bool(best)), 1, best)}


def accuracy(observations: Sequence[Sequence[Any]]) -> Estimate:
    """Over all questions, with those of one term as one cluster."""
    by_term: dict[str, list[float]] = defaultdict(list)
    for right, _, term in observations:
        by_term[term].append(right)
    return ratio([(sum(by_term[term]), len(by_term[term])) for term in sorted(by_term)])


STATISTICS: dict[str, Statistic] = dict.fromkeys(["acc", *(f"acc_{kind}" for kind in KINDS.values())], accuracy)
