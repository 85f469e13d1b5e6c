"""Reads what --log_samples wrote, and scores it again with each cluster left out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
import numpy as np

from ce_tasks.errors import InputError
from ce_tasks.harness import yesno
from ce_tasks.intervals import Estimate
from ce_tasks.leaderboard.models import plain
from ce_tasks.leaderboard.runs import Run

_VERSION_1_ANSWER = re.compile(
    r"[\W_]*+(?:answer[\W_]++)?(yes|no)(?![^\W_]|/|-\w)(?! +(?!(?:it|this|that|the|because)\b)\w)", re.IGNORECASE
)


class _Name(msgspec.Struct, order=True):
    """What tells a document from the others."""

    id: str = ""
    concept: str = ""
    new_definition: str = ""


_name_of = msgspec.json.Decoder(_Name).decode


@dataclass(frozen=True)
class Samples:
    ids: tuple[int, ...]
    """Which of the split's documents they are."""
    docs: Sequence[bytes]
    """As JSON. One run's serve the whole column, since all are in the order of their content."""
    estimates: Mapping[str, Estimate]
    answers: Any
    """For a yes-or-no task, each item's score, or 1, -1 and 0 for a written Yes, No and neither.

    For a sememe task, each term's text, its `triple_f1` and its `parsed`, which ends with the tree as it was scored.
    """

    answered: float
    """The share of items with an answer that could be read, or with a score that is a number."""

    def same_answers(self, other: "Samples") -> bool:
        """But for the rounding that a batch size or a back end brings."""
        if isinstance(self.answers, np.ndarray):
            return bool(np.abs(self.answers - other.answers).max(initial=0) < 1e-3)
        return all(ours[0] == theirs[0] for ours, theirs in zip(self.answers, other.answers, strict=True))


@cache
def _decoder(*metrics: str) -> Any:
    """It skips the prompts, which are most of a file."""
    fields: list[Any] = [("doc_id", int), ("doc", msgspec.Raw), ("filtered_resps", list)]
    return msgspec.json.Decoder(
        msgspec.defstruct("Sample", [*fields, *((name, list | None, None) for name in metrics)], gc=False)
    )


def read_samples(run: Run) -> Samples:
    """They must give the very scores of the results file."""
    trees = run.family.name == "sememe"
    decode = _decoder(*run.family.metrics, "parsed" if trees else "answered").decode
    try:
        rows, docs = {}, {}
        with run.samples.open("rb", buffering=2**20) as file:
            for row in map(decode, file):
                rows[row.doc_id], docs[row.doc_id], row.doc = row, bytes(row.doc), None
        if len(rows) != run.documents:
            raise ValueError(f"it has {len(rows)} of {run.documents} {run.family.documents}")
        ids = tuple(sorted(rows))
        # 0.2.0 logged the ids of --samples in another order than their documents, so the ids cannot pair two runs.
        order = sorted(ids, key=lambda index: _name_of(docs[index]))
        ordered = [rows[index] for index in order]
        estimates = {
            name: statistic([seen for row in ordered if (seen := getattr(row, name)) is not None])
            for name, statistic in run.family.metrics.items()
        }
        for name, estimate in estimates.items():
            if abs((estimate.value or 0) - (run.scores.get(name, Estimate()).value or 0)) > 1e-9:
                raise ValueError(f"it gives another {name} than the results file")
        if trees:
            answers: Any = [(str(row.filtered_resps[0]), row.triple_f1, row.parsed) for row in ordered]
            answered = [bool(row.parsed[0]) for row in ordered]
        elif run.family.written:
            said = [answer for row in ordered for answer in _written_answers(row)]
            answers = np.array([{True: 1, False: -1, None: 0}[answer] for answer in said])
            answered = [answer is not None for answer in said]
        else:
            loglikelihoods = [float(pair[0]) for row in ordered for pair in row.filtered_resps]
            answers, answered = np.array(yesno.differences(loglikelihoods)), yesno.are_numbers(loglikelihoods)
    except OSError as error:
        raise InputError(error.strerror) from None
    except (msgspec.MsgspecError, ValueError, TypeError, IndexError, RecursionError) as error:
        raise InputError(plain(error)[:100]) from None
    return Samples(ids, [docs[index] for index in order], estimates, answers, sum(answered) / len(answered))


def _written_answers(row: Any) -> list[bool | None]:
    """As they were scored. Version 1 of the tasks did not log that, and read only a text's first word."""
    if row.answered and isinstance(row.answered[-1], list):
        return row.answered[-1]
    openings = (_VERSION_1_ANSWER.match(str(text)) for text in row.filtered_resps)
    return [found[1].lower() == "yes" if found else None for found in openings]
