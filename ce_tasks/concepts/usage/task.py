"""conceptenrich_usage. A document is a concept, so --limit keeps or drops its sentences together."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from ce_tasks.concepts.base_task import DefinableTask
from ce_tasks.concepts.options import ConceptOptions
from ce_tasks.concepts.records import in_split, read_concepts
from ce_tasks.concepts.usage import scoring
from ce_tasks.concepts.usage.benchmark import BENCHMARK
from ce_tasks.errors import InputError
from ce_tasks.harness.benchmark import Doc, Statistic
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.hashing import fingerprint
from ce_tasks.stats.intervals import ratio


class UsageTask(DefinableTask[ConceptOptions]):
    BENCHMARK = BENCHMARK
    LOWER_IS_BETTER = BENCHMARK.lower_is_better

    def load(self) -> tuple[list[Doc], str]:
        name, split = self.config.task, self.options.split
        concepts = in_split(read_concepts(self.options.concepts, self.options.encoding), split)
        docs = scoring.make_docs(concepts)
        if not docs:
            raise InputError(f"{name} needs sentences in the columns uses or old_uses, and no {split} concept has any")
        if lacking := len(concepts) - len(docs):
            logging.getLogger(__name__).warning(f"{name} leaves out {lacking} concepts that have no uses or old_uses.")
        return docs, fingerprint(docs)

    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterator[tuple[Any, Any]]:
        # A back end that is no language model has no perplexity.
        make = scoring.requests if self.model_reads_prompts else scoring.item_requests
        return self.require_all_fit(make(doc, layout, self.options.defined), window, doc["concept"])

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        return scoring.observe(doc, [loglikelihood for loglikelihood, _ in results])

    def statistics(self) -> Mapping[str, Statistic]:
        return {**scoring.STATISTICS, "answered": ratio}
