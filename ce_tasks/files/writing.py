"""Writes a table for people and programs. Text stays text in a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ce_tasks.errors import InputError
from ce_tasks.files.atomic import write_atomically
from ce_tasks.files.delimited import FORMULA_START


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in (".jsonl", ".csv", ".tsv", ".xlsx"):
        raise InputError(f"{path}: name it .jsonl, .csv, .tsv or .xlsx")


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """The rows have the same columns. In a spreadsheet a list is one cell."""
    require_writable(path)
    suffix = path.suffix.lower()
    with write_atomically(path) as draft:
        if suffix == ".jsonl":
            draft.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
        elif suffix == ".xlsx":
            _make_workbook(_make_grid(rows)).save(draft)
        else:
            draft.write_bytes(delimited_text(rows, "\t" if suffix == ".tsv" else ",").encode())


def delimited_text(rows: Sequence[Mapping[str, Any]], delimiter: str = ",") -> str:
    text = io.StringIO()
    text.write("\ufeff")  # Excel reads UTF-8 only after a byte order mark.
    csv.writer(text, delimiter=delimiter).writerows(map(_escape_formula, row) for row in _make_grid(rows))
    return text.getvalue()


def _make_grid(rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """The header, then each row's cells."""
    grid: list[list[Any]] = [list(rows[0])]
    for row in rows:
        grid.append(["; ".join(cell) if isinstance(cell, list) else cell for cell in row.values()])
    return grid


def _escape_formula(cell: Any) -> Any:
    """A spreadsheet would run a text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA_START.match(cell) else cell


def _make_workbook(grid: Sequence[Sequence[Any]]) -> Any:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook()
    for number, row in enumerate(grid, 1):
        for column, value in enumerate(row, 1):
            if isinstance(value, str):
                # Excel would read _x0041_ as the letter A, unless its underscore is escaped in the same way.
                text = re.sub(r"_(?=x[0-9a-fA-F]{4}_)", "_x005F_", ILLEGAL_CHARACTERS_RE.sub(" ", value))
                book.active.cell(number, column, text).data_type = "s"  # A string, never a formula.
            else:
                book.active.cell(number, column, value)
    return book
