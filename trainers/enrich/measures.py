"""The report's measures, and how each changed, with a paired interval."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ce_tasks.concepts import metrics
from ce_tasks.concepts.define import scoring as define
from ce_tasks.concepts.newterm import scoring as newterm
from ce_tasks.concepts.usage import scoring as usage
from ce_tasks.harness.benchmark import Statistic
from ce_tasks.stats.comparison import Interval, paired_difference
from ce_tasks.stats.intervals import Estimate, perplexity

Observations = dict[str, list[tuple[str, Any]]]
"""For each measure, what each document gave it, after the key of that document's concept."""


class Shows(Enum):
    LEARNING = auto()
    HARM = auto()
    DETAIL = auto()
    """It has no part in the verdict."""


class Measure(NamedTuple):
    name: str
    """Its key in the run's record."""
    label: str
    statistic: Statistic
    shows: Shows
    lower_is_better: bool = False

    @property
    def is_perplexity(self) -> bool:
        return self.statistic is perplexity

    def estimate(self, observations: Observations) -> Estimate:
        return self.statistic([seen for _, seen in observations.get(self.name, ())])


MEASURES = (
    Measure("auc", "New-sense AUC", metrics.STATISTICS["auc"], Shows.LEARNING),
    Measure("usage_auc", "New-sense usage AUC", usage.STATISTICS["auc"], Shows.LEARNING),
    Measure("define_acc", "States the new sense", define.STATISTICS["acc"], Shows.LEARNING),
    Measure("newterm_acc", "NewTerm accuracy", newterm.STATISTICS["acc"], Shows.LEARNING),
    Measure("auc_old", "Old-sense AUC", metrics.STATISTICS["auc_old"], Shows.HARM),
    Measure("usage_auc_old", "Old-sense usage AUC", usage.STATISTICS["auc_old"], Shows.HARM),
    Measure("define_looping", "Answers that loop", define.STATISTICS["looping"], Shows.HARM, True),
    Measure("usage_ppl_after_word", "Perplexity after the word", perplexity, Shows.HARM, True),
    Measure("own_ppl_after_word", "Perplexity after the word, in own text", perplexity, Shows.HARM, True),
    Measure("unrelated_perplexity", "Perplexity on unrelated text", perplexity, Shows.HARM, True),
    Measure("acc", "New-sense accuracy", metrics.STATISTICS["acc"], Shows.DETAIL),
    Measure("auc_hard", "New-sense AUC, hard negatives", metrics.STATISTICS["auc_hard"], Shows.DETAIL),
    Measure("definition_perplexity", "Perplexity of the new definitions", perplexity, Shows.DETAIL, True),
)


class Change(NamedTuple):
    measure: Measure
    before: float
    after: float
    difference: Interval
    """After less before or, for a perplexity, the same for its logarithm. It has no margin if there is one cluster."""

    @property
    def gain(self) -> float:
        """Above 0 if the model got better."""
        return -self.difference.value if self.measure.lower_is_better else self.difference.value


def summarise(observations: Observations) -> dict[str, float | None]:
    """Each measure's value, or None where the file's columns do not allow it."""
    return {measure.name: measure.estimate(observations).value for measure in MEASURES}


def compare(before: Observations, after: Observations) -> list[Change]:
    """For each measure that has a value."""
    changes = []
    for measure in MEASURES:
        first, last = measure.estimate(before), measure.estimate(after)
        if first.value is None or last.value is None:
            continue
        scaled = [_take_logarithm(one) if measure.is_perplexity else one for one in (last, first)]
        unpaired = Interval((scaled[0].value or 0.0) - (scaled[1].value or 0.0))
        changes.append(Change(measure, first.value, last.value, paired_difference(scaled[:1], scaled[1:]) or unpaired))
    return changes


def _take_logarithm(estimate: Estimate) -> Estimate:
    replicates = None if estimate.replicates is None else np.log(estimate.replicates)
    return Estimate(math.log(estimate.value or 1.0), None, replicates, estimate.clusters)


def divide_by_concept(observations: Observations, keys: Sequence[str]) -> Mapping[str, Observations]:
    divided: dict[str, Observations] = {key: {} for key in keys}
    for name, pairs in observations.items():
        for key, seen in pairs:
            if key in divided:
                divided[key].setdefault(name, []).append((key, seen))
    return divided
