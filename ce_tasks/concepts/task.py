"""The conceptenrich tasks. A document is a concept, so --limit keeps or drops its items together."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from ce_tasks.concepts import metrics, prompts
from ce_tasks.concepts.items import make_items
from ce_tasks.concepts.records import in_split, read_concepts
from ce_tasks.errors import InputError
from ce_tasks.hashing import fingerprint
from ce_tasks.prompting import Layout, Window
from ce_tasks.task import Doc, Options, PooledTask, Statistic


class ConceptOptions(Options):
    concepts: Path | None = None
    split: Literal["test", "dev"] = "test"


class ConceptTask(PooledTask[ConceptOptions]):
    OPTIONS = ConceptOptions

    def load(self, style: prompts.Style = "likelihood", **_: Any) -> tuple[list[Doc], str]:
        self._style = style
        concepts = in_split(read_concepts(self.options.concepts), self.options.split)
        docs = [
            concept.model_dump(include={"concept", "field", "old_definition", "new_definition"}) | {"items": items}
            for concept, items in zip(concepts, make_items(concepts), strict=True)
        ]
        return docs, fingerprint(docs)

    def prepare(self, window: Window) -> None:
        if self.config.num_fewshot:
            raise InputError(f"{self.config.task} takes no examples. Leave num_fewshot at 0")

    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterator[tuple[Any, Any]]:
        budget = window.budget(self.options.max_prompt_tokens, answer_tokens=0)
        for item in doc["items"]:
            definition = doc[f"{item['sense']}_definition"]
            for context, continuation in prompts.requests(
                doc["concept"], definition, item["text"], self._style, layout
            ):
                if not window.fits(f"{context}{continuation}", budget):
                    raise InputError(
                        f"{self.config.task}: the prompt for {doc['concept']!r} is over {budget} tokens. "
                        "Raise max_prompt_tokens or max_length, or shorten the entry"
                    )
                yield context, continuation

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        return metrics.contrasts(doc["items"], [loglikelihood for loglikelihood, _ in results])

    def statistics(self) -> Mapping[str, Statistic]:
        return metrics.STATISTICS
