"""From log-likelihoods to the concept metrics."""

from collections.abc import Sequence

from ce_tasks.concepts.items import Item
from ce_tasks.harness import yesno
from ce_tasks.stats.intervals import Contrast, auc, median_accuracy

STATISTICS = {"auc": auc, "acc": median_accuracy, "auc_hard": auc, "auc_old": auc}


def contrasts(items: Sequence[Item], loglikelihoods: Sequence[float]) -> dict[str, Contrast]:
    """What one concept gives each metric, from the two log-likelihoods of each of its items."""
    scores = yesno.differences(loglikelihoods)

    def of(sense: str, label: str) -> list[float]:
        pairs = zip(items, scores, strict=True)
        return [score for item, score in pairs if (item["sense"], item["label"]) == (sense, label)]

    new = [of("new", "positive"), of("new", "negative")]
    return {
        "auc": new,
        "acc": new,
        "auc_hard": [of("new", "positive"), of("new", "hard")],
        "auc_old": [of("old", "positive"), of("old", "negative")],
    }
