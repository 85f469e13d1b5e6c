"""`ce-eval check`: what a user's file supports, and what is wrong with it."""

from pathlib import Path

from ce_tasks.errors import InputError
from ce_tasks.files.records import read_records
from ce_tasks.files.rows import MissingColumns
from ce_tasks.harness.benchmark import all_benchmarks


def check(path: Path, encoding: str | None = None) -> str:
    """The report on the file, as the first kind whose columns it has. A file of no kind is an error."""
    kinds = [kind for benchmark in all_benchmarks().values() for kind in benchmark.file_kinds]
    lacking = []
    for kind in kinds:
        try:
            rows = read_records(path, kind.record, encoding)
        except MissingColumns as error:
            lacking.append(f"as {kind.name}, it has no column {', '.join(error.names)}")
        else:
            return f"{path}: {len(rows)} {kind.name}\n{kind.examine(path, rows)}"
    raise InputError("\n  ".join([f"{path} is of no kind that we read:", *lacking]))
