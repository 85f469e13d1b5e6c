"""The sheets of xlsx, xls and ods files.

calamine reads the values. It does not say how a number is shown, which cells hold a formula or, in ods, which are
merged, so those are looked up in the file itself.
"""

import io
import re
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum

from ce_tasks.errors import InputError
from ce_tasks.files.cells import MergedAcross, Unclear
from ce_tasks.files.limits import require_size

Place = tuple[int, int]
"""A row and a column, from 0."""
Sheet = list[list[Any]]

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_PARAGRAPH = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"
_EXACT_DIGITS = 15
_FORMULA_OR_NUMBER = re.compile(rb'<(?:\w+:)?f[ />]|<(?:\w+:)?c (?![^>]*t="(?:s|str|inlineStr)")[^>]*[^/]>')


@dataclass
class _Formatting:
    formulas: set[Place] = field(default_factory=set)
    shown: dict[Place, str | None] = field(default_factory=dict)
    """The digits that a number is shown with, or None if it is shown in another way, such as 5% or 1E+03."""
    merges: list[tuple[Place, Place]] = field(default_factory=list)


def read_sheets(path: Path) -> list[Sheet]:
    """Programs give workbooks the wrong ending, so the content says which kind it is."""
    content = path.read_bytes()
    try:
        archive = ZipFile(io.BytesIO(content)) if is_zipfile(io.BytesIO(content)) else None
        if archive:
            require_size(path, sum(member.file_size for member in archive.infolist()))
        is_ods = archive is not None and "content.xml" in archive.namelist()
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        formatting: dict[str, _Formatting] = defaultdict(_Formatting)
        if archive and is_ods:
            formatting |= _ods_formatting(archive.read("content.xml"))
        elif archive and _has_formulas_or_numbers(archive):
            formatting |= _xlsx_formatting(content)
        sheets = []
        for name in (one.name for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet):
            sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
            if not is_ods:
                formatting[name].merges = sheet.merged_cell_ranges
            if sheet.end:  # One cell in a far corner would stand for billions of empty ones.
                require_size(path, (sheet.end[0] + 1) * (sheet.end[1] + 1))
            values = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
            sheets.append(_as_typed(values, formatting[name]))
    except (CalamineError, BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise InputError(f"{path} cannot be read, since it is not a workbook or is damaged: {error}") from None
    return sheets


def _as_typed(sheet: Sheet, formatting: _Formatting) -> Sheet:
    for row, column in formatting.formulas:
        sheet.extend([] for _ in range(row + 1 - len(sheet)))
        sheet[row].extend([None] * (column + 1 - len(sheet[row])))
        # Libraries that write a formula cannot compute it. They leave its value out, or put 0.
        if sheet[row][column] in (None, 0):
            sheet[row][column] = Unclear(
                "the cell is a formula with no saved value. Save the file from a spreadsheet, or type the text",
                sheet[row][column],
            )
    for row, cells in enumerate(sheet):
        for column, value in enumerate(cells):
            if not isinstance(value, str | bool | Unclear | None):
                cells[column] = _text_of(value, formatting.shown.get((row, column), _plain_digits(value)))
    for (top, left), (bottom, right) in formatting.merges:
        if top < len(sheet) and left < len(sheet[top]) and (value := sheet[top][left]) is not None:
            for cells in sheet[top : bottom + 1]:
                cells[left : right + 1] = [value, *[MergedAcross()] * (right - left)]
    return sheet


def _text_of(value: Any, shown: str | None) -> str | Unclear:
    """The text that was typed into a cell that the spreadsheet took for a number, a date or an error."""
    if isinstance(value, CellError):
        return Unclear(f"the cell holds the error {value.value}")
    if _plain_digits(value) is not None and shown is not None:
        return shown
    number = value if isinstance(value, int | float) else None
    became = value if number is None else f"{number:g}"
    return Unclear(f"the spreadsheet has turned this into {became}. Format it as text and type it again", number)


def _plain_digits(value: Any) -> str | None:
    """None for a date, and for a number that is too long to have kept its digits."""
    if not isinstance(value, int | float) or not abs(value) < 10**_EXACT_DIGITS:
        return None
    return f"{value:.{_EXACT_DIGITS}g}"


def _has_formulas_or_numbers(archive: ZipFile) -> bool:
    """Most glossaries are all text, and are spared the slower second reading."""
    sheets = (name for name in archive.namelist() if "worksheets/" in name and name.endswith(".xml"))
    return any(_FORMULA_OR_NUMBER.search(archive.read(name)) for name in sheets)


def _xlsx_formatting(content: bytes) -> dict[str, _Formatting]:
    import openpyxl

    found = {}
    for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True):
        sheet.reset_dimensions()  # Some programs state too few rows.
        formatting = found[sheet.title] = _Formatting()
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.value is not None):
            place = (cell.row - 1, cell.column - 1)
            if cell.data_type == "f":
                formatting.formulas.add(place)
            elif cell.data_type == "n" and cell.number_format not in ("General", "@"):
                padded = isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format)
                formatting.shown[place] = str(cell.value).zfill(len(cell.number_format)) if padded else None
    return found


def _ods_formatting(content: bytes) -> dict[str, _Formatting]:
    found = {}
    for table in ElementTree.fromstring(content).iter(f"{_TABLE}table"):
        formatting = found[table.get(f"{_TABLE}name", "")] = _Formatting()
        row = 0
        for cells in table.iter(f"{_TABLE}table-row"):
            rows, column = _count(cells, "rows-repeated"), 0
            for cell in cells:
                columns = _count(cell, "columns-repeated")
                if cell.get(f"{_TABLE}formula") or cell.get(f"{_OFFICE}value-type"):
                    for place in ((row + down, column + across) for down in range(rows) for across in range(columns)):
                        _note_ods_cell(cell, place, formatting)
                column += columns
            row += rows
    return found


def _note_ods_cell(cell: ElementTree.Element, place: Place, formatting: _Formatting) -> None:
    last = (place[0] + _count(cell, "rows-spanned") - 1, place[1] + _count(cell, "columns-spanned") - 1)
    if last != place:
        formatting.merges.append((place, last))
    shown = cell.findtext(_PARAGRAPH)
    # A formula whose value is the empty text has an empty paragraph, and one that was never computed has none.
    if cell.get(f"{_TABLE}formula") and shown is None:
        formatting.formulas.add(place)
    if (number := cell.get(f"{_OFFICE}value")) and shown is not None:
        same = re.fullmatch(r"-?[0-9.]+", shown) and shown.count(".") < 2 and float(shown) == float(number)
        formatting.shown[place] = shown if same else None


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))
