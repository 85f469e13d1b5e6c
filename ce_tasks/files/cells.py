"""The value of one cell."""

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

# _x000D_ is Excel's escape for a carriage return, which pandas leaves in a CSV file. The last are terminal colours.
_UNTIDY = re.compile(r"(?:\r|_x000D_)\n?|[\0\ufeff\u200b\xa0]|\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Unclear:
    """A workbook's cell that does not tell what text was meant. It is an error only in a column that is read."""

    problem: str
    number: float | None = None
    """Its value in a column of numbers, if it has one."""


@dataclass(frozen=True)
class MergedAcross(Unclear):
    """A cell that is covered by the one on its left."""

    problem: str = "the cell is merged with one in another column. Unmerge them"


def tidy(text: str) -> str:
    """Without the invisible characters that copying and saving leave behind."""
    return _UNTIDY.sub(_tidied, unicodedata.normalize("NFC", text)).strip()


def cell_value(value: Any) -> Any:
    """A tidy value, or None for an empty one."""
    if isinstance(value, str):
        return tidy(value) or None
    if isinstance(value, bool):
        return str(value).upper()  # A spreadsheet turns the word TRUE into a boolean.
    if isinstance(value, float) and math.isnan(value):
        return None  # pandas' empty cell.
    return value


def _tidied(found: re.Match[str]) -> str:
    if found[0].startswith(("\r", "_")):
        return "\n"
    return " " if found[0] == "\xa0" else ""
