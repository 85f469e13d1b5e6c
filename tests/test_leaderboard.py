import base64
import csv
import json
import os
import re
import shutil
import subprocess
import zlib
from itertools import pairwise

import pytest
from conftest import Scripted, evaluate
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright
from results import knowing, save

from ce_tasks.concepts.records import read_concepts, taught_key
from ce_tasks.leaderboard.board import build
from lm_eval_concepts.cli import main

CONCEPTS, TREES = ["conceptenrich"], ["sememe_quintuple"]
NASTY = ["<script>alert(1)<\\script>", "=1+1", "a|b", "50%_x", "[red]*x* `y` \x1b[2J"]


def rows(board, column=0):
    return {row.model: row for row in board.columns[column].rows}


def test_a_tiny_sample_claims_no_certainty_and_no_impossible_range(tmp_path):
    save(tmp_path, Scripted(), "mute", TREES, limit=2)
    save(tmp_path, knowing(0.5), "some", TREES, limit=2)
    by_model = rows(build(tmp_path).board)
    assert {(score.value, score.margin) for score in by_model["mute"].scores.values()} == {(0, None)}
    assert any(score.margin == max(score.value, 1 - score.value) for score in by_model["some"].scores.values())


def test_scores_ranks_and_differences(tmp_path):
    for seed, (name, skill) in enumerate({"org/weak": 0.0, "good": 0.6, "also good": 0.6}.items()):
        file = save(tmp_path, knowing(skill, seed), name, CONCEPTS + TREES, limit=60)
    board, _ = build(tmp_path)
    assert not board.notes
    reported = json.loads(file.read_text())["results"]
    for at, column in enumerate(board.columns):
        metric, by_model = column.metrics[0], rows(board, at)
        assert {name: row.scores[metric].rank for name, row in by_model.items()} == {
            "good": [1, 2],
            "also good": [1, 2],
            "org/weak": [3, 3],
        }
        score = by_model["also good"].scores[metric]
        assert score.value == reported[column.task][f"{metric},none"]
        assert score.margin == pytest.approx(2.05 * reported[column.task][f"{metric}_stderr,none"], rel=0.03)
    assert (
        rows(board, 1)["also good"].groups["electric"]["first_f1"].value == reported[TREES[0]]["first_f1_electric,none"]
    )
    curve = rows(board)["good"].roc
    area = sum((x - u) * (y + v) / 2 for (u, v), (x, y) in pairwise(curve))
    assert area == pytest.approx(rows(board)["good"].scores["auc"].value, abs=0.003)


def test_runs_that_differ_never_share_a_column(tmp_path, jsonl):
    terms = jsonl([{"term": name, "definition": "a thing", "tree": "{a}"} for name in "abcd"])
    fixed = {"examples": "fixed"}
    ways = [
        {},
        {"limit": 5},
        {"num_fewshot": 2},
        {"metadata": fixed | {"cot": False}},
        {"metadata": fixed | {"terms": terms}},
        {"system_instruction": "Be exact."},
        {"gen_kwargs": {"max_gen_toks": 9}},
        {"limit": None, "samples": {TREES[0]: [4, 5, 6, 7]}},
        {},
    ]
    files = [
        save(tmp_path, knowing(0.5, at), f"m{at}", TREES, **{"limit": 4, "metadata": fixed} | way)
        for at, way in enumerate(ways)
    ]
    assert sorted(len(column.rows) for column in build(tmp_path).board.columns) == [1] * 7 + [2]
    files[-1].write_text(files[-1].read_text().replace('"version": 3', '"version": 2'))
    assert len({column.title for column in build(tmp_path).board.columns}) == 9


def trained(folder, seed, concepts=None, objective="mem"):
    folder.mkdir()
    settings = {"seed": seed, "objective": objective, "apply_chat_template": False}
    (folder / "enrich_run.json").write_text(
        json.dumps({"settings": settings} | ({"concepts": concepts} if concepts else {}))
    )
    return str(folder)


def test_seeds_share_a_row_and_training_on_the_benchmark_is_marked(tmp_path):
    taught = [taught_key(row.concept, row.new_definition) for row in read_concepts()[:1]]
    models = [trained(tmp_path / f"mem-{seed}", seed, taught) for seed in (1, 2)]
    models += [trained(tmp_path / "elsewhere", 1, ["other"], "a"), trained(tmp_path / "unlisted", 1, None, "b")]
    for at, model in enumerate(models):
        save(tmp_path / "r", knowing(0.2 if at % 2 == 0 else 0.8, at), model, CONCEPTS, limit=30)
    board, _ = build(tmp_path / "r")
    assert board.trained == ["mem-*", "unlisted"] and rows(board)["mem-*"].seeds == 2
    assert rows(board)["mem-*"].scores["auc"].margin > 5 * rows(board)["elsewhere"].scores["auc"].margin
    os.utime(tmp_path / "unlisted" / "enrich_run.json")
    assert build(tmp_path / "r").board.notes == [
        "The folder of unlisted is gone or has changed, so how it was trained is not known."
    ]


