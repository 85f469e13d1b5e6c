"""`defined` as a row of the leaderboard, and the share of the way to it that a taught model has gone."""

import csv
import json
import random
import shutil

import numpy as np
import pytest
from conftest import Scripted, evaluate
from playwright.sync_api import expect, sync_playwright
from results import knowing, save
from stand_ins import ROWS, pin_small_newterm, use_word_counts_as_encoder
from test_runner import board, ce_run, orders  # noqa: F401
from tiny import save_adapter, save_tiny

from ce_tasks.errors import InputError
from ce_tasks.leaderboard.board import build
from ce_tasks.stats.comparison import gap_closed
from ce_tasks.stats.intervals import ratio
from lm_eval_concepts.cli import main

DEFINED = {"defined": True}


def taught_from(base, folder):
    folder.mkdir()
    settings = {"seed": 1, "model_name_or_path": base, "apply_chat_template": False}
    (folder / "enrich_run.json").write_text(json.dumps({"settings": settings}))
    return str(folder)


def test_defined_gives_the_prompts_of_conceptenrich_defined_and_reaches_the_questions():
    def list_prompts(task, metadata=None):
        model = Scripted()
        evaluate(model, task, metadata, limit=2)
        return [request.args[0] for request in model.requests]

    assert list_prompts("conceptenrich", DEFINED) == list_prompts("conceptenrich_defined")
    for task in ("conceptenrich_yesno", "conceptenrich_gen"):
        for bare, informed in zip(list_prompts(task), list_prompts(task, DEFINED), strict=True):
            assert informed.startswith('Here "') and informed.endswith(f". {bare}")
    with pytest.raises(InputError, match="'defined' has no effect here"):
        list_prompts("conceptenrich_defined", {"defined": False})


def test_the_gap_is_between_two_runs_of_the_model_that_was_taught(tmp_path, capsys):
    runs = [
        ("org/base", 0.1, None),
        ("org/base", 0.9, DEFINED),
        (taught_from("org/base", tmp_path / "taught"), 0.4, None),
        (taught_from("org/other", tmp_path / "stranger"), 0.4, None),
        ("org/large", 0.5, None),
    ]
    for seed, (name, skill, metadata) in enumerate(runs):
        save(tmp_path / "r", knowing(skill, seed), name, ["conceptenrich"], metadata, limit=30)
    assert main(["leaderboard", str(tmp_path / "r")]) == 0 and "Gap closed" in capsys.readouterr().out
    [column] = build(tmp_path / "r").board.columns
    auc = {row.model: row.scores["auc"].value for row in column.rows}
    gaps = {row.model: row.gap_closed.value for row in column.rows if row.gap_closed}
    share = (auc["taught"] - auc["org/base"]) / (auc["org/base, defined"] - auc["org/base"])
    assert gaps == {"org/base": 0, "taught": pytest.approx(share), "org/base, defined": 1}
    assert len(column.differences["auc"]) == 10
    listed = csv.DictReader((tmp_path / "r/leaderboard.csv").read_text(encoding="utf-8-sig").splitlines())
    [row] = [row for row in listed if (row["model"], row["metric"]) == ("taught", "gap_closed")]
    assert float(row["low"]) < share < float(row["high"])


def test_a_definition_that_does_not_help_leaves_no_gap(tmp_path):
    for seed, (name, metadata) in enumerate([("b", None), ("b", DEFINED), (taught_from("b", tmp_path / "t"), None)]):
        save(tmp_path / "r", knowing(0.3, seed), name, ["conceptenrich"], metadata, limit=10)
    built = build(tmp_path / "r").board
    assert not built.columns[0].has_gaps and "there is no gap to close" in built.notes[0]


def test_the_gaps_interval_covers_the_true_share():
    chance, covered = np.random.default_rng(0), []
    for _ in range(300):
        ease = chance.uniform(-0.15, 0.15, 100)
        models = [[ratio([(right, 6) for right in chance.binomial(6, skill + ease)])] for skill in (0.5, 0.2, 0.8)]
        closed = gap_closed(*models)
        covered.append(abs(closed.value - 0.5) < closed.margin)
    assert 0.92 < np.mean(covered) < 0.98


