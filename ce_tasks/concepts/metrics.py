"""From log-likelihoods to the concept metrics."""

from collections.abc import Sequence

from ce_tasks.concepts.items import Item
from ce_tasks.harness import yesno
from ce_tasks.stats.intervals import Contrast, auc, median_accuracy

STATISTICS = {"auc": auc, "acc": median_accuracy, "auc_hard": auc, "auc_old": auc}


def contrasts(items: Sequence[Item], loglikelihoods: Sequence[float]) -> dict[str, Contrast]:
    """One concept's [positives' scores, negatives' scores] for each metric. An item has two log-likelihoods."""
    scores = yesno.differences(loglikelihoods)

    def select(sense: str, label: str) -> list[float]:
        pairs = zip(items, scores, strict=True)
        return [score for item, score in pairs if (item["sense"], item["label"]) == (sense, label)]

    new = [select("new", "positive"), select("new", "negative")]
    return {
        "auc": new,
        "acc": new,
        "auc_hard": [select("new", "positive"), select("new", "hard")],
        "auc_old": [select("old", "positive"), select("old", "negative")],
    }
