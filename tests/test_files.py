import json
from datetime import date

import openpyxl
import pandas
import pytest

from ce_tasks.concepts.records import Concept, read_concepts
from ce_tasks.errors import InputError
from ce_tasks.files import limits
from ce_tasks.files.records import read_records
from ce_tasks.files.writing import write_rows
from ce_tasks.sememe import kdml
from ce_tasks.sememe.records import Draft, Glossary
from lm_eval_concepts.cli import main

CSV = 'term,definition,tree\nNA,"a café, or so",{place|地方}\n007,"two\nlines","{a|甲:r={b|乙},{~}}"\n'
ROWS = [("NA", "a café, or so", "{place|地方}"), ("007", "two\nlines", "{a|甲:r={b|乙},{~}}")]
OBJECTS = [dict(zip(("term", "definition", "tree"), row, strict=True)) for row in ROWS]


def read(path, encoding=None):
    return [(term.term, term.definition, term.tree) for term in Glossary.read(path, encoding).terms]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV.encode()),
        ("a.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", CSV.encode("utf-16")),
        ("a.csv", CSV.replace("NA", "\x1b[32mNA\x1b[0m\0").encode()),
        ("a.csv", ("My terms,,\n\n" + CSV.replace("term,definition", " Term ,DEFINITION") + ",,\n\n").encode()),
        (
            "a.csv",
            'tree;n;term;definition\n{place|地方};x;NA;a café, or so\n{a|甲:r={b|乙},{~}};;007;"two\nlines"'.encode(),
        ),
        ("a.json", json.dumps(OBJECTS, indent=2).encode()),
        ("a.jsonl", "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in OBJECTS).encode("utf-8-sig")),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == ROWS


def test_xlsx(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("terms")
    for row in [["Title"], ["Term", "Definition", "Tree"], *ROWS, [], [True, 42, "{a}"], ["a", "b_x000D_\nc", "{a}"]]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [*ROWS, ("TRUE", "42", "{a}"), ("a", "b\nc", "{a}")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "term,tree\na,{a}", "no column definition"),
        ("a.csv", "term,definition,tree\n", "no rows"),
        ("a.csv", "term,definition,tree\na,b,{a\nc,,{c}", r"row 2, tree: not KDML.*\n.*row 3, definition: empty"),
        ("a.csv", "term,definition,tree\na,b,c,{a}", "row 2 has more cells"),
        ("a.csv", "term,definition,tree\na,b,{a}\n```", "row 3 ends before its definition, tree"),
        ("a.csv", 'term,tree,definition\na,{a},"open\nb,{b},text', "quote"),
        (
            "a.csv",
            "term,definition,tree\na,b,{a}\na,c,{a}",
            "row 3 repeats 'a' from row 2.*add a column `id`",
        ),
        ("a.csv", "term,definition,tree,Term\na,b,{a},c", "two columns"),
        ("a.csv", "term,definition,tree,split\na,b,{a},train", "row 2, split"),
        ("a.csv", "term,definition,tree,split\na,b,{a},Test\nc,d,{a},", "'c' has no split"),
        ("a.jsonl", '\n{"term": ', "line 2"),
        ("a.json", "[1]", "entry 1 is not an object"),
        ("a.json", json.dumps({"terms": OBJECTS}, indent=2), "no column definition, term, tree"),
        ("a.xlsx", "not a workbook", "cannot be read"),
        ("a.xlsx", "PK\x05\x06" + "\0" * 18, "not a workbook"),
        ("a.pdf", "", "save it as"),
    ],
)
def test_faults_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_bytes_that_are_no_text(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"term,definition,tree\na,\x81 \xff\x8d ,{a}")
    with pytest.raises(InputError, match="is not UTF-8"):
        read(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_bytes(b"")
    with pytest.raises(InputError, match="no column"):
        read(tmp_path / "a.csv")


def test_missing_and_oversized_files(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="cannot be read"):
        read(tmp_path / "none.csv")
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10)
    (tmp_path / "a.csv").write_text(CSV, encoding="utf-8")
    with pytest.raises(InputError, match="larger than the limit"):
        read(tmp_path / "a.csv")


WORDS = ["NA", "null", "TRUE", "007", "1e3", "None", "=1+1", "-ase", "'=a", "_x0041_"]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".tsv", ".xlsx"])
def test_words_stay_words_when_written_and_read(tmp_path, suffix):
    write_rows(
        tmp_path / f"a{suffix}", [{"term": word, "definition": word, "tree": "｛a｜甲：r＝｛b｝｝"} for word in WORDS]
    )
    terms = Glossary.read(tmp_path / f"a{suffix}").terms
    assert [term.term for term in terms] == WORDS and terms[0].golds[0].triples() == [("a|甲", "r", "b")]


def test_a_json_number_keeps_its_spelling(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"term": 1e3, "definition": 1.50, "tree": "{a}", "popularity": 2e3}')
    [term] = Glossary.read(tmp_path / "a.jsonl").terms
    assert (term.term, term.definition, term.popularity) == ("1e3", "1.50", 2000)


