"""Reads what --log_samples wrote, and scores it again with each cluster left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ce_tasks.errors import InputError
from ce_tasks.harness import yesno
from ce_tasks.leaderboard.migrations import upgrade_written_answers
from ce_tasks.leaderboard.models import make_printable
from ce_tasks.leaderboard.runs import Run
from ce_tasks.stats.intervals import Estimate

_SIGNS = {True: 1, False: -1, None: 0}


class GradedAnswer(NamedTuple):
    """A model's answer to an item that is not yes-or-no."""

    text: str
    score: float
    """Its own value of the benchmark's first metric."""
    answered: Sequence[Any]
    """Its share of the benchmark's `answered_metric`."""


@dataclass(frozen=True)
class Samples:
    ids: tuple[int, ...]
    """Which of the split's documents they are."""
    docs: Sequence[bytes]
    """As JSON, sorted by the benchmark's `key`, so that every run of a column has them in the same order."""
    estimates: Mapping[str, Estimate]
    answers: Any
    """GradedAnswers or, for yes-or-no items, an array of scores. A written Yes is 1, No is -1 and neither is 0."""
    answered: float
    """The share of items with an answer that could be read, or with a score that is a number."""

    def has_same_answers(self, other: Samples) -> bool:
        """Scores may differ by the rounding error that another batch size or back end brings."""
        if isinstance(self.answers, np.ndarray):
            return bool(np.abs(self.answers - other.answers).max(initial=0) < 1e-3)
        return all(first.text == second.text for first, second in zip(self.answers, other.answers, strict=True))


def read_samples(run: Run) -> Samples:
    """An InputError says that they are damaged, or do not give the scores of the results file."""
    try:
        ids, docs, rows = _read_rows(run)
        estimates = _recompute_scores(run, rows)
        _require_reported_scores(run, estimates)
        read_answers = _read_yes_or_no_answers if run.benchmark.yes_or_no else _read_graded_answers
        answers, answered = read_answers(run, rows)
    except OSError as error:
        raise InputError(error.strerror) from None
    except (msgspec.MsgspecError, ValueError, TypeError, IndexError, RecursionError) as error:
        raise InputError(make_printable(error)[:100]) from None
    return Samples(ids, docs, estimates, answers, sum(answered) / len(answered))


def _recompute_scores(run: Run, rows: Sequence[Any]) -> dict[str, Estimate]:
    estimates = {}
    for name, statistic in run.metrics.items():
        observations = (getattr(row, name) for row in rows)
        estimates[name] = statistic([observation for observation in observations if observation is not None])
    return estimates


def _require_reported_scores(run: Run, estimates: Mapping[str, Estimate]) -> None:
    for name, estimate in estimates.items():
        reported = run.scores.get(name, Estimate())
        if abs((estimate.value or 0) - (reported.value or 0)) > 1e-9:
            raise ValueError(f"it gives another {name} than the results file")


def _read_rows(run: Run) -> tuple[tuple[int, ...], list[bytes], list[Any]]:
    """The ids in rising order, then the documents and the rows in the order of their keys."""
    decode_row = _make_row_decoder(*dict.fromkeys([*run.metrics, run.benchmark.answered_metric])).decode
    rows, docs = {}, {}
    with run.samples.open("rb", buffering=2**20) as file:
        for row in map(decode_row, file):
            rows[row.doc_id], docs[row.doc_id] = row, bytes(row.doc)
            row.doc = None  # It would keep the whole line in memory.
    if len(rows) != run.documents:
        raise ValueError(f"it has {len(rows)} of {run.documents} {run.benchmark.documents}")
    ids = tuple(sorted(rows))
    # 0.2.0 logged the ids of --samples in another order than their documents, so ids cannot pair two runs.
    key_of = _make_key_decoder(*run.benchmark.key).decode
    order = sorted(ids, key=lambda index: key_of(docs[index]))
    return ids, [docs[index] for index in order], [rows[index] for index in order]


@cache
def _make_row_decoder(*metrics: str) -> Any:
    """The decoder skips the prompts, which are most of a file."""
    fields: list[Any] = [("doc_id", int), ("doc", msgspec.Raw), ("filtered_resps", list)]
    fields += [(name, list | None, None) for name in metrics]
    return msgspec.json.Decoder(msgspec.defstruct("Sample", fields, gc=False))


@cache
def _make_key_decoder(*names: str) -> Any:
    return msgspec.json.Decoder(msgspec.defstruct("Key", [(name, str) for name in names], order=True))


def _read_yes_or_no_answers(run: Run, rows: Sequence[Any]) -> tuple[Any, list[bool]]:
    """Each item's score, and whether it has an answer."""
    if run.written:
        answers = [answer for row in rows for answer in upgrade_written_answers(row.answered, row.filtered_resps)]
        return np.array([_SIGNS[answer] for answer in answers]), [answer is not None for answer in answers]
    responses = (run.benchmark.select_item_responses(row.filtered_resps, row.answered) for row in rows)
    loglikelihoods = [float(pair[0]) for pairs in responses for pair in pairs]
    return np.array(yesno.differences(loglikelihoods)), yesno.are_numbers(loglikelihoods)


def _read_graded_answers(run: Run, rows: Sequence[Any]) -> tuple[list[GradedAnswer], list[bool]]:
    """Each item's answer, and whether it could be read."""
    first_metric = next(iter(run.metrics))
    answers = []
    for row in rows:
        text = str(row.filtered_resps[0] if run.written else row.filtered_resps)
        numerator, denominator, *_ = getattr(row, first_metric)
        score = numerator / denominator if denominator else 1
        answered = run.benchmark.upgrade_answered(getattr(row, run.benchmark.answered_metric) or [1, 1], text)
        answers.append(GradedAnswer(text, score, answered))
    return answers, [bool(answer.answered[0]) for answer in answers]
