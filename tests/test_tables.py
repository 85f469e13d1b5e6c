import json
from datetime import date

import openpyxl
import pytest

from ce_tasks import rows
from ce_tasks.concepts.records import Concept, read_concepts
from ce_tasks.errors import InputError
from ce_tasks.sememe.records import Glossary
from ce_tasks.writing import write_rows

CSV = 'term,definition,tree\nNA,"a café, or so",{place|地方}\n007,"two\nlines","{a|甲:r={b|乙},{~}}"\n'
ROWS = [("NA", "a café, or so", "{place|地方}"), ("007", "two\nlines", "{a|甲:r={b|乙},{~}}")]
OBJECTS = [dict(zip(("term", "definition", "tree"), row, strict=True)) for row in ROWS]


def read(path):
    return [(term.term, term.definition, term.tree) for term in Glossary.read(path).terms]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV.encode()),
        ("a.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", CSV.encode("utf-16")),
        ("a.csv", CSV.encode("gbk")),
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
        ("a.csv", 'term,tree,definition\na,{a},"open\nb,{b},text', "quote"),
        ("a.csv", "term,definition,tree\na,b,{a}\na,c,{a}", "row 3 repeats 'a' from row 2"),
        ("a.csv", "term,definition,tree,Term\na,b,{a},c", "two columns"),
        ("a.csv", "term,definition,tree,split\na,b,{a},train", "row 2, split"),
        ("a.csv", "term,definition,tree,split\na,b,{a},Test\nc,d,{a},", "'c' has no split"),
        ("a.jsonl", '\n{"term": ', "line 2"),
        ("a.json", "[1]", "entry 1 is not an object"),
        ("a.json", json.dumps({"terms": OBJECTS}, indent=2), "no column definition, term, tree"),
        ("a.xlsx", "not a workbook", "cannot be read"),
        ("a.xlsx", "PK\x05\x06" + "\0" * 18, "not an Excel workbook"),
        ("a.pdf", "", "save it as"),
    ],
)
def test_faults_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_bytes_that_are_no_text(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"term,definition,tree\na,\x81 \xff\x8d ,{a}")
    with pytest.raises(InputError, match="known encoding"):
        read(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_bytes(b"")
    with pytest.raises(InputError, match="no column"):
        read(tmp_path / "a.csv")


def test_missing_and_oversized_files(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="cannot be read"):
        read(tmp_path / "none.csv")
    monkeypatch.setattr(rows, "MAX_FILE_BYTES", 10)
    (tmp_path / "a.csv").write_text(CSV, encoding="utf-8")
    with pytest.raises(InputError, match="larger than the limit"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("cell", "instances"),
    [
        ("x; y, z;", ("x", "y, z")),
        ("x\ny", ("x", "y")),
        ("x | y | an X", ("x", "y")),
        ("x, 1,000 y", ("x", "1,000 y")),
        ("['x', 'y; z']", ("x", "y; z")),
    ],
)
def test_a_list_in_one_cell_under_the_papers_headers(tmp_path, cell, instances):
    (tmp_path / "a.csv").write_text(f'Concept,Old Definition,Enriched Definition,Examples\nc,o,n,"{cell}"')
    assert read_concepts(tmp_path / "a.csv") == [
        Concept(concept="c", old_definition="o", new_definition="n", instances=instances)
    ]


def test_mixed_list_separators_are_ambiguous(tmp_path):
    (tmp_path / "a.csv").write_text('concept,old_definition,new_definition,instances\nc,o,n,x;y\nd,o,n,"x, y"')
    with pytest.raises(InputError, match=r"row 3, instances.*ambiguous"):
        read_concepts(tmp_path / "a.csv")


WORDS = ["NA", "null", "TRUE", "007", "1e3", "None", "=1+1", "-ase"]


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
        ("utf-8", ["café", "Müller", "µm", "冬"]),
        ("cp1252", ["café", "cafés", "it’s", "Nestlé’s", "5 °C", "µm", "“so”—no"]),
        ("gbk", ["冬", "冬季风", "字符串匹配", "边界—层", "镕铸"]),
    ],
)
def test_a_short_file_with_one_foreign_word_is_not_misread(tmp_path, encoding, words):
    for word in words:
        (tmp_path / "a.csv").write_bytes(f"term,definition,tree\r\n{word},the wind of winter,{{a}}".encode(encoding))
        assert read(tmp_path / "a.csv")[0][0] == word
