"""The conceptenrich tasks. A document is a concept, so --limit keeps or drops its items together."""

from collections.abc import Iterator, Mapping
from typing import Any

from ce_tasks.concepts import metrics, prompts
from ce_tasks.concepts.benchmark import BENCHMARK
from ce_tasks.concepts.items import make_items
from ce_tasks.concepts.options import ConceptOptions
from ce_tasks.concepts.records import in_split, read_concepts
from ce_tasks.errors import InputError
from ce_tasks.harness import yesno
from ce_tasks.harness.benchmark import Doc, Statistic
from ce_tasks.harness.generation import count_cuts
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.harness.task import PooledTask
from ce_tasks.hashing import fingerprint
from ce_tasks.stats.intervals import ratio


class ConceptTask(PooledTask[ConceptOptions]):
    BENCHMARK = BENCHMARK

    def load(self) -> tuple[list[Doc], str]:
        concepts = in_split(read_concepts(self.options.concepts, self.options.encoding), self.options.split)
        docs = [
            concept.model_dump(include={"concept", "field", "old_definition", "new_definition"}) | {"items": items}
            for concept, items in zip(concepts, make_items(concepts), strict=True)
        ]
        if self.written:  # Its metrics need only the new sense's positives and negatives.
            for doc in docs:
                doc["items"] = [item for item in doc["items"] if item["sense"] == "new" and item["label"] != "hard"]
        return docs, fingerprint(docs)

    def prepare(self, docs: list[Doc], layout: Layout, window: Window) -> None:
        if self.config.num_fewshot:
            raise InputError(f"{self.config.task} takes no examples. Leave num_fewshot at 0")

    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterator[tuple[Any, Any]]:
        concept = doc["concept"]
        for item in doc["items"]:
            if self.written:
                yield from self.yes_or_no(prompts.question(concept, item["text"], layout), layout, window, concept)
                continue
            definition = doc[f"{item['sense']}_definition"]
            for context, continuation in prompts.requests(
                concept, definition, item["text"], self.options.style, layout
            ):
                self.require_room(f"{context}{continuation}", 0, window, concept)
                yield context, continuation

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        if self.written:
            labels = [item["label"] == "positive" for item in doc["items"]]
            answers = self.read_yes_or_no(doc, results, prompts.NEXT_QUESTION)
            cuts = count_cuts(results, [answer is not None for answer in answers])
            return yesno.fractions(labels, answers) | {"hit_token_limit": cuts}
        loglikelihoods = [loglikelihood for loglikelihood, _ in results]
        answered = yesno.are_numbers(loglikelihoods)
        return {**metrics.contrasts(doc["items"], loglikelihoods), "answered": (sum(answered), len(answered))}

    def statistics(self) -> Mapping[str, Statistic]:
        if self.written:
            return {**yesno.STATISTICS, "hit_token_limit": ratio}
        return {**metrics.STATISTICS, "answered": ratio}
