"""Questions with the answer Yes or No: by log-odds, or as written text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ce_tasks.intervals import ratio
from ce_tasks.prompting import Layout

WORDS = {True: "Yes", False: "No"}
STATISTICS = dict.fromkeys(("acc", "f1", "answered"), ratio)
"""How `fractions` pool."""

_HUGE = 1e30
_WRITTEN = re.compile(
    r"[\W_]*+(?:answer[\W_]++)?(yes|no)(?![^\W_]|/|-\w)(?! +(?!(?:it|this|that|the|because)\b)\w)", re.IGNORECASE
)


def choices(question: Any, layout: Layout) -> list[tuple[Any, str]]:
    """The (context, continuation) of Yes, then of No. A chat's reply starts with no space."""
    return [(question, word if layout.chat_template else f" {word}") for word in WORDS.values()]


def differences(loglikelihoods: Sequence[float]) -> list[float]:
    """The first of each pair less the second. A broken model's NaN says nothing either way, and stays in the count."""
    first, second = np.array(loglikelihoods, dtype=float).reshape(-1, 2).T
    with np.errstate(invalid="ignore"):
        return list(np.nan_to_num(first - second, nan=0.0, posinf=_HUGE, neginf=-_HUGE).tolist())


def read(output: object) -> bool | None:
    """The Yes or No that a text opens with. "No idea" and "Yes or No" are neither, nor is an API's None."""
    match = _WRITTEN.match(output) if isinstance(output, str) else None
    return match[1].lower() == "yes" if match else None


def fractions(labels: Sequence[bool], answers: Sequence[bool | None]) -> dict[str, tuple[int, int]]:
    """Each metric's numerator and denominator. No answer counts as the wrong one."""
    pairs = list(zip(labels, answers, strict=True))
    right = sum(label == answer for label, answer in pairs)
    found = sum(label and answer is True for label, answer in pairs)
    return {
        "acc": (right, len(pairs)),
        "f1": (2 * found, 2 * found + len(pairs) - right),
        "answered": (sum(answer is not None for answer in answers), len(pairs)),
    }
