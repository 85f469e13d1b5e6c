"""Gap closed: how far teaching took a model from its untrained score to that with the definition in the prompt."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ce_tasks.leaderboard.models import Model
from ce_tasks.leaderboard.records import Score
from ce_tasks.stats.comparison import gap_closed
from ce_tasks.stats.intervals import Estimate


class Ends(NamedTuple):
    """The names of the two rows between which a gap lies."""

    untrained: str
    defined: str


def score_gaps(
    task: str, models: Mapping[str, Model], estimates: Mapping[str, Sequence[Estimate]], notes: list[str]
) -> dict[str, Score]:
    """For each taught row that has both ends in its column, and for those ends. All is by the rows' names."""
    scores = {}
    for name, model in models.items():
        ends = _find_ends(model, models)
        if ends is None:
            continue
        closed = gap_closed(estimates[name], estimates[ends.untrained], estimates[ends.defined])
        if closed is None:
            notes.append(
                f"{task}: no paired test shows {ends.defined} above {ends.untrained}, so there is no gap to close."
            )
            continue
        scores[name] = Score(closed.value, closed.margin or None)
        scores |= {ends.untrained: Score(0.0, None), ends.defined: Score(1.0, None)}
    return scores


def _find_ends(taught: Model, models: Mapping[str, Model]) -> Ends | None:
    """The model that it was taught from, run without and with `defined` in one way. None unless that is one pair."""
    if taught.defined or taught.base is None:
        return None
    pairs = [
        Ends(name, defined_name)
        for defined_name, defined in models.items()
        if defined.defined and defined.chat == taught.chat and taught.base.is_same_as(defined.weights)
        for name, model in models.items()
        if not model.defined and model.setup == defined.setup and model.weights.names == defined.weights.names
    ]
    if len(pairs) > 1:
        pairs = [ends for ends in pairs if models[ends.defined].setup == taught.setup]
    return pairs[0] if len(pairs) == 1 else None
