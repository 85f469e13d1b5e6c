"""NNP-TDGM on HowNet against copying, its neighbours, its confidence and its speed: `python benchmarks/tdgm.py`.

It trains on both pools unless the cache has the models, as after `python -m trainers.tdgm --terms hownet --pool full`.
"""

import time

from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from table1 import points

from ce_tasks.sememe import breakdowns, examples, hownet
from ce_tasks.sememe.metrics import F1S, compare, merit
from ce_tasks.stats.comparison import difference, level
from ce_tasks.stats.intervals import ratio
from trainers.tdgm.store import trained

RIVALS = {"ce-tdgm": "Copying the nearest tree", "Best of five by NSS": "Best of five by dense"}


def main() -> None:
    print("| Pool | Answer | Triple | Sememe | Relation | First | Triple, unseen | Gain | Gain, unseen |")
    print("|---|---|" + "--:|" * 7)
    remarks = []
    for name in ("domain", "full"):
        glossary = hownet.glossary(name)
        items, dev, pool = glossary.items("test"), glossary.items("dev"), glossary.pool()
        model = trained(pool, "en")
        start = time.perf_counter()
        found = model.analyse(items)
        speed = len(items) / (time.perf_counter() - start)

        shots = {method: examples.choose(items, pool, 5, method, "en") for method in ("dense", "nss")}
        offered = {
            "Copying the nearest tree": [[own[0].golds[0]] for own in shots["dense"]],
            "ce-tdgm": [[one.tree] for one in found],
            "Best of five by dense": [[term.golds[0] for term in own] for own in shots["dense"]],
            "Best of five by NSS": [[term.golds[0] for term in own] for own in shots["nss"]],
        }
        unseen = ["unseen" in own for own in breakdowns.groups(items, pool)]
        estimates = {}
        for label, trees in offered.items():
            cases = zip(items, trees, strict=True)
            scores = [max((compare(tree, item.golds) for tree in own), key=merit) for item, own in cases]
            novel = [one["triple_f1"] for one, kept in zip(scores, unseen, strict=True) if kept]
            own = estimates[label] = [*([ratio([one[f1] for one in scores])] for f1 in F1S), [ratio(novel)]]
            rival = estimates.get(RIVALS.get(label))
            gains = [points(difference(own[at], rival[at]), "+") if rival else "" for at in (0, -1)]
            print(f"| {name} | {label} | {' | '.join([*(points(level(one)) for one in own), *gains])} |")

        answers = model.analyse(dev)
        confidences = [one.beam.confidence(one.tree) for one in answers]
        merits = [merit(compare(one.tree, term.golds)) for one, term in zip(answers, dev, strict=True)]
        right = [own == (1, 1) for own in merits]
        remarks.append(
            f"{name}: {speed:.0f} terms a second, {sum(unseen)} unseen trees. On dev, {sum(right)} of {len(dev)} trees "
            f"are right, and confidence has an AUC of {roc_auc_score(right, confidences):.2f} for them and a rank "
            f"correlation of {spearmanr(confidences, [own[0] for own in merits]).statistic:.2f} with triple F1."
        )
    print("", *remarks, sep="\n")


if __name__ == "__main__":
    main()
