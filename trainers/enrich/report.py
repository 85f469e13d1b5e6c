"""What a run changed: the concept metrics, memorisation, and damage elsewhere."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

from ce_runtime.language_model import LanguageModel
from ce_tasks.concepts import metrics, prompts
from ce_tasks.concepts.items import make_items
from ce_tasks.concepts.records import Concept
from ce_tasks.errors import InputError
from ce_tasks.harness import yesno
from ce_tasks.stats.intervals import Contrast
from trainers.enrich import texts
from trainers.enrich.texts import Sense

_LABELS = {
    "auc": "New-sense AUC",
    "auc_old": "Old-sense AUC",
    "definition_perplexity": "Perplexity of the new definitions",
    "unrelated_perplexity": "Perplexity on unrelated text",
}


def contrasts(lm: LanguageModel, concepts: Sequence[Concept]) -> dict[str, list[Contrast]]:
    """Each conceptenrich metric's clusters, as the task gives them."""
    items_by_concept = make_items(concepts)
    pairs: list[tuple[str, str]] = []
    for concept, items in zip(concepts, items_by_concept, strict=True):
        for item in items:
            pairs += prompts.requests(concept.concept, "", item["text"], "likelihood", lm.layout)
    loglikelihoods, _ = lm.loglikelihoods(pairs)
    if missing := yesno.are_numbers(loglikelihoods).count(False):
        raise InputError(
            f"The model's score is not a number for {missing} of {len(pairs) // 2} items, so it cannot be measured"
        )
    scores = iter(loglikelihoods)
    by_concept = [metrics.contrasts(items, list(islice(scores, 2 * len(items)))) for items in items_by_concept]
    return {name: [concept[name] for concept in by_concept] for name in metrics.STATISTICS}


def perplexities(lm: LanguageModel, concepts: Sequence[Concept]) -> dict[str, float]:
    definitions = []
    for concept in concepts:
        lesson = Sense.of(concept).lesson(frame=0)
        definitions.append((lm.layout.begin(lesson.lead, texts.LESSON_REQUEST), lesson.definition))
    unrelated = []
    for paragraph in (Path(__file__).parent / "unrelated.txt").read_text(encoding="utf-8").splitlines():
        first_word, rest = paragraph.split(" ", 1)
        unrelated.append((lm.layout.begin(first_word, "Write a paragraph."), f" {rest}"))
    return {"definition_perplexity": _perplexity(lm, definitions), "unrelated_perplexity": _perplexity(lm, unrelated)}


def _perplexity(lm: LanguageModel, pairs: Sequence[tuple[str, str]]) -> float:
    loglikelihoods, token_count = lm.loglikelihoods(pairs)
    return math.exp(min(-sum(loglikelihoods) / token_count, 700))  # A larger exponent would overflow.


def measure(lm: LanguageModel, concepts: Sequence[Concept]) -> dict[str, float | None]:
    clusters = contrasts(lm, concepts)
    return {name: metrics.STATISTICS[name](clusters[name]).value for name in clusters} | perplexities(lm, concepts)


def table(before: Mapping[str, float | None], after: Mapping[str, float | None], subject: str) -> str:
    def cell(value: float | None) -> str:
        return "N/A" if value is None else f"{value:.3f}"

    rows = [f"| {label:<33} | {cell(before[name]):>9} | {cell(after[name]):>9} |" for name, label in _LABELS.items()]
    return "\n".join([f"| {subject:<33} |    Before |     After |", f"|{'-' * 35}|{'-' * 10}:|{'-' * 10}:|", *rows])
