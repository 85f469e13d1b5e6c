"""The one reader of users' files: JSON Lines, JSON, CSV, TSV and xlsx, into validated records."""

import ast
import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_origin
from zipfile import BadZipFile

import charset_normalizer
import jsonlines
from pydantic import BaseModel, ConfigDict, ValidationError

from ce_tasks.errors import InputError, describe, refuse

MAX_FILE_BYTES = 200 * 2**20
_HEADER_WITHIN = 20
_END = "\uffff"
_LIST_SEPARATOR = re.compile(r"[\n;；|]")
_COMMA = re.compile(r"(?<!\d),|,(?!\d{3})|[，、]")  # Not the comma of 1,000.

_Row = tuple[str, list[tuple[str, Any]]]
"""Where a row stands in its file, and its (column, value) pairs."""


class Record(BaseModel):
    """A row of a user's file. Columns that are not fields are ignored."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    ALIASES: ClassVar[dict[str, str]] = {}
    """Other names for columns."""

    def key(self) -> str:
        """What no two rows of a file may share."""
        raise NotImplementedError

    @classmethod
    def column(cls, header: object) -> str:
        name = re.sub(r"[\s_-]+", "_", _tidy(str(header or "")).casefold())
        return cls.ALIASES.get(name, name)

    @classmethod
    def required(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if field.is_required()]


R = TypeVar("R", bound=Record)


def read_records(path: str | Path, kind: type[R]) -> list[R]:
    """Every row of the file, or one error that names each faulty row and column."""
    path = Path(path).expanduser()
    try:
        rows = list(_rows(path, kind))
    except (OSError, BadZipFile, csv.Error, json.JSONDecodeError, jsonlines.InvalidLineError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if not rows:
        raise InputError(f"{path} has no rows")
    lists = {name for name, field in kind.model_fields.items() if get_origin(field.annotation) is tuple}
    list_cells = (value for _, cells in rows for name, value in cells if name in lists and isinstance(value, str))
    commas_separate = not any(_LIST_SEPARATOR.search(cell) for cell in list_cells)

    records, problems = [], []
    first_seen: dict[str, str] = {}
    for place, cells in rows:
        try:
            record = kind.model_validate(_fields(cells, kind, lists, commas_separate))
        except ValidationError as error:
            problems += [f"{place}, {line}" for line in describe(error)]
        except InputError as error:
            problems.append(f"{place}, {error}")
        else:
            if first_seen.setdefault(record.key(), place) != place:
                problems.append(f"{place} repeats {record.key()!r} from {first_seen[record.key()]}")
            records.append(record)
    refuse(path, problems)
    return records


def refuse_partial_splits(path: object, splits: Sequence[tuple[str, str | None]]) -> None:
    """Of the (name, split) of a file's rows, either all have a split or none has."""
    if any(split for _, split in splits):
        refuse(path, [f"{name!r} has no split, though other rows do" for name, split in splits if not split])


def _fields(cells: list[tuple[str, Any]], kind: type[Record], lists: set[str], commas: bool) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in cells:
        if name not in kind.model_fields:
            continue
        if name in fields:
            raise InputError(f"{name}: two columns have this name")
        if name in lists and isinstance(value, str):
            value = _split(name, _tidy(value), commas)
        if isinstance(value, list):
            value = [item for item in map(_cell, value) if item is not None]
        fields[name] = _cell(value)
    return {name: value for name, value in fields.items() if value is not None}


def _tidy(text: str) -> str:
    text = re.sub(r"\r\n?", "\n", unicodedata.normalize("NFC", text))
    return re.sub("[\ufeff\u200b]", "", text).replace("\xa0", " ").strip()


def _cell(value: Any) -> Any:
    """A tidy value, or None for an empty one."""
    if isinstance(value, bool):
        return str(value).upper()  # A spreadsheet turns the word TRUE into a boolean.
    return _tidy(value) or None if isinstance(value, str) else value


