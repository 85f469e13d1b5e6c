"""The declaration of newterm."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ce_tasks.concepts.newterm import corpus, scoring
from ce_tasks.concepts.options import DefinableOptions
from ce_tasks.concepts.records import taught_key
from ce_tasks.concepts.words import find_word, share_in_common
from ce_tasks.harness.benchmark import Benchmark, Doc, Item, ShownAnswer, Statistic
from ce_tasks.stats.intervals import effective_number

_EFFECTIVE_TERMS = {"dev": 47, "test": 37}
"""The effective number of clusters in each split, whose terms have unequal numbers of questions."""


class NewTermBenchmark(Benchmark):
    name = "newterm"
    version = 1
    terms = corpus.TERMS
    options = DefinableOptions
    order = 1
    documents = "questions"
    clusters = "terms"
    public_groups = frozenset(corpus.KINDS.values())
    groups_title = "kind of term"
    has_baseline = True

    def metrics(self, written: bool) -> Mapping[str, Statistic]:
        return {"acc": scoring.accuracy}

    def items(self, doc: Doc) -> list[Item]:
        sentence = doc["sentence"]
        before, marked, after = find_word(doc["concept"], sentence) or ("", doc["concept"], f": {sentence}")
        details = f"Meaning: {doc['new_definition']} | The {doc['asks_for']}: {doc['choices'][doc['target']]}"
        return [Item(marked, before, after, note=doc["kind"], details=details)]

    def show_answer(self, doc: Doc, text: str, score: float, answered: Sequence[Any]) -> ShownAnswer:
        return ShownAnswer("\n".join(doc["choices"][index] for index in answered[-1]), score)

    def groups(self, docs: Sequence[Doc]) -> dict[str, float]:
        questions_by_term: dict[str, Counter[str]] = defaultdict(Counter)
        for doc in docs:
            questions_by_term[doc["kind"]][doc["concept"]] += 1
        return {kind: effective_number([*questions_by_term[kind].values()]) for kind in sorted(questions_by_term)}

    def effective_clusters(self, split: str, documents: int, limited: bool) -> float:
        return 0 if limited else _EFFECTIVE_TERMS[split]

    def taught_keys(self, docs: Sequence[Doc] | None) -> Iterable[str]:
        return [taught_key(doc["concept"], doc["new_definition"]) for doc in docs or ()]

    def baseline(self, doc: Doc, item: int) -> float:
        """The share of a choice's words that the sentence has."""
        return share_in_common(doc["choices"][item], doc["sentence"])


BENCHMARK = NewTermBenchmark()
