"""A column's items and each model's answers, for the page's browser and ROC curves."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ce_tasks.harness.benchmark import Benchmark
from ce_tasks.leaderboard.samples import Samples
from ce_tasks.stats.intervals import Floats

_ROC_POINTS = 121
_SHOWN_CHARACTERS = 2000
_SHOWN_NODES = 60


class _Contrast(NamedTuple):
    """Masks over the items."""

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
        return [_Contrast(names == name, (names == name) & counted) for name in dict.fromkeys(names.tolist())]

    def roc(self, scores: Floats) -> list[list[float]]:
        """(false, true) positive rates, at evenly spread thresholds."""
        counted = self._contrasts[0].in_auc
        cuts = np.unique(np.quantile(scores[counted], np.linspace(0, 1, _ROC_POINTS), method="lower"))[::-1]
        sides = (np.sort(scores[counted & (self._truth == side)]) for side in (False, True))
        rates = [1 - np.searchsorted(side, cuts) / len(side) for side in sides]
        return [[0.0, 0.0], *np.round(np.transpose(rates), 4).tolist()]

    def for_page(self, answers: Mapping[str, Any]) -> dict[str, Any]:
        """`answers` has each model's `Samples.answers`."""
        show = self._margins if self._benchmark.yes_or_no else self._shown_answers
        return {"items": self._items, "answers": {model: show(own) for model, own in answers.items()}}

    def _margins(self, scores: Floats) -> list[int | None]:
        """Each score in hundredths above the cut, so that its sign is the decision. None is neither Yes nor No."""
        if self._written:
            return [score or None for score in scores.tolist()]
        margins = scores.copy()
        if self._benchmark.cuts_at_median:
            for contrast in self._contrasts:
                margins[contrast.members] -= np.median(scores[contrast.in_auc])
        hundredths: list[int | None] = (
            (np.sign(margins) * np.ceil(np.abs(margins).clip(max=1e6) * 100)).astype(int).tolist()
        )
        if self._benchmark.cuts_at_median:  # A score at the median counts half.
            return [margin or None for margin in hundredths]
        return hundredths

    def _shown_answers(self, answers: list[Any]) -> list[Any]:
        shown = (self._benchmark.show_answer(doc, *answer) for doc, answer in zip(self.docs, answers, strict=True))
        return [
            (one.text[:_SHOWN_CHARACTERS], round(one.score, 3), one.nodes[:_SHOWN_NODES], one.gold) for one in shown
        ]
