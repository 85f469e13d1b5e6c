"""The declaration of conceptenrich_usage."""

from collections.abc import Mapping, Sequence
from typing import Any

from ce_tasks.concepts.benchmark import BenchmarkOfConcepts
from ce_tasks.concepts.options import ConceptOptions
from ce_tasks.concepts.usage import scoring
from ce_tasks.concepts.words import is_unspaced, share_in_common, strip_article
from ce_tasks.harness.benchmark import Doc, Item, Statistic

_NOTES = {"positive": "its own sentence", "negative": "another word's sentence"}


class UsageBenchmark(BenchmarkOfConcepts):
    name = "conceptenrich_usage"
    version = 1
    options = ConceptOptions
    yes_or_no = True
    cuts_at_median = True
    lower_is_better = perplexities = frozenset({"ppl_after_word"})
    has_baseline = True

    def metrics(self, written: bool) -> Mapping[str, Statistic]:
        return scoring.STATISTICS

    def items(self, doc: Doc) -> list[Item]:
        word = strip_article(doc["concept"])
        return [
            Item(
                before=item["text"] if is_unspaced(word) else f"{item['text']} ",
                marked=word,
                note=_NOTES[item["label"]] + (", old sense" if item["sense"] == "old" else ""),
                details=doc[f"{item['sense']}_definition"],
                truth=item["label"] == "positive",
                contrast=item["sense"],
            )
            for item in doc["items"]
        ]

    def select_item_responses(self, responses: list[Any], answered: Sequence[Any] | None) -> list[Any]:
        """Those for `ppl_after_word` come last."""
        _, items = answered or (0, 0)
        return responses[: 2 * items]

    def baseline(self, doc: Doc, item: int) -> float:
        """The share of the definition's words that the sentence has."""
        asked = doc["items"][item]
        return share_in_common(doc[f"{asked['sense']}_definition"], asked["text"])


BENCHMARK = UsageBenchmark()
