import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ce_tasks.concepts.articles import with_article
from ce_tasks.concepts.records import read_concepts
from ce_tasks.errors import InputError
from ce_tasks.files.list_cells import ListStyle, split_list
from trainers.enrich.texts import Sense

THREE = ("Heroku", "Azure", "Dropbox")


@pytest.fixture
def instances(tmp_path):
    """The lists of a file with these cells, under the paper's headers."""

    def read(*cells):
        with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
            rows = [(f"c{number}", "o", "n", cell) for number, cell in enumerate(cells)]
            csv.writer(file).writerows([("Concept", "Old Definition", "Enriched Definition", "Examples"), *rows])
        return [concept.instances for concept in read_concepts(tmp_path / "a.csv")]

    return read


@pytest.mark.parametrize(
    "cell",
    [
        "Heroku; Azure; Dropbox;",
        "Heroku | Azure | Dropbox | the dropbox",
        "Heroku\r\nAzure\r\n\r\nDropbox",
        "Heroku_x000D_\nAzure_x000D_\nDropbox",
        r"Heroku\nAzure<br>Dropbox",
        "Heroku, Azure,\nDropbox",
        "Heroku, Azure, and Dropbox.",
        "Heroku; Azure; or Dropbox.",
        "Heroku, Azure, Dropbox, etc.",
        "Heroku, Azure, Dropbox etc.",
        "e.g. Heroku; Azure; Dropbox...",
        "例如：Heroku、Azure、Dropbox等",
        "Examples:\n- Heroku\n- Azure\n- Dropbox",
        "1、Heroku 2、Azure 3、Dropbox",
        "①Heroku ②Azure ③Dropbox",
        "1.Heroku\n2.Azure\n3.Dropbox",
        "-Heroku\n-Azure\n-Dropbox",
        "a) Heroku\nb) Azure\nc) Dropbox",
        "\uf0b7 Heroku\n\uf0b7 Azure\n\uf0b7 Dropbox",
        "{Heroku,Azure,Dropbox}",
        "Heroku、Azure、Dropbox。",
        "- Heroku\n- Azure\n- Dropbox",
        "- Heroku; - Azure; - Dropbox",
        "* Heroku,\n* Azure,\n* Dropbox.",
        "• Heroku • Azure • Dropbox",
        "1. Heroku\n2. Azure\n3. Dropbox",
        "(1) Heroku (2) Azure (3) Dropbox",
        '"Heroku", "Azure", "Dropbox"',
        "['Heroku' 'Azure'\n 'Dropbox']",
        "('Heroku', 'Azure', 'Dropbox')",
        "[np.str_('Heroku'), np.str_('Azure'), None, np.str_('Dropbox')]",
        "array(['Heroku', 'Azure', 'Dropbox'], dtype=object)",
        'c("Heroku", "Azure", "Dropbox")',
    ],
)
def test_ways_to_write_one_list(instances, cell):
    assert instances(cell) == [THREE]


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("x; y, z;", ("x", "y, z")),
        ("x, 1,000 y", ("x", "1,000 y")),
        ("['x', 'y; z']", ("x", "y; z")),
        ("Google, Apple, Inc.", ("Google", "Apple, Inc.")),
        ("Paris; Washington, D.C.", ("Paris", "Washington, D.C.")),
        ("Azure (Microsoft, 2010), Heroku", ("Azure (Microsoft, 2010)", "Heroku")),
        ("AT&amp;T; R&D; salt and pepper", ("AT&T", "R&D", "salt and pepper")),
        ("- Paris, Texas\n- Google\n  Drive", ("Paris, Texas", "Google Drive")),
        ("-ase; -40 °C; .NET; 3.5 mm jack", ("-ase", "-40 °C", ".NET", "3.5 mm jack")),
        ("自由、平等", ("自由", "平等")),
        ("-ase\n-ose", ("-ase", "-ose")),
        ("- Heroku", ("Heroku",)),
        ("[1984, 007]", ("1984", "007")),
    ],
)
def test_what_belongs_to_an_item_stays(instances, cell, items):
    assert instances(cell) == [items]


@pytest.mark.parametrize(
    "cells",
    [("x;y", "x, y"), ("x\ny", "x, y"), ("x", "a, b\nc, d"), ("x", "a, b and c"), ("x", "甲、乙和丙"), ("x", "a / b")],
)
def test_ambiguous_cells_are_refused(instances, cells):
    with pytest.raises(InputError, match=r"row 3, instances.*ambiguous"):
        instances(*cells)


def test_the_files_other_cells_settle_what_a_comma_means(instances):
    assert instances("x\ny", "Paris, Texas\nRome") == [("x", "y"), ("Paris, Texas", "Rome")]
    assert instances("a, b,\nc", "d, e", "['f; g']") == [("a", "b", "c"), ("d", "e"), ("f; g",)]


def test_items_that_would_be_lost_are_refused(instances, tmp_path):
    with pytest.raises(InputError, match="write a list as"):
        instances(str(np.array([f"item {number}" for number in range(2000)])))
    (tmp_path / "a.csv").write_text(
        "concept,old_definition,new_definition,instances,Unnamed: 4,\nc,o,n,Heroku,Azure,Dropbox"
    )
    with pytest.raises(InputError, match="row 2, instances: 'Azure' stands beside the list"):
        read_concepts(tmp_path / "a.csv")


@given(st.lists(st.text("ab '\",;\\/[]云😀\n", min_size=1), max_size=5))
def test_a_printed_list_comes_back(items):
    for printed in (json.dumps(items), repr(items), str(np.array(items, dtype=object)), repr(list(np.array(items)))):
        assert split_list(printed, ListStyle(False, False)) == items


@pytest.mark.parametrize(
    "phrase",
    [
        *("a user", "an hour", "an MP3", "a URL", "an LLM", "a NASA rover", "a SIM", "an mRNA", "an X-ray", "a U-boat"),
        *("an 8-track", "an 18-wheeler", "a 180", "a 3D printer", "an éclair", "a euro", "a one-liner", "an heir"),
        *(
            "a unicorn",
            "an uninstaller",
            "an umbrella",
            "an upset",
            "a utility",
            "an e-bike",
            "an iPad",
            "a gym",
            "an RFID tag",
            "an FPGA",
            "an Uber",
        ),
        *("a bus", "a virus", "a lens", "an analysis", "a class", "a bird of paradise", "a bag of words", "an OS"),
    ],
)
def test_the_article_goes_by_sound(phrase):
    assert with_article(phrase.split(" ", 1)[1]) == phrase


@pytest.mark.parametrize("word", ["cookies", "云", "облако", "APIs", "mice", "software", "terms of service", "🔥"])
def test_a_word_that_takes_no_article_stands_in_quotes(word):
    assert Sense(word, "", "", "").fill("{A_word} is not {a_word}") == f'"{word}" is not "{word}"'


def test_a_concept_keeps_its_own_article():
    assert Sense("the cloud", "", "", "").fill("{A_word} is {a_word}") == "The cloud is the cloud"
