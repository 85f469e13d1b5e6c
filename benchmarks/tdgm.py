"""NNP-TDGM on HowNet against copying, its neighbours, its confidence and its speed: `python benchmarks/tdgm.py`.

It trains on both pools unless the cache has the models, as after `python -m trainers.tdgm --terms hownet --pool full`.
"""

import argparse
import time
from itertools import compress
from typing import Any

from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from table1 import format_points

from ce_tasks.sememe import breakdowns, examples, hownet
from ce_tasks.sememe.metrics import F1S, compare, merit
from ce_tasks.sememe.records import Term
from ce_tasks.sememe.tree import Tree
from ce_tasks.stats.comparison import mean_interval, paired_difference
from ce_tasks.stats.intervals import Estimate, ratio
from trainers.tdgm.store import trained

RIVALS = {"ce-tdgm": "Copying the nearest tree", "Best of five by NSS": "Best of five by dense"}


def list_candidates(items: list[Term], pool: list[Term], analyses: list[Any]) -> dict[str, list[list[Tree]]]:
    """For each way to answer, each item's candidate trees, of which the best is scored."""

    def list_example_trees(method: examples.Method) -> list[list[Tree]]:
        return [[term.golds[0] for term in shots] for shots in examples.choose(items, pool, 5, method, "en")]

    by_dense = list_example_trees("dense")
    return {
        "Copying the nearest tree": [trees[:1] for trees in by_dense],
        "ce-tdgm": [[analysis.tree] for analysis in analyses],
        "Best of five by dense": by_dense,
        "Best of five by NSS": list_example_trees("nss"),
    }


def estimate_f1s(items: list[Term], candidates: list[list[Tree]], unseen: list[bool]) -> dict[str, Estimate]:
    scores = []
    for item, trees in zip(items, candidates, strict=True):
        scores.append(max((compare(tree, item.golds) for tree in trees), key=merit))
    estimates = {f1: ratio([score[f1] for score in scores]) for f1 in F1S}
    estimates["unseen"] = ratio([score["triple_f1"] for score in compress(scores, unseen)])
    return estimates


def print_rows(pool_name: str, estimates_by_label: dict[str, dict[str, Estimate]]) -> None:
    for label, estimates in estimates_by_label.items():
        cells = [format_points(mean_interval([estimate])) for estimate in estimates.values()]
        for metric in ("triple_f1", "unseen"):
            if label in RIVALS:
                rival = estimates_by_label[RIVALS[label]]
                cells.append(format_points(paired_difference([estimates[metric]], [rival[metric]]), "+"))
            else:
                cells.append("")
        print(f"| {pool_name} | {label} | {' | '.join(cells)} |")


def describe_confidence(dev: list[Term], analyses: list[Any]) -> str:
    confidences = [analysis.beam.confidence(analysis.tree) for analysis in analyses]
    merits = [merit(compare(analysis.tree, term.golds)) for analysis, term in zip(analyses, dev, strict=True)]
    right = [f1s == (1, 1) for f1s in merits]
    triple_f1s = [triple_f1 for triple_f1, _ in merits]
    return (
        f"On dev, {sum(right)} of {len(dev)} trees are right, and confidence has an AUC of "
        f"{roc_auc_score(right, confidences):.2f} for them and a rank correlation of "
        f"{spearmanr(confidences, triple_f1s).statistic:.2f} with triple F1."
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Pool | Answer | Triple | Sememe | Relation | First | Triple, unseen | Gain | Gain, unseen |")
    print("|---|---|" + "--:|" * 7)
    remarks = []
    for name in ("domain", "full"):
        glossary = hownet.glossary(name)
        items, dev, pool = glossary.items("test"), glossary.items("dev"), glossary.pool()
        model = trained(pool, "en")
        start = time.perf_counter()
        analyses = model.analyse(items)
        speed = len(items) / (time.perf_counter() - start)

        unseen = ["unseen" in groups for groups in breakdowns.groups(items, pool)]
        candidates = list_candidates(items, pool, analyses)
        print_rows(name, {label: estimate_f1s(items, trees, unseen) for label, trees in candidates.items()})
        confidence = describe_confidence(dev, model.analyse(dev))
        remarks.append(f"{name}: {speed:.0f} terms a second, {sum(unseen)} unseen trees. {confidence}")
    print("", *remarks, sep="\n")


if __name__ == "__main__":
    main()