def test_rows_by_setup_and_reruns(tmp_path):
    for seed, (tasks, flags) in enumerate([(CONCEPTS, {}), (TREES, {"apply_chat_template": True}), (CONCEPTS, {})]):
        model = knowing(0.5, seed)
        model.chat_template = lambda _: ""
        save(tmp_path, model, {"pretrained": "m", "dtype": "bfloat16"}, tasks, limit=4, **flags)
    board, _ = build(tmp_path)
    assert [rows(board, at)["m"].setup for at in (0, 1)] == ["bfloat16", "chat template, bfloat16"]
    assert "m has a later run of conceptenrich" in board.notes[0]
    save(tmp_path, knowing(0.5, 5), {"pretrained": "m", "dtype": "bfloat16"}, TREES, limit=4)
    assert rows(build(tmp_path).board, 1).keys() == {"m", "m (chat template)"}


def test_identical_models_missing_samples_and_damaged_files(tmp_path, capsys):
    def add(name, seed, **flags):
        return save(tmp_path, knowing(0.5, seed), name, CONCEPTS, limit=10, **flags)

    add("base", 0), add("adapter", 0), add("bare", 1, log_samples=False)
    cut, broken, swapped = add("cut", 2), add("broken", 3), add("swapped", 4)
    samples = next(cut.parent.glob("samples*"))
    shutil.copy(samples, next(swapped.parent.glob("samples*")))
    samples.write_bytes(b"".join(samples.read_bytes().splitlines(keepends=True)[:5]))
    broken.write_bytes(broken.read_bytes()[:300])
    for at, text in enumerate(["[]", "{}", "", json.dumps(json.loads(cut.read_text()) | {"results": {}})]):
        (tmp_path / f"results_{at}.json").write_text(text)
    assert main(["leaderboard", str(tmp_path), "--output", str(tmp_path / "out")]) == 0
    printed = capsys.readouterr().out
    assert printed.count("is damaged and was skipped") == 7 and broken.name in printed and "it has 5 of 10" in printed
    assert "base and adapter have identical item scores" in printed and "no samples for bare, cut, swapped" in printed
    scores = {name: row.scores["auc"] for name, row in rows(build(tmp_path).board).items()}
    assert (
        len(scores) == 5 and scores["bare"].rank is None and scores["bare"].margin > 0 and scores["base"].rank == [1, 2]
    )


def test_no_results_and_a_strangers_page_are_refused(tmp_path, capsys):
    assert main(["leaderboard", str(tmp_path)]) == 2 and "no results" in capsys.readouterr().err
    save(tmp_path, knowing(0.5), "m", CONCEPTS, limit=1)
    assert main(["leaderboard", str(tmp_path)]) == main(["leaderboard", str(tmp_path)]) == 0
    (tmp_path / "index.html").write_text("mine")
    assert main(["leaderboard", str(tmp_path)]) == 2 and (tmp_path / "index.html").read_text() == "mine"


def test_samples_without_groups_format_or_tree_still_open(tmp_path):
    """As version 1 of the sememe tasks wrote them."""
    samples = next(save(tmp_path, knowing(1), "m", TREES, limit=8).parent.glob("samples*"))
    current = build(tmp_path)
    lines = [json.loads(line) for line in samples.read_bytes().splitlines()]
    for line in lines:
        del line["doc"]["groups"], line["doc"]["format"], line["doc"]["source"], line["parsed"][2]
    samples.write_text("".join(json.dumps(line) + "\n" for line in lines))
    board, items = build(tmp_path)
    assert items == current.packed_items and rows(board)["m"].scores == rows(current.board)["m"].scores


