"""The one line of a report that says whether anything was learned, and whether anything was harmed."""

import math
from collections.abc import Sequence

from ce_tasks.stats.comparison import ALPHA, adjust_by_holm
from trainers.enrich.measures import Change, Shows

_NEGLIGIBLE = 0.01
"""A point of a share, or 1% of a perplexity. On a model's own text, a paired test finds any change at all."""
_LARGE = 0.1
"""A change of this size is mentioned even where the concepts are too few to be sure of it."""


def state_verdict(changes: Sequence[Change]) -> str:
    """Learning is claimed only after Holm's correction. Harm is not corrected, so that a doubt is a warning."""
    of_learning = [change for change in changes if change.measure.shows is Shows.LEARNING]
    corrected = adjust_by_holm([_find_p(change) for change in of_learning])
    pairs = zip(of_learning, corrected, strict=True)
    learned = [change for change, p in pairs if p < ALPHA and change.gain >= _NEGLIGIBLE]
    perhaps_learned = [change for change in of_learning if change.gain >= _LARGE]

    worse = [change for change in changes if change.measure.shows is not Shows.DETAIL and change.gain <= -_NEGLIGIBLE]
    harmed = [change for change in worse if _find_p(change) < ALPHA]
    perhaps_harmed = [change for change in worse if change.gain <= -_LARGE]

    if learned:
        learning = f"Learned: {_list(learned)}."
    elif perhaps_learned:
        learning = f"Perhaps learned, but the concepts are too few to tell: {_list(perhaps_learned)}."
    elif of_learning:
        learning = "No learning is shown."
    else:
        learning = "Learning cannot be measured on this file."
    if harmed:
        harm = f"Harmed: {_list(harmed)}."
    elif perhaps_harmed:
        harm = f"Perhaps harmed, but the concepts are too few to tell: {_list(perhaps_harmed)}."
    else:
        harm = "No harm is shown."
    return f"{learning} {harm}"


def format_difference(value: float, is_perplexity: bool) -> str:
    """That of perplexities is between their logarithms, and is given in percent."""
    return f"{math.expm1(value):+,.1%}" if is_perplexity else f"{value:+.3f}"


def _find_p(change: Change) -> float:
    return 1.0 if change.difference.p is None else change.difference.p


def _list(changes: Sequence[Change]) -> str:
    parts = []
    for change in changes:
        label = change.measure.label
        size = format_difference(change.difference.value, change.measure.is_perplexity)
        parts.append(f"{label if label.startswith('NewTerm') else label[0].lower() + label[1:]} {size}")
    return "; ".join(parts)
