"""`ce-eval check`: what a user's file supports, and what is wrong with it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ce_tasks.concepts import checks as concepts
from ce_tasks.concepts.records import Concept
from ce_tasks.errors import InputError
from ce_tasks.files.records import Record, read_records, refuse_partial_splits
from ce_tasks.files.rows import MissingColumns
from ce_tasks.findings import Findings
from ce_tasks.sememe import checks as terms
from ce_tasks.sememe.records import Draft, Prediction

_KINDS: dict[str, tuple[type[Record], Callable[[Any], Findings]]] = {
    "concepts": (Concept, concepts.check),
    "terms": (Draft, terms.check),
    "predictions": (Prediction, terms.check_predictions),
}


def check(path: Path, encoding: str | None = None) -> str:
    """A file that cannot be used at all is an error."""
    lacking = []
    for name, (kind, examine) in _KINDS.items():
        try:
            rows: list[Any] = read_records(path, kind, encoding)
        except MissingColumns as error:
            lacking.append(f"as {name}, it has no column {', '.join(error.names)}")
            continue
        refuse_partial_splits(
            path, [(row.key(), getattr(row, "split", None)) for row in rows if getattr(row, "tree", True)]
        )
        return f"{path}: {len(rows)} {name}\n{examine(rows)}"
    raise InputError("\n  ".join([f"{path} is of no kind that we read:", *lacking]))