@pytest.fixture
def hostile(tmp_path, jsonl, small_vua, capsys):
    terms = [
        {"term": name, "definition": "</script><img src=x>", "tree": "{tool|用具:modifier={big|大}}", "domain": "<b>"}
        for name in NASTY
    ]
    options = {"terms": jsonl(terms), "examples": "fixed"}
    for at, name in enumerate(NASTY):
        arguments = {"pretrained": name, "token": "hf_SECRET", "cache_dir": "/home/SECRET"}
        save(tmp_path / "r", knowing(at / 5, at), arguments, [*CONCEPTS, "vua_verb", "vua_verb_gen"], limit=30)
        answer = "</script><script>alert(1)</script><0,tool,none,-1,root>" + "<1,small|小,modifier,0,tool>" * at
        save(tmp_path / "r", Scripted(lambda _, answer=answer: answer), arguments, TREES, options)
    assert main(["leaderboard", str(tmp_path / "r"), "--output", str(tmp_path / "out")]) == 0
    return tmp_path / "out"


def unpacked(page):
    blocks = re.findall(r'id="packed-\d+">([^<]*)', page.read_text(encoding="utf-8"))
    return [zlib.decompress(base64.b64decode(block)).decode() if block else "" for block in blocks]


def test_text_stays_text_and_arguments_stay_out(hostile, capsys):
    names = [name.replace("\x1b", "") for name in NASTY]
    assert main(["leaderboard", str(hostile.parent / "r"), "--output", str(hostile)]) == 0
    texts = {file.suffix: file.read_text(encoding="utf-8-sig") for file in hostile.iterdir()} | {
        "": capsys.readouterr().out
    }
    assert len(texts) == 6 and not any(
        "SECRET" in text or "\x1b" in text or str(hostile.parent) in text for text in texts.values()
    )
    assert all(name in texts[""] for name in names)
    assert {row["model"] for row in json.loads(texts[".json"])["columns"][0]["rows"]} == {*names}
    assert {row["model"] for row in csv.DictReader(texts[".csv"].splitlines())} == {*names} - {"=1+1"} | {"'=1+1"}
    cells = [
        token.children for token in MarkdownIt("gfm-like", {"linkify": False}).parse(texts[".md"]) if token.children
    ]
    assert {part.type for cell in cells for part in cell} == {"text"} and {*names} <= {
        cell[0].content for cell in cells
    }
    assert all(
        name in texts[".tex"]
        for name in (r"50\%\_x &", r"a\textbar{}b &", r"\textless{}\textbackslash{}script", "{[}red]")
    )

    assert "They" in "".join(unpacked(hostile / "index.html"))
    assert main(["leaderboard", str(hostile.parent / "r"), "--output", str(hostile), "--no_third_party_text"]) == 0
    assert [bool(block) for block in unpacked(hostile / "index.html")] == [True, False, False, False]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_and_fits_the_page(hostile):
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{leaderboard}\end{document}"
    done = subprocess.run(["pdflatex", "-halt-on-error", paper], cwd=hostile, capture_output=True, input=b"")
    assert done.returncode == 0 and not re.search(rb"Overfull .hbox \(\d\d", done.stdout), done.stdout[-1500:]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_page_in_a_browser(hostile):
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 375, "height": 700}
        )
        faults, requests = [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((hostile / "index.html").as_uri())

        names = page.locator("#overview tbody th")
        expect(names.first).to_contain_text("[red]*x*")
        page.locator("#overview thead button").nth(1).focus()
        page.keyboard.press("Enter"), page.keyboard.press("Enter")
        expect(names.first).to_have_text(NASTY[0])
        expect(page.locator("#roc ul li")).to_have_count(5)
        assert page.locator("#differences td.good").count() == page.locator("#differences td.bad").count() > 0
        page.fill("#filter", "A|B")
        expect(names).to_have_text(["a|b"])
        page.fill("#filter", "no such model")
        expect(names).to_have_count(0)
        page.fill("#filter", "")

        for task in (1, 2):
            page.select_option("#task", index=task)
            page.fill("#search", "grasp")
            expect(page.locator("#items mark").first).to_have_text("grasp")
        page.fill("#search", "")
        page.select_option("#second", index=4)
        page.check("#disagree")
        disputed = page.locator("#items details")
        assert (
            0
            < disputed.count()
            == disputed.locator("summary .good").count()
            == disputed.locator("summary .bad").count()
        )

        page.select_option("#task", index=3)
        page.select_option("#first", "=1+1")
        page.select_option("#second", NASTY[0])
        page.fill("#search", "50%")
        page.locator("#items summary").press("Enter")
        expect(page.locator(".trees").first.locator(".bad")).to_have_text(["− modifier big|大", "+ modifier small|小"])
        expect(page.locator(".trees").first.locator("li").last.locator("xpath=ancestor::li")).to_contain_text(
            "tool|用具"
        )
        expect(page.locator("#items pre").first).to_contain_text("</script><script>alert(1)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert not faults and requests == [page.url] and not page.locator("img, b b, th b").count()


@pytest.mark.parametrize("name", ["./model", "../model", ".hidden"])
def test_a_model_whose_name_starts_with_a_dot_has_its_row(tmp_path, name):
    file = save(tmp_path, knowing(0.5), name, CONCEPTS, limit=2)
    shutil.copytree(file.parent, tmp_path / f".draft.{'0' * 32}.part")
    board, _ = build(tmp_path)
    assert len(board.columns[0].rows) == 1 and not any("later run" in note for note in board.notes)


def test_samples_in_another_order_pair_the_same_concepts(tmp_path):
    def by_item(request):
        return 0.0 if request.idx % 2 else float(len(request.args[1]))

    for name, order in {"sorted": [2, 5, 9, 11], "shuffled": [9, 2, 11, 5]}.items():
        file = save(tmp_path, Scripted(by_item), name, CONCEPTS, samples={"conceptenrich": order})
    [samples] = file.parent.glob("samples*")
    lines = [json.loads(line) for line in samples.read_bytes().splitlines()]
    everything = evaluate(Scripted(), "conceptenrich", limit=12)[1]
    assert [line["doc"] for line in lines] == [everything[line["doc_id"]]["doc"] for line in lines]
    # As 0.2.0 logged them: the documents in the split's order, under the ids in the user's.
    misnumbered = zip(sorted(lines, key=lambda line: line["doc_id"]), [9, 2, 11, 5], strict=True)
    for content in (samples.read_text(), "".join(json.dumps(line | {"doc_id": n}) + "\n" for line, n in misnumbered)):
        samples.write_text(content)
        [difference] = build(tmp_path).board.columns[0].differences["auc"]
        assert (difference.value, difference.margin) == (0, 0)


@pytest.mark.parametrize("name", ["leaderboard.tex", "leaderboard.md", "leaderboard.csv", "leaderboard.json"])
def test_a_users_file_is_never_replaced(tmp_path, name, capsys):
    save(tmp_path, knowing(0.5), "m", CONCEPTS, limit=2)
    (tmp_path / name).write_text("mine")
    assert main(["leaderboard", str(tmp_path)]) == 2 and name in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "mine" and not (tmp_path / "index.html").exists()


def test_a_table_that_was_edited_is_not_replaced(tmp_path, capsys):
    save(tmp_path, knowing(0.5), "m", CONCEPTS, limit=2)
    assert main(["leaderboard", str(tmp_path)]) == 0
    with (tmp_path / "leaderboard.tex").open("a") as file:
        file.write("% mine")
    assert main(["leaderboard", str(tmp_path)]) == 2 and "leaderboard.tex was edited" in capsys.readouterr().err


@pytest.mark.parametrize("task", ["sememe_quintuple", "my_variant"])
def test_third_party_text_goes_by_the_data_and_not_the_name(tmp_path, task, third_party_data, capsys):
    variant = tmp_path / "variant.yaml"
    variant.write_text(f"include: _sememe_yaml\ntask: {task}\ndataset_kwargs: {{source: hownet}}")
    save(tmp_path / "r", knowing(0.5), "m", [task], limit=2, include_path=tmp_path)
    command = ["leaderboard", str(tmp_path / "r"), "--no_third_party_text"]
    assert main(command) == 2 and "would be published with the page" in capsys.readouterr().err
    assert main([*command, "--output", str(tmp_path / "page")]) == 0
    assert unpacked(tmp_path / "page/index.html") == [""]


@pytest.mark.parametrize("log_samples", [True, False])
def test_unanswered_items_stand_beside_the_score(tmp_path, log_samples, capsys):
    def half_silent(request):
        if request.request_type == "loglikelihood":
            return float("nan") if request.idx // 2 % 2 else 1.0
        return "" if (request.doc_id if "target" in request.doc else request.idx) % 2 else "Yes <0,a,none,-1,root>"

    save(
        tmp_path, Scripted(half_silent), "m", [*CONCEPTS, "conceptenrich_gen", *TREES], limit=2, log_samples=log_samples
    )
    assert main(["leaderboard", str(tmp_path)]) == 0
    assert [column.rows[0].answered for column in build(tmp_path).board.columns] == pytest.approx([0.5] * 3, abs=0.03)
    texts = [capsys.readouterr().out, *((tmp_path / f"leaderboard.{end}").read_text() for end in ("md", "tex", "csv"))]
    assert all(text.count("% unanswered") >= 3 for text in [*texts, (tmp_path / "index.html").read_text()])