def _split(name: str, cell: str, commas: bool) -> Any:
    """The list that one cell holds."""
    if cell.startswith("[") and cell.endswith("]"):
        try:
            return ast.literal_eval(cell)  # JSON's form, and the one that pandas writes.
        except (ValueError, SyntaxError, MemoryError):
            raise InputError(f'{name}: write a list as ["a", "b"] or as a; b') from None
    if commas:
        return _COMMA.split(cell)
    if _COMMA.search(cell) and not _LIST_SEPARATOR.search(cell):
        raise InputError(
            f"{name}: other lists in this file are not separated by commas, so {cell!r} is ambiguous. "
            "Separate its items with ; or, if it is one item, end it with ;"
        )
    return _LIST_SEPARATOR.split(cell)


def _rows(path: Path, kind: type[Record]) -> Iterator[_Row]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        import openpyxl

        try:
            sheets = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        except KeyError:
            raise InputError(f"{path} is an archive, but not an Excel workbook") from None
        return _grid_rows(path, (sheet.iter_rows(values_only=True) for sheet in sheets), kind)
    if suffix not in {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt"}:
        raise InputError(f"{path}: save it as .jsonl, .json, .csv, .tsv or .xlsx")
    match = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=["utf_8", "utf_16", "gb18030", "cp1252"], threshold=1.0
    ).best()
    if match is None:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8")
    text = str(match)
    if "json" in suffix:
        return _json_rows(path, text, kind)
    csv.field_size_limit(MAX_FILE_BYTES)
    return _grid_rows(path, (_delimited(text, mark) for mark in ",;\t|"), kind)


def _delimited(text: str, delimiter: str) -> Iterator[list[str]]:
    # A quote that is never closed swallows every later row, and this mark with them.
    lines = chain(io.StringIO(text + "\n", newline=None), [_END])
    for number, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
        if row == [_END]:
            return
        if row and row[-1].endswith(_END):
            raise csv.Error(f"a quote in row {number} is never closed")
        yield row


def _json_rows(path: Path, text: str, kind: type[Record]) -> Iterator[_Row]:
    objects: Iterable[tuple[str, Any]]
    if text.lstrip().startswith("["):
        objects = ((f"entry {number}", value) for number, value in enumerate(json.loads(text), 1))
    else:
        lines = list(io.StringIO(text, newline=None))
        places = (f"line {number}" for number, line in enumerate(lines, 1) if line.strip())
        objects = zip(places, jsonlines.Reader(lines).iter(skip_empty=True), strict=True)
    for place, value in objects:
        if not isinstance(value, dict):
            raise InputError(f"{path}: {place} is not an object with {', '.join(kind.required())}")
        cells = [(kind.column(name), cell) for name, cell in value.items()]
        if missing := set(kind.required()) - dict(cells).keys():
            raise InputError(f"{path}: {place} has no {', '.join(sorted(missing))}")
        yield place, cells


def _grid_rows(path: Path, grids: Iterable[Iterator[Sequence[Any]]], kind: type[Record]) -> Iterator[_Row]:
    """The rows below the header, in the one grid (a sheet, or a choice of delimiter) that has the header."""
    required = set(kind.required())
    missing = required
    found = []
    for grid in grids:
        for number, row in enumerate(islice(grid, _HEADER_WITHIN), 1):
            header = [kind.column(cell) for cell in row]
            missing = min(missing, required - set(header), key=len)
            if required <= set(header):
                found.append((header, enumerate(grid, number + 1)))
                break
        if found and path.suffix.lower() != ".xlsx":
            break
    if not found:
        raise InputError(f"{path}: the header has no column {', '.join(sorted(missing))}")
    if len(found) > 1:
        raise InputError(f"{path}: several sheets have these columns. Keep one")
    header, rows = found[0]
    problems = []
    for number, row in rows:
        if any(_cell(cell) is not None for cell in row[len(header) :]):
            problems.append(f"row {number} has more cells than the header. Put quotes around a cell with a delimiter")
        elif any(_cell(cell) is not None for cell in row) and [kind.column(cell) for cell in row] != header:
            yield f"row {number}", list(zip_longest(header, row[: len(header)]))
    refuse(path, problems)
