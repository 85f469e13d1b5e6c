"""The tasks that ask about instances. A document is a concept, so --limit keeps or drops its items together."""

from collections.abc import Iterator, Mapping
from typing import Any

from ce_tasks.concepts import instances, metrics, prompts
from ce_tasks.concepts.base_task import DefinableTask
from ce_tasks.concepts.benchmark import BENCHMARK
from ce_tasks.concepts.options import InstanceOptions
from ce_tasks.concepts.records import ConceptWithInstances, in_split, read_concepts
from ce_tasks.harness import yesno
from ce_tasks.harness.benchmark import Doc, Statistic
from ce_tasks.harness.generation import count_cuts
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.hashing import fingerprint
from ce_tasks.stats.intervals import ratio


class ConceptTask(DefinableTask[InstanceOptions]):
    BENCHMARK = BENCHMARK

    def load(self) -> tuple[list[Doc], str]:
        concepts = read_concepts(self.options.concepts, self.options.encoding, ConceptWithInstances)
        docs = instances.make_docs(in_split(concepts, self.options.split))
        if self.written:  # Its metrics need only the new sense's positives and negatives.
            for doc in docs:
                doc["items"] = [item for item in doc["items"] if item["sense"] == "new" and item["label"] != "hard"]
        return docs, fingerprint(docs)

    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterator[tuple[Any, Any]]:
        concept, style = doc["concept"], self.options.style
        defined = self.options.defined or style == "defined"
        if not self.written:
            yield from self.require_all_fit(instances.requests(doc, layout, defined, style), window, concept)
            return
        for item in doc["items"]:
            question = prompts.question(concept, doc["new_definition"] if defined else "", item["text"], layout)
            yield from self.yes_or_no(question, layout, window, concept)

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        if self.written:
            labels = [item["label"] == "positive" for item in doc["items"]]
            answers = self.read_yes_or_no(doc, results, prompts.NEXT_QUESTION)
            cuts = count_cuts(results, [answer is not None for answer in answers])
            return yesno.fractions(labels, answers) | {"hit_token_limit": cuts}
        return instances.observe(doc, [loglikelihood for loglikelihood, _ in results])

    def statistics(self) -> Mapping[str, Statistic]:
        if self.written:
            return {**yesno.STATISTICS, "hit_token_limit": ratio}
        return {**metrics.STATISTICS, "answered": ratio}
