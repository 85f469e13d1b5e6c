"""What a run changed: the concept metrics, memorisation, and damage elsewhere."""

import math
from collections.abc import Mapping, Sequence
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
    items = make_items(concepts)
    pairs = [
        pair
        for concept, own in zip(concepts, items, strict=True)
        for item in own
        for pair in prompts.requests(concept.concept, "", item["text"], "likelihood", lm.layout)
    ]
    loglikelihoods, _ = lm.loglikelihoods(pairs)
    if missing := yesno.are_numbers(loglikelihoods).count(False):
        raise InputError(
            f"The model's score is not a number for {missing} of {len(pairs) // 2} items, so it cannot be measured"
        )
    scores = iter(loglikelihoods)
    each = [metrics.contrasts(own, [next(scores) for _ in range(2 * len(own))]) for own in items]
    return {name: [concept[name] for concept in each] for name in metrics.STATISTICS}


def perplexities(lm: LanguageModel, concepts: Sequence[Concept]) -> dict[str, float]:
    lessons = (Sense.of(concept).lesson(frame=0) for concept in concepts)
    paragraphs = (Path(__file__).parent / "unrelated.txt").read_text(encoding="utf-8").splitlines()
    pairs = {
        "definition_perplexity": [(lm.layout.begin(lead, texts.LESSON_REQUEST), new) for lead, new, *_ in lessons],
        "unrelated_perplexity": [
            (lm.layout.begin(first, "Write a paragraph."), f" {rest}")
            for first, rest in (paragraph.split(" ", 1) for paragraph in paragraphs)
        ],
    }
    scored = {name: lm.loglikelihoods(own) for name, own in pairs.items()}
    return {name: math.exp(min(-sum(scores) / tokens, 700)) for name, (scores, tokens) in scored.items()}


def measure(lm: LanguageModel, concepts: Sequence[Concept]) -> dict[str, float | None]:
    clusters = contrasts(lm, concepts)
    return {name: metrics.STATISTICS[name](clusters[name]).value for name in clusters} | perplexities(lm, concepts)


def table(before: Mapping[str, float | None], after: Mapping[str, float | None], subject: str) -> str:
    def cell(value: float | None) -> str:
        return "N/A" if value is None else f"{value:.3f}"

    rows = [f"| {label:<33} | {cell(before[name]):>9} | {cell(after[name]):>9} |" for name, label in _LABELS.items()]
    return "\n".join([f"| {subject:<33} |    Before |     After |", f"|{'-' * 35}|{'-' * 10}:|{'-' * 10}:|", *rows])
