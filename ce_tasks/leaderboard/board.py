"""Builds the board from a folder of results."""

import base64
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import msgspec

from ce_tasks.errors import InputError
from ce_tasks.harness.benchmark import all_benchmarks
from ce_tasks.leaderboard.grouping import RunsByRow, group_into_columns, group_into_rows
from ce_tasks.leaderboard.items import Items
from ce_tasks.leaderboard.models import RowKey, name_rows
from ce_tasks.leaderboard.records import Board, Column
from ce_tasks.leaderboard.runs import NAMED_SET, Run, read_folder
from ce_tasks.leaderboard.scoring import score_column


class BuiltBoard(NamedTuple):
    board: Board
    packed_items: list[str]
    """Each column's items and answers for the page: JSON, deflated, in base 64. Empty where none are shown."""


def build(folder: Path, third_party_text: bool = True) -> BuiltBoard:
    notes: list[str] = []
    runs = read_folder(folder, notes)
    if not runs:
        raise InputError("\n  ".join([f"{folder} has no results of our tasks", *notes]))
    row_names = name_rows((run.model, run.column) for run in runs)
    tested_keys = {key for benchmark in all_benchmarks().values() for key in benchmark.taught_keys(None)}

    columns, packed_items, limited_settings = [], [], []
    for setting, members in group_into_columns(runs, folder, notes):
        first = members[0].run
        runs_by_row = group_into_rows(members, row_names, notes)
        samples = next((member.samples for member in members if member.samples), None)
        items = Items(first.benchmark, first.written, samples) if samples else None
        shows_text = third_party_text or first.bundled
        columns.append(score_column(first, setting, runs_by_row, items, shows_text, notes))
        packed_items.append(_pack_items(items, runs_by_row) if items and shows_text else "")
        limited_settings.append(first.benchmark.documents if first.limited else None)
        notes += _note_missing_samples(first.task, runs_by_row)
        notes += _note_identical_answers(first.task, runs_by_row)
        if items:
            tested_keys.update(first.benchmark.taught_keys(items.docs))

    for column, limited_setting in zip(columns, limited_settings, strict=True):
        column.title = _make_title(column, columns, limited_setting)
    notes += _note_unknown_training(runs, row_names)
    trained = {row_names[run.model.row_key] for run in runs if run.model.was_trained_on(tested_keys)}
    return BuiltBoard(Board(columns, sorted(trained), list(dict.fromkeys(notes))), packed_items)


def _pack_items(items: Items, runs_by_row: RunsByRow) -> str:
    """The page shows the answers of each row's first seed."""
    answers = {name: seeds[0].samples.answers for name, seeds in runs_by_row.items() if seeds[0].samples}
    as_json = msgspec.json.encode(items.for_page(answers))
    return base64.b64encode(zlib.compress(as_json, level=4)).decode()


def _make_title(column: Column, columns: Sequence[Column], limited_setting: str | None) -> str:
    """The task, with the settings that are unusual or that differ among the task's columns.

    `limited_setting` names the setting that counts the documents, if the column has only some of them.
    """
    same_task = [other for other in columns if other.task == column.task]
    options = all_benchmarks()[column.family].options
    defaults = {name: str(options.model_fields[name].default) for name in options.IN_TITLE}
    shown = []
    for name, value in column.setting.items():
        is_unusual = name == limited_setting or (name in defaults and value != defaults[name])
        if name == NAMED_SET:
            is_unusual = value not in column.task
        if is_unusual or any(other.setting.get(name) != value for other in same_task):
            shown.append(f"{name} {value}")
    return f"{column.task} ({', '.join(shown)})" if shown else column.task


def _note_missing_samples(task: str, runs_by_row: RunsByRow) -> Iterator[str]:
    names = [name for name, seeds in runs_by_row.items() if not all(seed.samples for seed in seeds)]
    if names:
        yield (
            f"{task}: there are no samples for {', '.join(names)}, so their differences cannot be tested, and they "
            "have no rank, curve or items. Run lm_eval with --log_samples."
        )


def _note_identical_answers(task: str, runs_by_row: RunsByRow) -> Iterator[str]:
    named_samples = [(name, seed.samples) for name, seeds in runs_by_row.items() for seed in seeds if seed.samples]
    for (name, samples), (other_name, other_samples) in combinations(named_samples, 2):
        if samples.has_same_answers(other_samples):
            who = f"two seeds of {name}" if name == other_name else f"{name} and {other_name}"
            yield f"{task}: {who} have identical item scores. Was a cache shared, or an adapter not applied?"


def _note_unknown_training(runs: Sequence[Run], row_names: Mapping[RowKey, str]) -> Iterator[str]:
    for run in runs:
        if run.model.training_unknown:
            name = row_names[run.model.row_key]
            yield f"The folder of {name} is gone or has changed, so how it was trained is not known."