def test_what_a_spreadsheet_made_of_a_word(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["term", "definition", "tree", "popularity"])
    book.active.append([7, "a spy", "{a}", 1500, "a remark beside the table"])
    book.active["A2"].number_format, book.active["D2"].number_format = "000", "#,##0"
    book.save(tmp_path / "a.xlsx")
    assert [(term.term, term.popularity) for term in Glossary.read(tmp_path / "a.xlsx").terms] == [("007", 1500)]
    book.active.append([1000, "a number", "{a}"]), book.active.append([date(2020, 3, 1), "a gene", "{a}"])
    book.active["A3"].number_format = "0.00E+00"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"row 3, term: the spreadsheet has turned this into 1000.*\n.*row 4, term"):
        read(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "term,definition,tree\na,b,c,{a}\nd,,{a}\ne,f,{a"),
        ("a.jsonl", '{"term": \n{"term": "a", "tree": "{a}"}\n{"term": "a", "definition": "b", "tree": "{a"}'),
    ],
)
def test_one_message_has_faults_of_every_kind(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError) as error:
        read(tmp_path / name)
    assert len(str(error.value).splitlines()) == 4


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["café", "informação", "conexões", "it’s", "5 °C", "µm", "“so”—no"]),
        ("gbk", ["冬", "冬季风", "字符串匹配", "边界—层", "镕铸"]),
        ("big5", ["車床", "用來切削金屬"]),
        ("utf-16le", ["wind", "中"]),
        ("cp936", ["冬"]),
        ("latin-1", ["café"]),
    ],
)
def test_an_encoding_is_stated_and_never_guessed(tmp_path, encoding, words):
    for word in words:
        text = f"term,definition,tree\r\n{word},the wind of winter,{{a}}"
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        assert read(tmp_path / "a.csv", encoding)[0][0] == word
        with pytest.raises(InputError, match="Save it as UTF-8 or xlsx, or add --encoding gbk"):
            read(tmp_path / "a.csv")
        (tmp_path / "a.csv").write_bytes(text.encode("utf-8-sig"))
        assert read(tmp_path / "a.csv", encoding)[0][0] == word


def test_a_stated_encoding_garbles_no_utf8_file(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("term,definition,tree\ncafé,b,{a}", encoding="utf-8")
    with pytest.raises(InputError, match="'café' if it is UTF-8, and 'cafÃ©' if it is windows-1252"):
        read(tmp_path / "a.csv", "windows-1252")
    with pytest.raises(InputError, match="'gkb' is not an encoding"):
        read(tmp_path / "a.csv", "gkb")
    (tmp_path / "a.csv").write_text("term,definition,tree\n车床,机器,{tool|用具}", encoding="gbk")
    (tmp_path / "b.jsonl").write_text('{"id": "车床", "output": "<0,tool|用具,none,-1,root>"}', encoding="utf-8")
    assert main(["score", str(tmp_path / "a.csv"), str(tmp_path / "b.jsonl"), "--encoding", "gbk"]) == 0
    assert json.loads(capsys.readouterr().out)["first_f1"] == 1


@pytest.mark.parametrize(
    "rows",
    [
        'pipe,"a 2 inch tube\nvalve,a tap\nhose,a 1" tube\nlathe,a machine',
        'pipe,"a 2 inch tube\nvalve,a tap\nhose,a tube of 1"\nlathe,a machine',
        'pipe,a tube\nhose,"\nduct,"',
        'phone,"smart" device',
        'pipe,"a 2\\" tube"',
    ],
)
def test_a_stray_quote_joins_no_rows_and_is_not_dropped(tmp_path, rows):
    (tmp_path / "a.csv").write_text(f"term,definition\n{rows}")
    with pytest.raises(InputError, match=r"quotes? in lines? [23] "):
        read_records(tmp_path / "a.csv", Draft)


@pytest.mark.parametrize("cell", ['a 2" tube', "one,\ntwo, three\nfour", "Root: a\nKDML: {a:r={b},s={c:t={d}}}"])
def test_proper_quotes_may_hold_anything(tmp_path, cell):
    quoted = cell.replace('"', '""')
    (tmp_path / "a.csv").write_text(f'term,definition\na,"{quoted}" \nb,a 1" tube')
    assert [row.definition for row in read_records(tmp_path / "a.csv", Draft)] == [cell, 'a 1" tube']


def test_json_loses_no_repeated_key_and_nan_is_empty(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"term": "a", "definition": "b", "domain": NaN}')
    assert read_records(tmp_path / "a.jsonl", Draft)[0].domain == ""
    (tmp_path / "a.jsonl").write_text('{"term": "a", "definition": "b", "term": "c", "definition": "d"}')
    with pytest.raises(InputError, match="term: two columns"):
        read_records(tmp_path / "a.jsonl", Draft)


def test_parquet_and_what_pandas_makes_of_it(tmp_path):
    rows = [{"concept": "cloud", "old_definition": "o", "new_definition": "n", "instances": ["Heroku", "it's", "a, b"]}]
    pandas.DataFrame(rows).assign(field=float("nan")).to_parquet(tmp_path / "a.parquet")
    pandas.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "a.csv")
    assert read_concepts(tmp_path / "a.parquet") == read_concepts(tmp_path / "a.csv") == [Concept(**rows[0])]
    (tmp_path / "a.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot be read"):
        read_concepts(tmp_path / "a.parquet")


def test_hownets_own_spelling_of_a_tree():
    assert kdml.parse("DEF={a|甲};DEF = {b|乙}") == kdml.parse("{a|甲};{b|乙}")
    [tree] = kdml.parse("{a|甲:{b|乙:agent={*}}}")
    assert tree.sememes() == ["a|甲", "b|乙"] and ("b|乙", "agent", "*") in tree.triples()