def test_a_config_runs_a_defined_model_on_the_tasks_that_take_it(ce_run, orders, tmp_path):  # noqa: F811
    save_adapter(save_tiny("llama", tmp_path / "base"), tmp_path / "tuned")
    tasks = ["conceptenrich_invented", "conceptenrich_defined", "conceptenrich_usage"]
    config = {"tasks": tasks, "limit": 2, "options": {"concepts": "invented"}}
    assert ce_run(models=["base", {"model": "base", "defined": True}], **config)[0] == 0
    assert {task: {*rows} for task, rows in board(tmp_path).items()} == {
        "conceptenrich_invented": {"ce-baseline", "base", "base, defined"},
        "conceptenrich_defined": {"ce-baseline", "base"},
        "conceptenrich_usage": {"ce-baseline", "base", "base, defined"},
    }
    titles = [column.title for column in build(tmp_path / "out").board.columns]
    assert ["set invented" in title for title in titles] == [True, False, True]
    orders.clear()
    assert ce_run(models=["base"], **config | {"tasks": tasks[2:], "options": DEFINED | config["options"]})[0] == 0
    assert orders == [] and {*board(tmp_path)["conceptenrich_usage"]} == {"ce-baseline", "base, defined"}

    for entry in ({"model": "ce-baseline"}, {"model": "base", "tasks": tasks}):
        status, printed = ce_run(models=[entry | DEFINED], **config)
        assert status == 2 and "`defined` has no effect on" in printed


@pytest.fixture
def all_measures(tmp_path, jsonl, monkeypatch):
    """A leaderboard of three models on the usage, define and newterm tasks."""
    use_word_counts_as_encoder(monkeypatch)
    pin_small_newterm(tmp_path / "data", monkeypatch)

    def skilled(skill, loss):
        chance = random.Random(skill)

        def answer(request):
            doc, item = request.doc, request.idx // 2
            if request.request_type == "generate_until":
                return doc["new_definition"] if skill else "it is what it is what it is"
            if "choices" not in doc and item >= len(doc["items"]):
                return -5 * (loss + chance.random() / 10)
            is_right = item == doc["target"] if "choices" in doc else doc["items"][item]["label"] == "positive"
            return 0.0 if request.idx % 2 else chance.gauss(skill * is_right, 1)

        return Scripted(answer)

    tasks, options = ["conceptenrich_usage", "conceptenrich_define", "newterm"], {"concepts": jsonl(ROWS)}
    save(tmp_path / "r", skilled(0, 3), "base", tasks, options)
    save(tmp_path / "r", skilled(9, 4), "base", tasks, options | DEFINED)
    save(tmp_path / "r", skilled(1, 6), taught_from("base", tmp_path / "taught"), tasks, options)
    assert main(["leaderboard", str(tmp_path / "r")]) == 0
    return tmp_path / "r"


def test_a_perplexity_is_not_in_points_and_lower_ranks_first(all_measures):
    define, usage, newterm = build(all_measures).board.columns
    perplexities = {row.model: row.scores["ppl_after_word"] for row in usage.rows}
    assert [perplexities[name].rank for name in ("base", "base, defined", "taught")] == [[1, 1], [2, 2], [3, 3]]
    assert perplexities["base"].value == pytest.approx(np.exp(3.05), rel=0.03)
    assert f"| {perplexities['base'].value:.1f} ± " in (all_measures / "leaderboard.md").read_text(encoding="utf-8")
    assert {row.model: row.scores["looping"].rank for row in define.rows}["base"] == [3, 3]
    assert newterm.rows[0].groups["new_phrase"]["acc"].value == 1


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_page_shows_the_gap_the_perplexity_and_the_answers(all_measures):
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        faults = []
        page.on("pageerror", lambda fault: faults.append(fault))
        page.goto((all_measures / "index.html").as_uri())
        page.locator("#items summary").first.click()
        expect(page.locator("#items pre").first).to_contain_text("program")
        page.select_option("#task", "conceptenrich_usage")
        expect(page.locator("#scores thead")).to_contain_text("Gap closed")
        page.select_option("#metric", "ppl_after_word")
        expect(page.locator("#scores tbody tr").first).to_contain_text("base121.")
        expect(page.locator("#differences tbody tr").first.locator(".good")).to_have_count(2)
        page.select_option("#task", "newterm")
        page.locator("#items summary", has_text="testword").first.click()
        expect(page.locator("#items pre").first).to_contain_text("outcome")
        assert not faults
