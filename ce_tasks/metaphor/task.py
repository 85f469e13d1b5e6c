"""The VUA tasks. A document is a sentence, so --limit keeps or drops its targets together."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ce_tasks.harness import yesno
from ce_tasks.harness.benchmark import Doc, Statistic
from ce_tasks.harness.generation import count_cuts
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.harness.task import PooledTask
from ce_tasks.hashing import fair_order, fingerprint
from ce_tasks.metaphor import corpus, metrics, prompts
from ce_tasks.metaphor.benchmark import BENCHMARK
from ce_tasks.metaphor.lookup import Lookup
from ce_tasks.metaphor.options import MetaphorOptions


class MetaphorTask(PooledTask[MetaphorOptions]):
    BENCHMARK = BENCHMARK

    def load(self) -> tuple[list[Doc], str]:
        split, subset = self.options.split, self.options.subset
        lookup = Lookup(corpus.training(subset, split))
        sentences = fair_order(
            corpus.sentences(subset, split),
            name=lambda sentence: (sentence.text, sentence.number),
            group=lambda sentence: sentence.text,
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
        self._shots = prompts.examples(corpus.labelled(self.options.subset), count, self.seed) if count else []

    def requests(self, doc: Doc, layout: Layout, window: Window) -> Iterator[tuple[Any, Any]]:
        for target in doc["targets"]:
            asked = prompts.question(doc["words"], target["position"])
            question = layout.ask(asked, "", prompts.PREAMBLE, self._shots)
            yield from self.yes_or_no(question, layout, window, doc["id"])

    def observe(self, doc: Doc, results: list[Any]) -> Mapping[str, Any]:
        if self.written:
            answers = self.read_yes_or_no(doc, results, prompts.NEXT_QUESTION)
            cuts = count_cuts(results, [answer is not None for answer in answers])
            return metrics.observe(doc, answers) | {"hit_token_limit": [doc["text"], *cuts]}
        loglikelihoods = [loglikelihood for loglikelihood, _ in results]
        scores = yesno.differences(loglikelihoods)
        pairs = zip(scores, yesno.are_numbers(loglikelihoods), strict=True)
        decisions = [score > 0 if is_number else None for score, is_number in pairs]
        return metrics.observe(doc, decisions, scores)

    def statistics(self) -> Mapping[str, Statistic]:
        return metrics.statistics(self.written)

    def breakdowns(self) -> Iterable[str]:
        overall = metrics.statistics(self.written, suffixes=[""])
        return sorted(self.statistics().keys() - overall.keys())
