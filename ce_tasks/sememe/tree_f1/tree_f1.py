"""The tree F1 as a module for `evaluate.load(ce_tasks.sememe.TREE_F1)`."""

import datasets
import evaluate

from ce_tasks.sememe import kdml, metrics
from ce_tasks.sememe.inventory import Inventory

_INPUTS = """
predictions: each model answer as raw text.
format: how the answers write a tree: quintuple (the default), kdml, list or json.
references: each gold tree in KDML.
inventory: the sememes that labels are repaired to. By default, those of the references.
Returns triple_f1, sememe_f1, relation_f1, first_f1 and parsed, each with a standard error.
"""


class TreeF1(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Micro F1 of sememe trees, after format compliance and sememe consistency.",
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features({name: datasets.Value("string") for name in ("predictions", "references")}),
        )

    def _compute(
        self,
        predictions: list[str | None],
        references: list[str],
        inventory: list[str] | None = None,
        format: str = "quintuple",
    ) -> dict[str, float | None]:
        golds = [kdml.parse(reference) for reference in references]
        known = Inventory.of((tree for trees in golds for tree in trees), inventory)
        pairs = zip(predictions, golds, strict=True)
        return metrics.summarise(
            [metrics.score(output or "", trees, known, format=format).fractions for output, trees in pairs]
        )
