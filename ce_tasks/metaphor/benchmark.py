"""The metaphor benchmark's declaration."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ce_tasks.harness.benchmark import Benchmark, Doc, Item, Published, Statistic
from ce_tasks.metaphor import corpus, metrics
from ce_tasks.metaphor.lookup import Lookup
from ce_tasks.metaphor.options import MetaphorOptions
from ce_tasks.stats.intervals import effective_number

_EFFECTIVE_TEST_TEXTS = 10
"""The effective number of clusters in the test split, whose 27 texts are far from equal in size."""


class MetaphorBenchmark(Benchmark):
    name = "vua"
    version = 2
    terms = "VUA is by Steen et al., for non-commercial use under the BNC licence."
    options = MetaphorOptions
    order = 2
    documents = "sentences"
    clusters = "texts"
    yes_or_no = True
    public_groups = frozenset({*corpus.GENRES, "unseen"})
    groups_title = "genre, and for words that training did not have"
    has_baseline = True
    published = Published(
        "Zhang and Ji, Tables 2 and 3: AUC",
        ["Model", "VUA verbs", "VUA, all words"],
        [
            ["GPT2-XL", "82.4", "85.0"],
            ["with mem", "83.5", "85.1"],
            ["with mem+ref, own explanations", "84.4", "86.0"],
            ["with mem+ref, GPT-4's explanations", "86.3", "89.1"],
        ],
    )

    def metrics(self, written: bool) -> Mapping[str, Statistic]:
        statistics = metrics.statistics(written)
        return {name: statistics[name] for name in ("auc", "acc", "f1") if name in statistics}

    def items(self, doc: Doc) -> list[Item]:
        items = []
        for target in doc["targets"]:
            words, position = doc["words"], target["position"]
            items.append(
                Item(
                    before=" ".join([*words[:position], ""]),  # The empty word gives the space beside the target.
                    marked=words[position],
                    after=" ".join(["", *words[position + 1 :]]),
                    note="metaphor" if target["metaphor"] else "literal",
                    details=f"{doc['id']}, {doc['genre']}",
                    truth=target["metaphor"],
                )
            )
        return items

    def groups(self, docs: Sequence[Doc]) -> dict[str, float]:
        targets_by_text: dict[str, Counter[str]] = defaultdict(Counter)
        for doc in docs:
            targets_by_text[doc["genre"]][doc["text"]] += len(doc["targets"])
            if not all(target["seen"] for target in doc["targets"]):
                targets_by_text["unseen"][doc["text"]] += len(doc["targets"])
        return {name: effective_number([*targets_by_text[name].values()]) for name in sorted(targets_by_text)}

    def effective_clusters(self, split: str, documents: int, limited: bool) -> float:
        return _EFFECTIVE_TEST_TEXTS if split == "test" and not limited else 0

    def draws_examples(self, options: Mapping[str, Any]) -> bool:
        return True

    def baseline(self, doc: Doc, item: int) -> float:
        """How often the word was a metaphor in training."""
        word = doc["words"][doc["targets"][item]["position"]]
        return _lookup(doc["subset"], doc["split"]).log_odds(word)


@cache
def _lookup(subset: corpus.Subset, split: corpus.Split) -> Lookup:
    return Lookup(corpus.training(subset, split))


BENCHMARK = MetaphorBenchmark()
