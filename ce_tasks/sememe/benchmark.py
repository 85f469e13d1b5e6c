"""The sememe benchmark's declaration."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ce_tasks.harness.benchmark import Benchmark, Doc, FileKind, Item, Published, ShownAnswer, Statistic
from ce_tasks.sememe import checks, kdml, metrics
from ce_tasks.sememe.breakdowns import DOMAINS
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.options import SememeOptions
from ce_tasks.sememe.records import Draft, Prediction
from ce_tasks.sememe.tree import Node, Tree
from ce_tasks.stats.intervals import effective_number


class SememeBenchmark(Benchmark):
    name = "sememe"
    version = 3
    terms = "The bundled glossary is model-written and model-labelled, and HowNet is by Dong and Dong."
    options = SememeOptions
    order = 3
    documents = clusters = "terms"
    answered_metric = "parsed"
    setup_notes: Mapping[str, str] = {"examples_dropped": "{:.2g} examples dropped"}
    public_groups = frozenset({*DOMAINS, "seen", "unseen"})
    groups_title = "domain, and for trees that the pool has and has not"
    file_kinds = (FileKind("terms", Draft, checks.check), FileKind("predictions", Prediction, checks.check_predictions))
    has_baseline = True
    published = Published(
        "Shen et al., Table 3: triple F1 in English",
        ["Model", "Atmospheric", "Mechanical", "Computer", "Electric"],
        [
            ["Llama3-8B", "15.48", "10.35", "6.42", "7.97"],
            ["GPT-4o", "32.84", "19.01", "10.47", "13.52"],
            ["DeepSeek-V3", "28.19", "18.49", "9.82", "13.83"],
        ],
    )

    def metrics(self, written: bool) -> Mapping[str, Statistic]:
        return metrics.F1S

    def items(self, doc: Doc) -> list[Item]:
        golds = [gold.nodes for gold in kdml.parse(doc["target"])]
        return [Item(marked=doc["term"], note=doc["domain"], details=doc["definition"], golds=golds)]

    def show_answer(self, doc: Doc, text: str, score: float, answered: Sequence[Any]) -> ShownAnswer:
        nodes = answered[-1]  # The answer's tree is logged as the last field of `parsed`.
        golds = kdml.parse(doc["target"])
        if len(golds) == 1:
            return ShownAnswer(text, score, nodes)
        tree = Tree(tuple(Node(*node) for node in nodes))
        merits = [metrics.merit(metrics.compare(tree, [gold])) for gold in golds]
        return ShownAnswer(text, score, nodes, gold=merits.index(max(merits)))

    def groups(self, docs: Sequence[Doc]) -> dict[str, float]:
        """The domains, then seen and unseen. Deciles are too small for intervals."""
        sizes = Counter(name for doc in docs for name in doc["groups"] if not name.startswith("decile"))
        order = sorted(sizes, key=lambda name: (name in ("seen", "unseen"), name))
        return {name: effective_number([1] * sizes[name]) for name in order}

    def draws_examples(self, options: Mapping[str, Any]) -> bool:
        return bool(options.get("examples") == "random")

    def baseline(self, doc: Doc, item: int) -> str:
        """The tree of the best example."""
        if not doc["examples"]:
            return ""
        return FORMATS[doc["format"]].write(kdml.parse(doc["examples"][0]["tree"])[0])

    def upgrade_doc(self, doc: Doc) -> Doc:
        """Version 1 had no groups but the domain."""
        return {"groups": [doc["domain"]] if doc["domain"] else []} | doc

    def upgrade_answered(self, answered: list[Any], text: str) -> list[Any]:
        """Version 1, which had only quintuples, did not log the tree."""
        if len(answered) == 2:
            return [*answered, FORMATS["quintuple"].read(text).tree.nodes]
        return answered


BENCHMARK = SememeBenchmark()
