"""The declaration of conceptenrich_define."""

from collections.abc import Mapping, Sequence
from typing import Any

from ce_tasks.concepts.benchmark import BenchmarkOfConcepts
from ce_tasks.concepts.define import scoring
from ce_tasks.concepts.options import ConceptOptions
from ce_tasks.harness.benchmark import Doc, Item, ShownAnswer, Statistic


class DefineBenchmark(BenchmarkOfConcepts):
    name = "conceptenrich_define"
    version = 1
    options = ConceptOptions
    lower_is_better = frozenset({"looping"})

    def metrics(self, written: bool) -> Mapping[str, Statistic]:
        return scoring.STATISTICS

    def items(self, doc: Doc) -> list[Item]:
        return [Item(marked=doc["concept"], note=doc["field"], details=doc["new_definition"])]

    def show_answer(self, doc: Doc, text: str, score: float, answered: Sequence[Any]) -> ShownAnswer:
        nearest = answered[-1]
        if nearest and not score:
            return ShownAnswer(f"{text.strip()}\n\nNearest definition: {nearest}", score)
        return ShownAnswer(text.strip(), score)


BENCHMARK = DefineBenchmark()
