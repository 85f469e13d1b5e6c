from datetime import date

import openpyxl
import pandas
import pytest
import xlwt
from odf import opendocument, table, text

from ce_tasks.errors import InputError
from ce_tasks.files.records import read_records
from ce_tasks.sememe.records import Draft

ROWS = [["term", "definition", "domain"], ["车床", "a machine", "tools"], [747, "a plane", None], ["NA", "x", "other"]]
KINDS = ["xlsx", "xls", "ods"]


def save(path, rows, merge=None):
    """`merge` is the first and last row, then the first and last column."""
    cells = {(row, column): value for row, own in enumerate(rows) for column, value in enumerate(own)}
    {".xlsx": save_xlsx, ".xls": save_xls, ".ods": save_ods}[path.suffix](path, cells, merge)
    return path


def save_xlsx(path, cells, merge):
    book = openpyxl.Workbook()
    for (row, column), value in cells.items():
        book.active.cell(row + 1, column + 1, value)
    if merge:
        top, bottom, left, right = (edge + 1 for edge in merge)
        book.active.merge_cells(start_row=top, end_row=bottom, start_column=left, end_column=right)
    book.save(path)


def save_xls(path, cells, merge):
    book = xlwt.Workbook()
    sheet = book.add_sheet("terms", cell_overwrite_ok=True)
    for place, value in cells.items():
        sheet.write(*place, xlwt.Formula(value[1:]) if str(value).startswith("=") else value)
    if merge:
        sheet.merge(*merge)
    book.save(path)


def save_ods(path, cells, merge):
    book, sheet, rows = opendocument.OpenDocumentSpreadsheet(), table.Table(name="terms"), {}
    for (row, column), value in cells.items():
        if row not in rows:
            sheet.addElement(rows.setdefault(row, table.TableRow()))
        if str(value).startswith("="):
            cell = table.TableCell(formula=f"of:{value}")
        elif value is None:
            cell = table.TableCell()
        else:
            cell = table.TableCell(
                **{"valuetype": "float", "value": value} if value == 747 else {"valuetype": "string"}
            )
            cell.addElement(text.P(text=str(value)))
        if merge and (row, column) == merge[::2]:
            cell.setAttribute("numberrowsspanned", merge[1] - row + 1)
            cell.setAttribute("numbercolumnsspanned", merge[3] - column + 1)
        rows[row].addElement(cell)
    book.spreadsheet.addElement(sheet)
    book.save(path)


def read(path):
    return [[row.term, row.definition, row.domain] for row in read_records(path, Draft)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_merged_cell_has_its_value_in_each_row(tmp_path, kind):
    expected = [ROWS[1], ["747", "a plane", ""], ROWS[3]]
    assert read(save(tmp_path / f"a.{kind}", [["Title", None, None], *ROWS], merge=(0, 0, 0, 2))) == expected
    expected[1][2] = "tools"
    assert read(save(tmp_path / f"a.{kind}", ROWS, merge=(1, 2, 2, 2))) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_heading_across_the_table_is_no_term(tmp_path, kind):
    with pytest.raises(InputError, match="row 5, definition: the cell is merged"):
        read(save(tmp_path / f"a.{kind}", [*ROWS, ["More terms", None, None]], merge=(4, 4, 0, 2)))


@pytest.mark.parametrize("kind", ["xlsx", "ods"])
def test_a_formula_that_was_never_computed_is_refused_where_it_is_read(tmp_path, kind):
    assert len(read(save(tmp_path / f"a.{kind}", [*ROWS, ["saw", "a tool", "tools", "=C2"]]))) == 4
    with pytest.raises(InputError, match="row 5, domain: the cell is a formula with no saved value"):
        read(save(tmp_path / f"a.{kind}", [*ROWS, ["saw", "a tool", "=C2"]]))


def test_dates_errors_and_long_numbers_are_not_taken_for_text(tmp_path):
    rows = [ROWS[0], [date(2020, 3, 1), "a gene"], ["a", "#N/A"], [12345678901234567, "a number"]]
    with pytest.raises(InputError, match=r"row 2, term: .*\n.*row 3, definition: .*#N/A\n.*row 4, term"):
        read(save(tmp_path / "a.xlsx", rows))


def test_what_pandas_writes_as_ods_and_a_wrong_ending(tmp_path):
    pandas.DataFrame(ROWS[1:], columns=ROWS[0]).to_excel(tmp_path / "a.ods")
    save(tmp_path / "a.xlsx", ROWS).rename(tmp_path / "a.xls")
    assert read(tmp_path / "a.ods") == read(tmp_path / "a.xls") == [ROWS[1], ["747", "a plane", ""], ROWS[3]]
