"""What a release wrote opens whole. Each folder of tests/stored is from the commit that it is named for."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import answers, evaluate
from test_leaderboard import unpacked

from lm_eval_concepts.cli import main
from trainers.enrich.__main__ import main as enrich

RELEASES = sorted(folder for folder in (Path(__file__).parent / "stored").iterdir() if (folder / "base").exists())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name, autouse=True)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def holds(new, old):
    """Whether `new` has every value of `old`. A later release may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old, strict=True))
    return new == (pytest.approx(old, abs=1e-9) if isinstance(old, float) else old)


def items(page):
    """Each column's answers by model, in any order."""
    columns = [json.loads(block, parse_int=float)["answers"] for block in unpacked(page) if block]
    return [{model: sorted(json.dumps(one or 0) for one in own) for model, own in column.items()} for column in columns]


@pytest.mark.parametrize("folder", [Path("run"), Path("lm_eval_output")], ids=str)
def test_results_give_the_same_leaderboard_in_place_of_the_old_one(folder):
    old, old_items = json.loads((folder / "leaderboard.json").read_bytes()), items(folder / "index.html")
    assert main(["leaderboard", str(folder)]) == 0
    del old["papers"]  # They are no part of the results.
    assert holds(json.loads((folder / "leaderboard.json").read_bytes()), old)
    assert items(folder / "index.html") == old_items and len(old_items) == len(old["columns"])


def test_a_finished_training_run_is_recognised_and_scores_as_it_reported(capsys):
    before = {file: file.read_bytes() for file in Path("taught").iterdir()}
    flags = "--model_name_or_path base --output_dir taught --concepts concepts.jsonl --use_cpu --use_peft --lora_r 2"
    assert enrich(flags.split()) == 0 and "New-sense AUC" in capsys.readouterr().out
    assert {file: file.read_bytes() for file in before} == before
    model = {"model_args": {"pretrained": "base", "peft": "taught"}, "device": "cpu"}
    metrics, _, _ = evaluate("ce-hf", "conceptenrich", {"concepts": "concepts.jsonl"}, **model)
    assert metrics["auc"] == pytest.approx(json.loads(before[Path("taught/enrich_run.json")])["after"]["auc"])


def test_a_probe_gives_the_scores_that_it_gave(small_vua):
    [samples] = Path("lm_eval_output/base").glob("samples*")
    old = [
        float(score) for line in samples.read_bytes().splitlines() for score, _ in json.loads(line)["filtered_resps"]
    ]
    new = answers("ce-probe", "vua_verb", model_args={"pretrained": "base", "probe": "probe"}, limit=3)
    assert [score for score, _ in new] == pytest.approx(old, abs=1e-4)


def test_a_tree_generator_writes_the_trees_that_it_wrote():
    old = Path("trees.csv").read_bytes()
    assert main(["generate", "new_terms.csv", "--tdgm", "tdgm", "--output", "trees.csv", "--overwrite"]) == 0
    assert Path("trees.csv").read_bytes() == old
