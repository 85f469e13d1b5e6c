import json
import math
import random
import re

import pytest
from conftest import evaluate
from stand_ins import ROWS, pin_small_newterm, use_word_counts_as_encoder
from tiny import save_tiny

from trainers.enrich.__main__ import main
from trainers.enrich.measures import compare
from trainers.enrich.report_card import render_report_card
from trainers.enrich.trainer import EnrichTrainer
from trainers.enrich.verdict import state_verdict


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny("gpt2", tmp_path_factory.mktemp("base"))


@pytest.fixture
def train(base, tmp_path, monkeypatch):
    """Gives the run's record."""
    use_word_counts_as_encoder(monkeypatch)

    def run(concepts, more="", out="out"):
        flags = f"--model_name_or_path {base} --output_dir {tmp_path / out} --concepts {concepts} --use_cpu"
        assert main(f"{flags} --objective mem --learning_rate 0.01 --disable_tqdm true {more}".split()) == 0
        return json.loads((tmp_path / out / "enrich_run.json").read_bytes())

    return run


@pytest.mark.parametrize("chat", [False, True])
def test_the_card_has_what_the_tasks_give(train, base, jsonl, tmp_path, chat):
    concepts = jsonl(ROWS)
    record = train(concepts, "--apply_chat_template" if chat else "")
    for moment, model in {"before": base, "after": str(tmp_path / "out")}.items():
        flags = {"model_args": {"pretrained": model}, "device": "cpu", "apply_chat_template": chat}
        for task, names in {"usage": ["auc", "auc_old", "ppl_after_word"], "define": ["acc", "looping"]}.items():
            metrics, _, _ = evaluate("ce-hf", f"conceptenrich_{task}", {"concepts": concepts}, **flags)
            reported = [record[moment][f"{task}_{name}"] for name in names]
            assert reported == pytest.approx([metrics[name] for name in names], rel=1e-3)
    assert record["after"]["own_ppl_after_word"] is None


def test_a_file_of_definitions_alone_is_measured_on_the_frozen_models_text(train, jsonl, tmp_path, capsys):
    rows = [{name: row[name] for name in ("concept", "new_definition")} for row in ROWS]
    record = train(jsonl(rows), "--num_train_epochs 6")
    assert record["after"]["auc"] is None
    assert record["after"]["own_ppl_after_word"] > 2 * record["before"]["own_ppl_after_word"]
    printed, card = capsys.readouterr().out, (tmp_path / "out/report.md").read_text(encoding="utf-8")
    assert "Harmed: " in printed.splitlines()[-1] and "in own text +" in printed.splitlines()[-1]
    assert all(f"| {row['concept']} " in card for row in rows) and "AUC" not in card
    model_card = (tmp_path / "out/README.md").read_text(encoding="utf-8")
    assert printed.splitlines()[-1] in model_card and "cloud" not in model_card
    train(jsonl(rows), "--num_train_epochs 6")
    assert printed.endswith(capsys.readouterr().out)


def test_a_resumed_run_has_the_same_card(train, jsonl, tmp_path, monkeypatch):
    concepts = jsonl([row | {"old_uses": []} for row in ROWS[:2]] + ROWS[2:4])
    train(concepts, out="whole")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(EnrichTrainer, "train", lambda *_, **__: 1 / 0)
        train(concepts)
    train(concepts)
    assert (tmp_path / "out/report.md").read_bytes() == (tmp_path / "whole/report.md").read_bytes()


def test_newterm_is_taught_and_measured_on_its_dev_questions(train, tmp_path, monkeypatch):
    pin_small_newterm(tmp_path / "data", monkeypatch)
    record = train("newterm")
    model = {"model_args": {"pretrained": str(tmp_path / "out")}, "device": "cpu"}
    assert record["after"]["newterm_acc"] == evaluate("ce-hf", "newterm", {"split": "dev"}, **model)[0]["acc"]
    assert (len(record["concepts"]), record["measured_on"]) == (12, "6 dev concepts")


def observe(concepts, skill, loss, seed):
    chance = random.Random(seed)
    keys = [f"c{number}" for number in range(concepts)]
    return {
        "auc": [(key, [[chance.gauss(mean, 1) for _ in range(6)] for mean in (skill, 0)]) for key in keys],
        "usage_ppl_after_word": [(key, (15 * (loss + chance.gauss(0, 0.001)), 15)) for key in keys],
    }


@pytest.mark.parametrize(
    ("concepts", "skill", "rise", "verdict"),
    [
        (30, 3, 1.5, r"Learned: new-sense AUC \+0\.\d+\. Harmed: perplexity after the word \+(49|50)\.\d%\."),
        (30, 1, 1.005, r"No learning is shown\. No harm is shown\."),
        (30, 0, 0.5, r"No learning is shown\. Harmed: new-sense AUC -0\.\d+\."),
        (3, 4, 2, r"Perhaps learned, .*too few.*\. Perhaps harmed, .*too few.* \+(99|100)\.\d%\."),
        (1, 1, 2, r".* Perhaps harmed, .*"),
    ],
)
def test_the_verdict(concepts, skill, rise, verdict):
    changes = compare(observe(concepts, 1, 4, seed=0), observe(concepts, skill, 4 + math.log(rise), seed=2))
    assert re.fullmatch(verdict, state_verdict(changes))


def test_the_worst_concept_comes_first_and_text_stays_in_its_cell():
    before, after = observe(5, 0, 4, seed=0), observe(5, 9, 4, seed=1)
    after["auc"][3] = ("c3", [[0], [1]])
    written = {"answers": ["a | b\n<script>"], "sentences": ["\x1b[2J"]}
    report = {
        "title": "5 test concepts",
        "words": {f"c{number}": f"word|{number}" for number in range(5)},
        "before": {"observations": before, **written},
        "after": {"observations": after, **written},
        "defined": after,
    }
    card = render_report_card(report, most_concepts=2)
    assert card.splitlines()[4].startswith(r"| word\|3") and "The other 3 are in report.md" in card
    assert r"a \| b \<script>" in card and "\x1b" not in card
