"""Groups runs into columns, one for each task and setting, and a column's runs into rows, one for each model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ce_tasks.errors import InputError
from ce_tasks.hashing import fingerprint
from ce_tasks.leaderboard.models import RowKey, make_printable
from ce_tasks.leaderboard.runs import Run
from ce_tasks.leaderboard.samples import Samples, read_samples


class LoadedRun(NamedTuple):
    run: Run
    samples: Samples | None
    """None if they were not logged, or are damaged."""


class ColumnRuns(NamedTuple):
    setting: dict[str, str]
    members: list[LoadedRun]


RunsByRow = Mapping[str, list[LoadedRun]]
"""For each row's name, one run for each seed."""


def group_into_columns(runs: Sequence[Run], folder: Path, notes: list[str]) -> Iterator[ColumnRuns]:
    """Samples are large, so a column's are read only when the caller comes to it."""
    by_setting = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.benchmark.order, run.task, -run.documents, run.column)):
        by_setting[run.column].append(run)
    for same_setting in by_setting.values():
        by_selection = defaultdict(list)
        for run in same_setting:
            samples = _read_samples_if_usable(run, folder, notes)
            by_selection[_hash_selection(run, samples)].append(LoadedRun(run, samples))
        for selection, members in by_selection.items():
            setting = dict(same_setting[0].setting)
            if selection:
                setting["selection"] = selection
            yield ColumnRuns(setting, members)


def group_into_rows(members: Sequence[LoadedRun], row_names: Mapping[RowKey, str], notes: list[str]) -> RunsByRow:
    """`members` has the oldest first. Of two runs with the same row and seed, the later one is kept."""
    rows: dict[str, dict[str, LoadedRun]] = defaultdict(dict)
    for member in members:
        model = member.run.model
        name = row_names[model.row_key]
        if older := rows[name].get(model.seed):
            file = make_printable(older.run.file.name)
            notes.append(f"{name} has a later run of {member.run.task}, so {file} is left out.")
        rows[name][model.seed] = member
    return {name: list(by_seed.values()) for name, by_seed in rows.items()}


def _read_samples_if_usable(run: Run, folder: Path, notes: list[str]) -> Samples | None:
    if not run.samples.exists():
        return None
    try:
        return read_samples(run)
    except InputError as error:
        notes.append(f"{make_printable(run.samples.relative_to(folder))} is damaged and was skipped: {error}")
        return None


def _hash_selection(run: Run, samples: Samples | None) -> str | None:
    """A short hash of which documents --samples picked, or None for the split's first documents."""
    if samples:
        are_the_first = samples.ids == tuple(range(run.documents))
        return None if are_the_first else fingerprint(samples.ids)[:8]
    # Without samples the picked documents are unknown, so the run gets a column to itself.
    return fingerprint(str(run.file))[:8] if run.picked else None
