"""The VUA tasks. A document is a sentence, so --limit keeps or drops its targets together."""

from collections.abc import Iterator, Mapping
from typing import Any

from ce_tasks import yesno
from ce_tasks.hashing import fair_order, fingerprint
from ce_tasks.metaphor import corpus, metrics, prompts
from ce_tasks.metaphor.lookup import Lookup
from ce_tasks.options import Options
from ce_tasks.prompting import Layout, Window
from ce_tasks.task import Doc, PooledTask, Statistic


class MetaphorTask(PooledTask[Options]):
    OPTIONS = Options

    def load(self, subset: corpus.Subset = "allpos", **_: Any) -> tuple[list[Doc], str]:
        split = self.options.split
        self._subset = subset
        lookup = Lookup(corpus.training(subset, split))
        sentences = fair_order(
            corpus.sentences(subset, split), name=lambda one: (one.text, one.number), group=lambda one: one.text
        )
        docs = [
            {
                "id": f"{sentence.text}_{sentence.number}",
                "text": sentence.text,
                "genre": corpus.genre(sentence.text),
                "subset": subset,
                "split": split,
                "words": list(sentence.words),
                "targets": [
                    target._asdict() | {"seen": lookup.knows(sentence.words[target.position])}
                    for target in sentence.targets
                ],
            }
            for sentence in sentences
        ]
        return docs, fingerprint(docs, corpus.training_hash())

    def prepare(self, docs: list[Doc], layout: Layout, window: Window) -> None:
        count = self.config.num_fewshot or 0
        self._shots = prompts.examples(corpus.labelled(self._subset), count, self.seed) if count else []

    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterator[tuple[Any, Any]]:
        for target in doc["targets"]:
            asked = prompts.question(doc["words"], target["position"])
            question = layout.ask(asked, "", prompts.PREAMBLE, self._shots)
            yield from self.yes_or_no(question, layout, window, doc["id"])

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        if self.written:
            return metrics.observe(doc, [yesno.read(output) for output in results])
        scores = yesno.differences([loglikelihood for loglikelihood, _ in results])
        return metrics.observe(doc, [score > 0 for score in scores], scores)

    def statistics(self) -> Mapping[str, Statistic]:
        return metrics.statistics(self.written)
