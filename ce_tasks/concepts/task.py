"""The conceptenrich tasks. A document is a concept, so --limit keeps or drops its items together."""

from collections.abc import Iterator, Mapping
from typing import Any

from ce_tasks import yesno
from ce_tasks.concepts import metrics, prompts
from ce_tasks.concepts.items import make_items
from ce_tasks.concepts.records import in_split, read_concepts
from ce_tasks.errors import InputError
from ce_tasks.hashing import fingerprint
from ce_tasks.options import ConceptOptions
from ce_tasks.prompting import Layout, Window
from ce_tasks.task import Doc, PooledTask, Statistic


class ConceptTask(PooledTask[ConceptOptions]):
    OPTIONS = ConceptOptions

    def load(self, style: prompts.Style = "likelihood", **_: Any) -> tuple[list[Doc], str]:
        self._style = style
        concepts = in_split(read_concepts(self.options.concepts), self.options.split)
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
            for context, continuation in prompts.requests(concept, definition, item["text"], self._style, layout):
                self.require_room(f"{context}{continuation}", 0, window, concept)
                yield context, continuation

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        if self.written:
            labels = [item["label"] == "positive" for item in doc["items"]]
            return yesno.fractions(labels, [yesno.read(output) for output in results])
        return metrics.contrasts(doc["items"], [loglikelihood for loglikelihood, _ in results])

    def statistics(self) -> Mapping[str, Statistic]:
        return yesno.STATISTICS if self.written else metrics.STATISTICS
