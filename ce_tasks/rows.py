"""From JSON Lines, JSON, CSV, TSV and xlsx to rows of named cells."""

import csv
import io
import json
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from bs4.dammit import UnicodeDammit

from ce_tasks.errors import InputError

MAX_FILE_BYTES = 200 * 2**20
_HEADER_WITHIN = 20
_MARKED = ("utf-16le", "utf-16be")
_END = "\uffff"
_UNTIDY = re.compile(r"\r\n?|[\0\ufeff\u200b\xa0]|\x1b\[[0-9;]*m")
_TIDIED = {"\r\n": "\n", "\r": "\n", "\xa0": " "}
_json = json.JSONDecoder(parse_float=str, parse_int=str).decode
"""A number keeps its spelling, since it may be a term."""

Row = tuple[str, list[tuple[str, Any]]]
"""Where a row stands in its file, and its (column, value) pairs."""


class MissingColumns(InputError):
    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self.names = sorted(names)
        super().__init__(f"{path} has no column {', '.join(self.names)}")


@dataclass(frozen=True)
class Converted:
    """A date, an error or a number that does not tell what was typed, as from `MARCH1`, `1e3` or `5%`."""

    value: Any


def tidy(text: str) -> str:
    return _UNTIDY.sub(lambda found: _TIDIED.get(found[0], ""), unicodedata.normalize("NFC", text)).strip()


def cell_value(value: Any) -> Any:
    """A tidy value, or None for an empty one."""
    if isinstance(value, bool):
        return str(value).upper()  # A spreadsheet turns the word TRUE into a boolean.
    return tidy(value) or None if isinstance(value, str) else value


@dataclass
class RowReader:
    path: Path
    column: Callable[[object], str]
    """The name that a header stands for."""
    required: Sequence[str]
    problems: list[str] = field(default_factory=list)
    """A line for each row that could not be read."""

    def read(self) -> list[Row]:
        try:
            return list(self._rows())
        except (OSError, BadZipFile, zlib.error, SyntaxError, csv.Error, json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{self.path} cannot be read: {error}") from None

    def _rows(self) -> Iterator[Row]:
        self._require_size(self.path.stat().st_size)
        suffix = self.path.suffix.lower()
        if suffix == ".xlsx":
            return self._grid_rows(self._sheets())
        if suffix not in {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt"}:
            raise InputError(f"{self.path}: save it as .jsonl, .json, .csv, .tsv or .xlsx")
        text = self._text()
        if "json" in suffix:
            return self._json_rows(text)
        csv.field_size_limit(MAX_FILE_BYTES)
        return self._grid_rows(_delimited(text, mark) for mark in ",;\t|")

    def _text(self) -> str:
        """By its byte-order mark, or the first encoding that fits. Statistical detectors misread short files."""
        content = self.path.read_bytes()
        # A common Chinese character is two high bytes, and a Western accent mostly stands alone.
        order = ["utf-8", *["gb18030"] * bool(re.search(rb"[\xa1-\xfe]{2}", content)), "windows-1252", "gb18030"]
        found = UnicodeDammit(content, user_encodings=order)
        if content and (found.contains_replacement_characters or found.original_encoding not in {*order, *_MARKED}):
            raise InputError(f"{self.path} is not text in a known encoding. Save it as UTF-8")
        return found.unicode_markup or ""

    def _require_size(self, size: int) -> None:
        if size > MAX_FILE_BYTES:
            raise InputError(f"{self.path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")

    def _sheets(self) -> Iterator[Iterator[list[Any]]]:
        import openpyxl
        from openpyxl.utils.escape import unescape

        content = io.BytesIO(self.path.read_bytes())
        self._require_size(sum(member.file_size for member in ZipFile(content).infolist()))
        try:
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        except KeyError:
            raise InputError(f"{self.path} is an archive, but not an Excel workbook") from None
        for sheet in book:
            sheet.reset_dimensions()  # Some programs state too few rows.
            # Excel writes a carriage return as _x000D_.
            yield (
                [unescape(cell.value or "") if cell.data_type == "s" else _as_typed(cell) for cell in row]
                for row in sheet.iter_rows()
            )

    def _json_rows(self, text: str) -> Iterator[Row]:
        fewest = {*self.required}
        for place, value in self._json_values(text):
            if not isinstance(value, dict):
                self.problems.append(f"{place} is not an object with {', '.join(self.required)}")
                continue
            cells = [(self.column(name), cell) for name, cell in value.items()]
            missing = {*self.required} - dict(cells).keys()
            fewest &= missing
            if missing:
                self.problems.append(f"{place} has no {', '.join(sorted(missing))}")
            else:
                yield place, cells
        if fewest and any(" has no " in problem for problem in self.problems):
            raise MissingColumns(self.path, fewest)

    def _json_values(self, text: str) -> Iterator[tuple[str, Any]]:
        if re.match(r"\s*+(\[|\{ *+\r?\n)", text):  # One value, which may have many lines.
            values = whole if isinstance(whole := _json(text), list) else [whole]
            yield from ((f"entry {number}", value) for number, value in enumerate(values, 1))
            return
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            try:
                if line.strip():
                    yield f"line {number}", _json(line.removeprefix("\ufeff"))
            except json.JSONDecodeError as error:
                self.problems.append(f"line {number} is not JSON: {error.msg}, at character {error.pos + 1}")

    def _grid_rows(self, grids: Iterable[Iterator[Sequence[Any]]]) -> Iterator[Row]:
        """The rows below the header, in the one grid (a sheet, or a choice of delimiter) that has the header."""
        missing = required = {*self.required}
        found = []
        for grid in grids:
            for number, row in enumerate(islice(grid, _HEADER_WITHIN), 1):
                header = [self.column(cell) for cell in row]
                missing = min(missing, required - set(header), key=len)
                if required <= set(header):
                    found.append((header, enumerate(grid, number + 1)))
                    break
            if found and self.path.suffix.lower() != ".xlsx":
                break
        if not found:
            raise MissingColumns(self.path, missing)
        if len(found) > 1:
            raise InputError(f"{self.path}: several sheets have these columns. Keep one")
        header, rows = found[0]
        for number, row in rows:
            # In a sheet, a cell cannot have slipped there from another column.
            if self.path.suffix.lower() != ".xlsx" and any(map(cell_value, row[len(header) :])):
                self.problems.append(
                    f"row {number} has more cells than the header. Put quotes around a cell with a delimiter"
                )
            elif any(cell_value(cell) is not None for cell in row) and not self._repeats(header, row):
                yield f"row {number}", list(zip_longest(header, row[: len(header)]))

    def _repeats(self, header: Sequence[str], row: Sequence[Any]) -> bool:
        return all(self.column(cell) == name for name, cell in zip_longest(header, row, fillvalue=""))


def _delimited(text: str, delimiter: str) -> Iterator[list[str]]:
    # A quote that is never closed swallows every later row, and this mark with them.
    lines = chain(io.StringIO(text + "\n", newline=None), [_END])
    for number, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
        if row == [_END]:
            return
        if row and row[-1].endswith(_END):
            raise csv.Error(f"a quote in row {number} is never closed")
        # The mark that keeps a spreadsheet from running a cell is not part of the text.
        yield [cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell for cell in row]


def _as_typed(cell: Any) -> Any:
    if cell.value is None or cell.data_type not in "nde":
        return cell.value
    if cell.data_type == "n" and isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value if cell.data_type == "n" and cell.number_format in ("General", "@") else Converted(cell.value)
