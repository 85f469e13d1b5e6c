"""Huge input, full disks, interruptions and two runs at once."""

import errno
import os
import resource
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from results import knowing, save
from test_tdgm import ROWS

from ce_tasks.errors import InputError
from ce_tasks.files import limits
from ce_tasks.files.atomic import write_atomically
from ce_tasks.files.cache import cache_dir
from ce_tasks.files.records import read_records
from ce_tasks.sememe import metrics
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.inventory import Inventory
from ce_tasks.sememe.records import Glossary, Prediction, Term
from lm_eval_concepts.cli import main
from trainers.tdgm import store
from trainers.tdgm.model import TDGM


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"definition": "x" * 100_001}, "line 1, definition: the cell is longer than the limit of 100,000"),
        ({"tree": "{a:" * 51 + "{a}" + "}" * 51}, "deeper than the limit of 50"),
    ],
)
def test_what_is_past_a_limit_is_refused(jsonl, row, message):
    with pytest.raises(InputError, match=message):
        Glossary.read(jsonl([ROWS[0] | row]))


def test_an_answer_may_be_a_megabyte(jsonl):
    assert len(read_records(jsonl([{"id": "a", "output": "{" * 2**20}]), Prediction)[0].output) == 2**20


def test_a_workbook_counts_by_its_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 100_000)
    with pytest.raises(InputError, match="larger than the limit"):
        Glossary.read(tmp_path / "a.xlsx")


@contextmanager
def disk_full_at(size):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_a_broken_write_keeps_the_earlier_file(tmp_path, error):
    (tmp_path / "file").write_text("earlier")
    with pytest.raises(type(error)), write_atomically(tmp_path / "file") as draft:
        draft.write_text("lat")
        raise error
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "earlier")]


def test_what_a_killed_run_left_is_removed_after_a_day(tmp_path):
    old, live, users = (tmp_path / name for name in (f".a.{'0' * 32}.part", f".a.{'1' * 32}.part", ".film.part"))
    old.mkdir(), live.touch(), users.touch()
    for path in (old, users):
        os.utime(path, (0, 0))
    with write_atomically(tmp_path / "b") as draft:
        draft.touch()
    assert {*tmp_path.iterdir()} == {live, users, tmp_path / "b"}


def test_a_full_disk_leaves_no_part_of_a_model_or_a_page(tmp_path, jsonl, capsys):
    save(tmp_path / "r", knowing(0.5), "m", ["conceptenrich"], limit=4)
    commands = [
        ["generate", jsonl([*ROWS[:8], {"term": "a", "definition": "b"}]), "--output", str(tmp_path / "trees.csv")]
    ]
    commands.append(["leaderboard", str(tmp_path / "r"), "--output", str(tmp_path / "page")])
    with disk_full_at(20_000):
        assert [main(command) for command in commands] == [2, 2]
    assert capsys.readouterr().err.count("File too large") == 2
    assert not [
        file for pattern in ("*.part", "*.safetensors", "*.html", "trees.csv") for file in tmp_path.rglob(pattern)
    ]
    assert [main(command) for command in commands] == [0, 0]


def test_two_runs_share_one_training(monkeypatch):
    pool, trainings, real = [Term(**row) for row in ROWS[:8]], [], TDGM.train
    monkeypatch.setattr(TDGM, "train", lambda *arguments: trainings.append(1) or real(*arguments))
    with ThreadPoolExecutor() as runs:
        first, second = runs.map(lambda _: store.trained(pool, "en").analyse(pool[:1])[0].tree, range(2))
    assert first == second and len(trainings) == len(list(cache_dir().rglob("*.safetensors"))) == 1


@pytest.mark.parametrize("command", ["--help", "check CONCEPTS", "score TERMS ANSWERS"])
def test_the_quick_commands_import_nothing_heavy(command, jsonl):
    concept = {"concept": "a", "old_definition": "b", "new_definition": "c", "instances": "d"}
    files = {"CONCEPTS": [concept], "TERMS": ROWS, "ANSWERS": [{"id": ROWS[0]["term"], "output": ""}]}
    words = [jsonl(files[word], f"{word}.jsonl") if word in files else word for word in command.split()]
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    code += "from lm_eval_concepts.cli import main; sys.exit(main())"
    loaded = subprocess.run(
        [sys.executable, "-c", code, *words], capture_output=True, text=True, check=True
    ).stderr.split()
    assert not {"torch", "transformers", "lm_eval", "datasets", "scipy", "pandas"} & {*loaded}


@pytest.mark.parametrize("name", FORMATS)
def test_the_tree_after_a_megabyte_of_brackets_is_found(name):
    golds = Term(**ROWS[0]).golds
    text = "<{[" * 333_333 + "\n\n" + FORMATS[name].write(golds[0]) + "\n" * 120_000
    assert metrics.score(text, golds, Inventory([]), format=name).fractions["triple_f1"] == (4, 4)
