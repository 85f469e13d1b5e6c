"""conceptenrich by log-likelihood, as the task and the trainer's report both run it."""

from collections.abc import Iterator, Sequence
from typing import Any

from ce_tasks.concepts import metrics, prompts
from ce_tasks.concepts.items import make_items
from ce_tasks.concepts.records import Concept
from ce_tasks.harness import yesno
from ce_tasks.harness.benchmark import Doc
from ce_tasks.harness.prompting import Layout


def make_docs(concepts: Sequence[Concept]) -> list[Doc]:
    pairs = zip(concepts, make_items(concepts), strict=True)
    return [concept.as_doc() | {"items": items} for concept, items in pairs]


def requests(doc: Doc, layout: Layout, defined: bool, style: prompts.Style = "likelihood") -> Iterator[tuple[Any, str]]:
    for item in doc["items"]:
        definition = doc[f"{item['sense']}_definition"] if defined else ""
        yield from prompts.requests(doc["concept"], definition, item["text"], style, layout)


def observe(doc: Doc, loglikelihoods: Sequence[float]) -> dict[str, Any]:
    answered = yesno.are_numbers(loglikelihoods)
    return {**metrics.contrasts(doc["items"], loglikelihoods), "answered": (sum(answered), len(answered))}
