"""A column's items and each model's answers, for the page's browser and ROC curves."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ce_tasks.harness.benchmark import Benchmark, ShownAnswer
from ce_tasks.leaderboard.samples import GradedAnswer, Samples
from ce_tasks.stats.intervals import Floats

_ROC_POINTS = 121
_SHOWN_CHARACTERS = 2000
_SHOWN_NODES = 60


class _Contrast(NamedTuple):
    """Items that are ranked together, as masks over all items."""

    members: NDArray[np.bool_]
    in_auc: NDArray[np.bool_]


class Items:
    def __init__(self, benchmark: Benchmark, written: bool, samples: Samples) -> None:
        self._benchmark, self._written = benchmark, written
        self.docs = [benchmark.upgrade_doc(json.loads(doc)) for doc in samples.docs]
        self._items = [item for doc in self.docs for item in benchmark.items(doc)]

    @cached_property
    def _truth(self) -> NDArray[np.bool_]:
        return np.array([item.truth for item in self._items], dtype=bool)

    @cached_property
    def _contrasts(self) -> list[_Contrast]:
        names = np.array([item.contrast for item in self._items])
        counted = np.array([item.in_auc for item in self._items])
        masks = [names == name for name in dict.fromkeys(names.tolist())]
        return [_Contrast(members, in_auc=members & counted) for members in masks]

    def roc(self, scores: Floats) -> list[list[float]]:
        """[false positive rate, true positive rate] at evenly spaced quantiles of the scores."""
        counted = self._contrasts[0].in_auc
        quantiles = np.quantile(scores[counted], np.linspace(0, 1, _ROC_POINTS), method="lower")
        thresholds = np.unique(quantiles)[::-1]

        def share_reaching_thresholds(mask: NDArray[np.bool_]) -> Floats:
            ranked = np.sort(scores[mask])
            return 1 - np.searchsorted(ranked, thresholds) / len(ranked)

        false_positives = share_reaching_thresholds(counted & ~self._truth)
        true_positives = share_reaching_thresholds(counted & self._truth)
        return [[0.0, 0.0], *np.round(np.transpose([false_positives, true_positives]), 4).tolist()]

    def for_page(self, answers_by_model: Mapping[str, Any]) -> dict[str, Any]:
        """`answers_by_model` has each model's `Samples.answers`."""
        show = self._compute_margins if self._benchmark.yes_or_no else self._show_answers
        return {"items": self._items, "answers": {model: show(answers) for model, answers in answers_by_model.items()}}

    def _compute_margins(self, scores: Floats) -> list[int | None]:
        """Each score in hundredths above the threshold, so that its sign is the decision. None is undecided."""
        if self._written:
            return [score or None for score in scores.tolist()]
        margins = scores.copy()
        if self._benchmark.cuts_at_median:
            for contrast in self._contrasts:
                margins[contrast.members] -= np.median(scores[contrast.in_auc])
        sizes = np.ceil(np.abs(margins).clip(max=1e6) * 100)  # Rounded up, so that a tiny margin keeps its sign.
        hundredths: list[int | None] = (np.sign(margins) * sizes).astype(int).tolist()
        if self._benchmark.cuts_at_median:  # A score at the median counts half.
            return [margin or None for margin in hundredths]
        return hundredths

    def _show_answers(self, answers: list[GradedAnswer]) -> list[ShownAnswer]:
        """Cut to a size that keeps the page small."""
        shortened = []
        for doc, answer in zip(self.docs, answers, strict=True):
            shown = self._benchmark.show_answer(doc, answer.text, answer.score, answer.answered)
            text, nodes = shown.text[:_SHOWN_CHARACTERS], shown.nodes[:_SHOWN_NODES]
            shortened.append(ShownAnswer(text, round(shown.score, 3), nodes, shown.gold))
        return shortened
