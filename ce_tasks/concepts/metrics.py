"""From log-likelihoods to the concept metrics."""

from collections.abc import Sequence

import numpy as np

from ce_tasks.concepts.items import Item
from ce_tasks.intervals import Contrast, auc, median_accuracy

STATISTICS = {"auc": auc, "acc": median_accuracy, "auc_hard": auc, "auc_old": auc}

_HUGE = 1e30


def contrasts(items: Sequence[Item], loglikelihoods: Sequence[float]) -> dict[str, Contrast]:
    """What one concept gives each metric, from the two log-likelihoods of each of its items."""
    first, second = np.array(loglikelihoods, dtype=float).reshape(-1, 2).T
    with np.errstate(invalid="ignore"):
        # A broken model's NaN says nothing either way, and stays in the count.
        scores = np.nan_to_num(first - second, nan=0.0, posinf=_HUGE, neginf=-_HUGE).tolist()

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
