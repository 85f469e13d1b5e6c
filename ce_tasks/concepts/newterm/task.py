"""newterm. A document is a question."""

from collections.abc import Iterator, Mapping
from typing import Any

from ce_tasks.concepts.base_task import DefinableTask
from ce_tasks.concepts.newterm import corpus, scoring
from ce_tasks.concepts.newterm.benchmark import BENCHMARK
from ce_tasks.concepts.options import DefinableOptions
from ce_tasks.harness.benchmark import Doc, Statistic
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.hashing import fingerprint
from ce_tasks.stats.intervals import ratio


class NewTermTask(DefinableTask[DefinableOptions]):
    BENCHMARK = BENCHMARK

    def load(self) -> tuple[list[Doc], str]:
        docs = corpus.read_questions(self.options.split)
        return docs, fingerprint(docs)

    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterator[tuple[Any, Any]]:
        return self.require_all_fit(scoring.requests(doc, layout, self.options.defined), window, doc["concept"])

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        return scoring.observe(doc, [loglikelihood for loglikelihood, _ in results])

    def statistics(self) -> Mapping[str, Statistic]:
        return {**scoring.STATISTICS, "answered": ratio}
