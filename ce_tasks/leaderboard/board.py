"""Puts runs into columns and rows, and compares the rows of each column."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ce_tasks.errors import InputError
from ce_tasks.harness.benchmark import all_benchmarks
from ce_tasks.hashing import fingerprint
from ce_tasks.leaderboard.items import Items
from ce_tasks.leaderboard.models import plain, row_names
from ce_tasks.leaderboard.runs import Run, read_folder
from ce_tasks.leaderboard.samples import Samples, read_samples
from ce_tasks.stats import comparison
from ce_tasks.stats.comparison import Interval
from ce_tasks.stats.intervals import Estimate


@dataclass
class Score:
    value: float
    margin: float | None
    """Half of the 95% interval."""
    rank: list[int] | None = None


@dataclass
class Row:
    model: str
    seeds: int
    setup: str
    """Chat template, precision and dropped examples, and the items that have no answer."""
    answered: float | None
    scores: dict[str, Score | None] = field(default_factory=dict)
    groups: dict[str, dict[str, Score | None]] = field(default_factory=dict)
    roc: list[list[float]] | None = None


@dataclass
class Difference:
    first: str
    second: str
    value: float
    margin: float | None
    p: float | None
    """After Holm's correction."""


@dataclass
class Column:
    """A task in one setting."""

    task: str
    title: str
    setting: dict[str, str]
    family: str
    """The benchmark's name."""
    written: bool
    clusters: str
    groups_title: str
    metrics: list[str]
    rows: list[Row]
    differences: dict[str, list[Difference]]


@dataclass
class Board:
    columns: list[Column] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)
    """The rows that were trained on the benchmark's concepts."""
    notes: list[str] = field(default_factory=list)


class _Read(NamedTuple):
    run: Run
    samples: Samples | None


def build(folder: Path, third_party_text: bool = True) -> tuple[Board, list[str]]:
    """The board, and each column's items for the page: JSON, deflated, in base 64."""
    board, packed, limits = Board(), [], []
    runs = read_folder(folder, board.notes)
    if not runs:
        raise InputError("\n  ".join([f"{folder} has no results of our tasks", *board.notes]))
    names = row_names((run.model, run.column) for run in runs)
    concepts = {key for benchmark in all_benchmarks().values() for key in benchmark.taught_keys(None)}
    for setting, reads in _columns(runs, folder, board.notes):
        rows: dict[str, dict[str, _Read]] = defaultdict(dict)
        for read in reads:
            name = names[read.run.model.recipe, read.run.model.setup]
            if older := rows[name].get(read.run.model.seed):
                board.notes.append(
                    f"{name} has a later run of {read.run.task}, so {plain(older.run.file.name)} is left out."
                )
            rows[name][read.run.model.seed] = read
        sides = {name: list(seeds.values()) for name, seeds in rows.items()}
        first = reads[0].run
        shows_text = third_party_text or first.bundled
        items = next((Items(first.benchmark, first.written, read.samples) for read in reads if read.samples), None)
        board.columns.append(_column(first, setting, sides, items, shows_text))
        limits.append(first.benchmark.documents if first.limited else None)
        board.notes += _doubts(first.task, sides)
        packed.append(_packed(items, sides) if items and shows_text else "")
        if items:
            concepts.update(first.benchmark.taught_keys(items.docs))
    for model in (run.model for run in runs):
        name = names[model.recipe, model.setup]
        if model.training and concepts.intersection(model.training["concepts"] or concepts):
            board.trained.append(name)
        if model.unchecked:
            board.notes.append(f"The folder of {name} is gone or has changed, so how it was trained is not known.")
    board.trained, board.notes = sorted(set(board.trained)), list(dict.fromkeys(board.notes))
    _entitle(board.columns, limits)
    return board, packed


def _columns(runs: Sequence[Run], folder: Path, notes: list[str]) -> Iterator[tuple[dict[str, str], list[_Read]]]:
    """One column's samples are held at a time."""
    alike = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.benchmark.order, run.task, -run.documents, run.column)):
        alike[run.column].append(run)
    for own in alike.values():
        selections = defaultdict(list)
        for run in own:
            samples = None
            try:
                samples = read_samples(run) if run.samples.exists() else None
            except InputError as error:
                notes.append(f"{plain(run.samples.relative_to(folder))} is damaged and was skipped: {error}")
            first = samples.ids == tuple(range(run.documents)) if samples else not run.picked
            selections["" if first else fingerprint(samples.ids if samples else str(run.file))[:8]].append(
                _Read(run, samples)
            )
        for selection, reads in selections.items():
            yield dict(own[0].setting) | ({"selection": selection} if selection else {}), reads


