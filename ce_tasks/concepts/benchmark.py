"""The concept benchmark's declaration."""

from collections.abc import Iterable, Mapping, Sequence

from ce_tasks.concepts import checks, metrics
from ce_tasks.concepts.options import InstanceOptions
from ce_tasks.concepts.records import Concept, read_concepts, taught_key
from ce_tasks.concepts.words import share_in_common
from ce_tasks.harness import yesno
from ce_tasks.harness.benchmark import Benchmark, Doc, FileKind, Item, Published, Statistic

_NOTES = {"positive": "instance", "negative": "not an instance", "hard": "related, not an instance"}


class BenchmarkOfConcepts(Benchmark):
    """What the benchmarks share whose document is a concept."""

    terms = "The bundled concepts are model-written."
    order = 1
    documents = clusters = "concepts"
    key = ("concept", "new_definition")

    def taught_keys(self, docs: Sequence[Doc] | None) -> Iterable[str]:
        if docs is None:
            return [taught_key(row.concept, row.new_definition) for row in read_concepts()]
        return [taught_key(doc["concept"], doc["new_definition"]) for doc in docs]


class ConceptBenchmark(BenchmarkOfConcepts):
    name = "conceptenrich"
    version = 2
    options = InstanceOptions
    yes_or_no = True
    cuts_at_median = True
    file_kinds = (FileKind("concepts", Concept, checks.check),)
    has_baseline = True
    published = Published(
        "Zhang and Ji, Table 1: AUC",
        ["Model", "ConceptEnrich"],
        [
            ["GPT2-XL", "50.0"],
            ["with mem", "64.8"],
            ["with mem+ref, own explanations", "85.4"],
            ["with mem+ref, GPT-4's explanations", "91.3"],
        ],
    )

    def metrics(self, written: bool) -> Mapping[str, Statistic]:
        if written:
            return {name: yesno.STATISTICS[name] for name in ("acc", "f1")}
        return metrics.STATISTICS

    def items(self, doc: Doc) -> list[Item]:
        return [
            Item(
                marked=doc["concept"],
                after=f": {item['text']}",
                note=_NOTES[item["label"]] + (", old sense" if item["sense"] == "old" else ""),
                details=doc[f"{item['sense']}_definition"],
                truth=item["label"] == "positive",
                contrast=item["sense"],
                in_auc=item["label"] != "hard",
            )
            for item in doc["items"]
        ]

    def baseline(self, doc: Doc, item: int) -> float:
        """The share of a thing's words that the definition has."""
        asked = doc["items"][item]
        return share_in_common(asked["text"], doc[f"{asked['sense']}_definition"])


BENCHMARK = ConceptBenchmark()
