"""CSV and TSV, with the checks that keep a stray quote from joining rows."""

import csv
import io
import re
from collections.abc import Iterator
from functools import cache

DELIMITERS = ",;\t|"

FORMULA_START = re.compile(r"'*[=+\-@\t\r]")
"""A spreadsheet may run a cell that starts so, unless one more ' stands before it."""
_BRACKETED = re.compile(r"\{[^{}]*+\}|\[[^\[\]]*+\]|<[^<>]*+>")
_ADVICE = 'Put quotes around the whole cell and write a quote inside it twice, as in "a 2"" pipe"'


class DelimitedRows:
    """The rows of a text. Their quotes are checked once the header is known, since titles may stand above it."""

    def __init__(self, text: str, delimiter: str) -> None:
        self._delimiter = delimiter
        self._lines = io.StringIO(text, newline=None).readlines()
        csv.field_size_limit(max(len(text), csv.field_size_limit()))
        self._reader = csv.reader(self._lines, delimiter=delimiter, skipinitialspace=True)
        self._row_lines: list[str] = []
        self._header_line = ""
        self._width = 0

    def __iter__(self) -> Iterator[list[str]]:
        return self

    def __next__(self) -> list[str]:
        first = self._reader.line_num
        row = next(self._reader)
        self._row_lines = self._lines[first : self._reader.line_num]
        raw = "".join(self._row_lines)
        if self._width and '"' in raw:
            self._check_quotes(raw, first + 1)
        if "'" in raw:
            return [cell[1:] if cell.startswith("'") and FORMULA_START.match(cell, 1) else cell for cell in row]
        return row

    def start_checking(self, width: int) -> None:
        """The row that was read last is the header, of `width` cells."""
        self._header_line, self._width = "".join(self._row_lines), width

    def _check_quotes(self, raw: str, line: int) -> None:
        if not _well_quoted(self._delimiter).fullmatch(raw):
            raise csv.Error(f"a quote in line {line} is never closed, or closes before its cell ends. {_ADVICE}")
        first, *later = self._row_lines
        if later and self._looks_like_a_row(first) and any(map(self._looks_like_a_row, later)):
            raise csv.Error(
                f"the quotes in lines {line} and {line + len(later)} make one cell of what look like rows. {_ADVICE}. "
                "If it is one cell, save the file as xlsx or JSON Lines"
            )

    def _looks_like_a_row(self, line: str) -> bool:
        """Whether it has the header's number of delimiters, apart from those of trees, lists and prose."""
        for _ in range(10):
            line = _BRACKETED.sub("", line)
        count = line.count(self._delimiter)
        if f"{self._delimiter} " not in self._header_line:
            count -= line.count(f"{self._delimiter} ") + line.endswith(f"{self._delimiter}\n")
        return count == self._width - 1


@cache
def _well_quoted(delimiter: str) -> re.Pattern[str]:
    """A row whose quoted cells are quoted from end to end. Python's strict mode would refuse a space after one."""
    mark = re.escape(delimiter)
    cell = rf' *+(?:"(?:[^"]++|"")*+" *+|(?!")[^{mark}\n]*+)'
    return re.compile(rf"{cell}(?:{mark}{cell})*+\n?")