def _column(
    first: Run, setting: dict[str, str], sides: Mapping[str, list[_Read]], items: Items | None, shows_text: bool
) -> Column:
    benchmark, metrics = first.benchmark, list(first.metrics)
    rows = {name: Row(name, len(seeds), _setup(seeds), _answered(seeds)) for name, seeds in sides.items()}
    clusters = benchmark.effective_clusters(setting["split"], first.documents, first.limited)
    groups = benchmark.groups(items.docs) if items else {}
    if not shows_text:  # The names of a user's domains are that file's text too.
        groups = {name: count for name, count in groups.items() if name in benchmark.public_groups}
    differences = {}
    for metric in metrics:
        estimates = {name: [_estimate(read, metric) for read in seeds] for name, seeds in sides.items()}
        pairs = comparison.differences(estimates)
        differences[metric] = [Difference(*pair, found.value, found.margin, found.p) for pair, found in pairs.items()]
        places = comparison.ranks(pairs)
        for name, row in rows.items():
            row.scores[metric] = _score(comparison.level(estimates[name], clusters), places.get(name))
            for group, count in groups.items():
                own = [read.run.scores.get(f"{metric}_{group}", Estimate()) for read in sides[name]]
                row.groups.setdefault(group, {})[metric] = _score(comparison.level(own, count))
    for name, row in rows.items():
        if items and benchmark.yes_or_no and row.scores.get("auc") and (samples := sides[name][0].samples):
            row.roc = items.roc(samples.answers)
    ordered = sorted(rows.values(), key=lambda row: (-getattr(row.scores[metrics[0]], "value", -1), row.model))
    return Column(
        first.task,
        first.task,
        setting,
        benchmark.name,
        first.written,
        benchmark.clusters,
        benchmark.groups_title,
        metrics,
        ordered,
        differences,
    )


def _estimate(read: _Read, metric: str) -> Estimate:
    return (read.samples.estimates if read.samples else read.run.scores).get(metric, Estimate())


def _score(found: Interval | None, rank: list[int] | None = None) -> Score | None:
    """Clusters that all agree give no spread to judge by, and a few unequal ones an interval past 0 and 1."""
    if found is None:
        return None
    return Score(found.value, min(found.margin, max(found.value, 1 - found.value)) if found.margin else None, rank)


def _setup(seeds: Sequence[_Read]) -> str:
    model = seeds[0].run.model
    parts = ["chat template"] if model.chat else []
    if model.precision:
        parts.append(model.precision)
    for metric, template in seeds[0].run.benchmark.setup_notes.items():
        if value := _mean(seeds, metric):
            parts.append(template.format(value))
    if (answered := _answered(seeds)) is not None and answered < 1:
        parts.append(f"{100 * (1 - answered):.3g}% unanswered")
    if cut := _mean(seeds, "hit_token_limit"):
        parts.append(f"{100 * cut:.3g}% at the token limit")
    return ", ".join(parts)


def _answered(seeds: Sequence[_Read]) -> float | None:
    if shares := [read.samples.answered for read in seeds if read.samples]:
        return sum(shares) / len(shares)
    return _mean(seeds, seeds[0].run.benchmark.answered_metric)


def _mean(seeds: Sequence[_Read], metric: str) -> float | None:
    values = [value for read in seeds if (value := read.run.scores.get(metric, Estimate()).value) is not None]
    return sum(values) / len(values) if values else None


def _doubts(task: str, sides: Mapping[str, list[_Read]]) -> Iterator[str]:
    if bare := [name for name, seeds in sides.items() if not all(read.samples for read in seeds)]:
        yield (
            f"{task}: there are no samples for {', '.join(bare)}, so their differences cannot be tested, and they have "
            "no rank, curve or items. Run lm_eval with --log_samples."
        )
    sampled = [(name, read.samples) for name, seeds in sides.items() for read in seeds if read.samples]
    for (name, ours), (other, theirs) in combinations(sampled, 2):
        if ours.same_answers(theirs):
            who = f"two seeds of {name}" if name == other else f"{name} and {other}"
            yield f"{task}: {who} have identical item scores. Was a cache shared, or an adapter not applied?"


def _packed(items: Items, sides: Mapping[str, list[_Read]]) -> str:
    answers = {name: seeds[0].samples.answers for name, seeds in sides.items() if seeds[0].samples}
    return base64.b64encode(zlib.compress(msgspec.json.encode(items.for_page(answers)), 4)).decode()


def _entitle(columns: Sequence[Column], limits: Sequence[str | None]) -> None:
    """A title has what is unusual in the setting, and what tells it from the task's other columns."""
    for column, limit in zip(columns, limits, strict=True):
        others: list[Any] = [other.setting for other in columns if other.task == column.task]
        options = all_benchmarks()[column.family].options
        usual = {name: str(options.model_fields[name].default) for name in options.IN_TITLE}
        told = [
            f"{name} {value}"
            for name, value in column.setting.items()
            if usual.get(name, value) != value or name == limit or any(other.get(name) != value for other in others)
        ]
        column.title = column.task + (f" ({', '.join(told)})" if told else "")
