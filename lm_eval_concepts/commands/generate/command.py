"""From the file of terms to the output, by way of a journal that an interrupted run goes on from."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from tqdm import tqdm

from ce_tasks.errors import InputError
from ce_tasks.files.atomic import lock_output
from ce_tasks.files.records import read_records
from ce_tasks.files.rows import RowReader
from ce_tasks.files.workbooks import read_sheets
from ce_tasks.files.writing import require_writable, write_rows
from ce_tasks.hashing import fingerprint
from ce_tasks.sememe.records import Draft, Entry, Term, require_language
from lm_eval_concepts.commands.generate.recipe import Recipe
from lm_eval_concepts.commands.generate.rows import ADDED_COLUMNS, RowMaker

_JOURNAL_START = b'\n{"'


def generate(terms: Path, output: Path, recipe: Recipe, overwrite: bool = False) -> None:
    require_writable(output)
    if output.exists():
        _require_replaceable(output, [terms, Path(recipe.pool or terms).expanduser()], overwrite)
    drafts = read_records(terms, Draft, recipe.encoding)
    entries = [Entry(**draft.model_dump()) for draft in drafts if not draft.tree]
    if not entries:
        raise InputError(f"Every term of {terms} has a tree. Empty the cells that are to be filled")
    require_language(terms, drafts, recipe.language)
    maker = RowMaker(recipe, [Term(**draft.model_dump()) for draft in drafts if draft.tree])

    output.parent.mkdir(parents=True, exist_ok=True)
    journal, lock = (output.with_name(f"{output.name}.{ending}") for ending in ("progress", "lock"))
    with lock_output(output, lock):
        with journal.open("a+b") as notes:
            rows = _make_rows(entries, maker, notes)
        given_columns = {name for entry in entries for name in entry.model_dump(exclude_defaults=True)}
        added = ({name: row[name] for name in ADDED_COLUMNS} for row in rows)
        write_rows(
            output, [entry.model_dump(include=given_columns) | row for entry, row in zip(entries, added, strict=True)]
        )
        journal.unlink()
    lock.unlink(missing_ok=True)

    print(f"{sum(bool(row['tree']) for row in rows)} of {len(rows)} terms have a tree in {output}", file=sys.stderr)
    if cut := sum(row["cut"] for row in rows):
        print(f"{cut} reached the token limit first. --gen_kwargs max_gen_toks=N raises it", file=sys.stderr)


def _make_rows(entries: Sequence[Entry], maker: RowMaker, journal: IO[bytes]) -> list[dict[str, Any]]:
    """Those that the journal lacks are made, and noted in it as they come."""
    keys = {entry.id: fingerprint(maker.fingerprint, entry.model_dump()) for entry in entries}
    done = _read_journal(journal)
    left = [entry for entry in entries if keys[entry.id] not in done]
    with tqdm(total=len(entries), initial=len(entries) - len(left), desc="Terms") as bar:
        for batch in maker.batches(left):
            new = {keys[name]: row for name, row in batch.items()}
            journal.write(b"\n" + json.dumps(new).encode())
            journal.flush()
            done.update(new)
            bar.update(len(new))
    return [done[keys[entry.id]] for entry in entries]


def _read_journal(journal: IO[bytes]) -> dict[str, Any]:
    journal.seek(0)
    content = journal.read()
    if not _JOURNAL_START.startswith(content[: len(_JOURNAL_START)]):
        raise InputError(f"{journal.name} is not this command's record of its progress. Choose another --output")
    done: dict[str, Any] = {}
    for line in content.splitlines():
        with suppress(ValueError):  # A kill may have cut a line.
            done.update(json.loads(line))
    return done


def _require_replaceable(output: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    if any(file.exists() and output.samefile(file) for file in inputs):
        raise InputError(f"{output} is read by this command. Choose another --output")
    if not _looks_generated(output):
        raise InputError(f"{output} exists, and is not as `ce-eval generate` writes it. Choose another --output")
    if not overwrite:
        raise InputError(f"{output} exists. Choose another --output, or add --overwrite")


def _looks_generated(file: Path) -> bool:
    """Whether it has our columns, and no column or sheet that somebody added."""
    try:
        rows = RowReader(file, Draft.column, ADDED_COLUMNS).read()
    except InputError:
        return False
    columns = {name for row in rows for name, value in row.cells if value}
    has_one_sheet = file.suffix.lower() != ".xlsx" or len(read_sheets(file)) == 1
    return bool(rows) and has_one_sheet and columns <= {*ADDED_COLUMNS, *Entry.model_fields}
