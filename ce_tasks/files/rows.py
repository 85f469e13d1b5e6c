"""From a file of any format to rows of named cells."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from ce_tasks.errors import InputError
from ce_tasks.files.cells import MergedAcross, cell_value
from ce_tasks.files.delimited import DELIMITERS, DelimitedRows
from ce_tasks.files.limits import require_size
from ce_tasks.files.text import find_encoding, read_text

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".txt")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_HEADER_WITHIN = 20


class Row(NamedTuple):
    place: str
    """Where it stands in its file, such as "row 3"."""
    cells: list[tuple[str, Any]]
    """Each column's name and value, from left to right. A column with no header has the empty name."""


class MissingColumns(InputError):
    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self.names = sorted(names)
        super().__init__(f"{path} has no column {', '.join(self.names)}")


class _Object(list[tuple[str, Any]]):
    """A JSON object's pairs. A dictionary would keep only the last of two with one key."""


# A number keeps its spelling, since it may be a term. NaN is how pandas writes an empty cell.
_decode_json = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=lambda _: None, object_pairs_hook=_Object
).decode


@dataclass
class RowReader:
    path: Path
    column: Callable[[object], str]
    """The name that a header stands for."""
    required: Sequence[str]
    encoding: str | None = None
    problems: list[str] = field(default_factory=list)
    """A line for each row that could not be read."""

    def read(self) -> list[Row]:
        try:
            return list(self._rows())
        except (OSError, csv.Error, json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{self.path} cannot be read: {error}") from None

    def _rows(self) -> Iterator[Row]:
        find_encoding(self.encoding or "utf-8")  # A mistyped one is refused for any file.
        require_size(self.path, self.path.stat().st_size)
        suffix = self.path.suffix.lower()
        if suffix in JSON_SUFFIXES:
            return self._json_rows(read_text(self.path, self.encoding, utf8_by_standard=True))
        if suffix in DELIMITED_SUFFIXES:
            return self._delimited_rows(read_text(self.path, self.encoding))
        if suffix in _WORKBOOK_SUFFIXES:
            return self._workbook_rows()
        if suffix == ".parquet":
            return self._parquet_rows()
        raise InputError(f"{self.path}: save it as .jsonl, .json, .csv, .tsv, .xlsx, .xls, .ods or .parquet")

    def _json_rows(self, text: str) -> Iterator[Row]:
        absent_everywhere: set[str] | None = None
        for place, value in self._json_values(text):
            if not isinstance(value, _Object):
                self.problems.append(f"{place} is not an object with {', '.join(self.required)}")
                continue
            cells = [(self.column(name), dict(cell) if isinstance(cell, _Object) else cell) for name, cell in value]
            missing = self._missing(name for name, _ in cells)
            absent_everywhere = missing if absent_everywhere is None else absent_everywhere & missing
            if missing:
                self.problems.append(f"{place} has no {', '.join(sorted(missing))}")
            else:
                yield Row(place, cells)
        if absent_everywhere:
            raise MissingColumns(self.path, absent_everywhere)

    def _json_values(self, text: str) -> Iterator[tuple[str, Any]]:
        if re.match(r"\s*+(\[|\{ *+\r?\n)", text):  # One value, which may have many lines.
            document = _decode_json(text)
            values = [document] if isinstance(document, _Object) else document
            yield from ((f"entry {number}", value) for number, value in enumerate(values, 1))
            return
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            try:
                if line.strip():
                    yield f"line {number}", _decode_json(line.removeprefix("\ufeff"))
            except json.JSONDecodeError as error:
                self.problems.append(f"line {number} is not JSON: {error.msg}, at character {error.pos + 1}")

    def _parquet_rows(self) -> Iterator[Row]:
        import pyarrow
        import pyarrow.parquet

        try:
            file = pyarrow.parquet.ParquetFile(self.path)
            if missing := self._missing(map(self.column, file.schema_arrow.names)):
                raise MissingColumns(self.path, missing)
            size, number = 0, 0
            for batch in file.iter_batches(256):
                size += batch.nbytes
                require_size(self.path, size)
                header = [self.column(name) for name in batch.schema.names]
                for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    number += 1
                    # pandas holds whole numbers as floats once a column has an empty cell.
                    cells = [int(one) if isinstance(one, float) and one.is_integer() else one for one in values]
                    if any(cell_value(cell) is not None for cell in cells):
                        yield Row(f"row {number}", list(zip(header, cells, strict=True)))
        except pyarrow.ArrowException as error:
            raise InputError(f"{self.path} cannot be read: {error}") from None

    def _delimited_rows(self, text: str) -> Iterator[Row]:
        """The delimiter is the one that gives the header."""
        grid, header, number = next(self._with_header(DelimitedRows(text, mark) for mark in DELIMITERS))
        grid.start_checking(len(header))
        for row in self._below(header, grid, number):
            if any(cell_value(value) is not None for _, value in row.cells[len(header) :]):
                self.problems.append(
                    f"{row.place} has more cells than the header. Put quotes around a cell with a delimiter"
                )
            elif absent := self._missing(name for name, value in row.cells if value is not None):
                self.problems.append(f"{row.place} ends before its {', '.join(sorted(absent))}")
            else:
                yield row

    def _workbook_rows(self) -> Iterator[Row]:
        from ce_tasks.files.workbooks import read_sheets

        (grid, header, number), *others = self._with_header(map(iter, read_sheets(self.path)))
        if others:
            raise InputError(f"{self.path}: several sheets have these columns. Keep one")
        return self._below(header, grid, number)

    def _with_header(self, grids: Iterable[Any]) -> Iterator[tuple[Any, list[str], int]]:
        """Each grid that has the required columns, read up to its header, with that and its row's number."""
        fewest = {*self.required}
        for grid in grids:
            for number, row in enumerate(islice(grid, _HEADER_WITHIN), 1):
                header = self._header(row)
                missing = self._missing(header)
                fewest = min(fewest, missing, key=len)
                if not missing:
                    yield grid, header, number
                    break
        if fewest:
            raise MissingColumns(self.path, fewest)

    def _header(self, row: Sequence[Any]) -> list[str]:
        return ["" if isinstance(cell, MergedAcross) else self.column(cell) for cell in row]

    def _below(self, header: list[str], grid: Iterable[Sequence[Any]], header_number: int) -> Iterator[Row]:
        """Empty rows are passed over, and so is a header that is repeated, as where two files were joined."""
        for number, row in enumerate(grid, header_number + 1):
            if any(cell_value(cell) is not None for cell in row) and not self._repeats(header, row):
                yield Row(f"row {number}", [(name or "", cell) for name, cell in zip_longest(header, row)])

    def _repeats(self, header: list[str], row: Sequence[Any]) -> bool:
        pairs = zip_longest(header, row, fillvalue="")
        return all(isinstance(cell, MergedAcross) or self.column(cell) == name for name, cell in pairs)

    def _missing(self, names: Iterable[str]) -> set[str]:
        return {*self.required}.difference(names)
