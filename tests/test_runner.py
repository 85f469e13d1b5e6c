import json
import subprocess

import pytest
import yaml
from tiny import save_adapter, save_tiny

from ce_adapters.runner import schedule, worker
from ce_tasks.cli import main


@pytest.fixture
def ce_run(tmp_path, capfd):
    def run(**config):
        (tmp_path / "models.yaml").write_text(
            config.get("text") or yaml.safe_dump({"tasks": ["conceptenrich"], "limit": 6} | config)
        )
        return main(["run", str(tmp_path / "models.yaml"), "--output", str(tmp_path / "out")]), capfd.readouterr().err

    return run


@pytest.fixture
def orders(monkeypatch):
    """The workers run in this process, which saves starting Python for each."""
    given = []

    def in_process(command, input, **_):
        given.append(json.loads(input))
        return subprocess.CompletedProcess(command, worker.evaluate(given[-1]))

    monkeypatch.setattr(schedule, "subprocess", type("Fake", (), {"run": staticmethod(in_process)}))
    return given


def board(tmp_path):
    columns = json.loads((tmp_path / "out" / "leaderboard.json").read_text(encoding="utf-8"))["columns"]
    return {column["task"]: {row["model"]: row for row in column["rows"]} for column in columns}


def test_one_models_failure_does_not_lose_the_others(ce_run, tmp_path):
    save_tiny("gpt2", tmp_path / "good"), save_tiny("gpt2", tmp_path / "bad")
    (tmp_path / "bad" / "model.safetensors").write_bytes(b"cut")
    status, printed = ce_run(models=["bad", "good"], baselines=False)
    assert status == 1 and "tried again next time: bad" in printed
    assert board(tmp_path)["conceptenrich"].keys() == {"good"}


def test_only_new_work_is_run(ce_run, orders, tmp_path):
    base = save_tiny("llama", tmp_path / "base")
    save_adapter(base, tmp_path / "one"), save_adapter(base, tmp_path / "two", seed=1)
    models = ["base", {"name": "tuned", "model": ["one", "two"]}]

    def ran(**config):
        orders.clear()
        assert ce_run(**{"models": models} | config)[0] == 0
        return [
            (order["arguments"].get("peft", order["back_end"]).split("/")[-1], len(order["jobs"])) for order in orders
        ]

    assert ran() == [("ce-baseline", 1), ("ce-hf", 1), ("one", 1), ("two", 1)]
    before = board(tmp_path)["conceptenrich"]
    assert {name: row["seeds"] for name, row in before.items()} == {"ce-baseline": 1, "base": 1, "tuned": 2}
    assert ran() == ran(models=[{"model": "base", "name": "renamed", "args": {"batch_size": 4}}]) == []
    assert board(tmp_path)["conceptenrich"].keys() == {"ce-baseline", "renamed"}
    save_adapter(base, tmp_path / "two", seed=2)
    assert ran() == [("two", 1)]
    after = board(tmp_path)["conceptenrich"]
    assert after["tuned"]["seeds"] == 2 and after["tuned"]["scores"] != before["tuned"]["scores"]
    tasks = [
        "conceptenrich",
        {"task": "conceptenrich", "options": {"split": "dev"}},
        {"task": "conceptenrich", "limit": 3},
    ]
    assert ran(models=["base"], tasks=tasks) == [("ce-baseline", 2), ("ce-hf", 2)]
    for file in (tmp_path / "out").rglob("samples*"):
        file.write_text("")
    assert ran(models=["base"]) == [("ce-baseline", 1), ("ce-hf", 1)]


def test_changed_data_is_run_again_and_a_full_disk_leaves_nothing(ce_run, orders, tmp_path, jsonl, monkeypatch):
    def run(word):
        rows = [
            {"concept": name, "old_definition": "o", "new_definition": word, "instances": [name * 2]} for name in "abc"
        ]
        jsonl(rows, "own.jsonl")
        return ce_run(models=["ce-baseline"], options={"concepts": "own.jsonl"})

    assert [run(word)[0] for word in ("aa", "aa", "bb")] == [0, 0, 0] and len(orders) == 2
    monkeypatch.setattr("lm_eval.loggers.EvaluationTracker.save_results_samples", lambda *_: None)
    status, printed = run("cc")
    assert status and "Is the disk full?" in printed and len(list((tmp_path / "out" / "runs").glob("*/results*"))) == 2


def test_an_api_gets_the_written_tasks(ce_run, orders, tmp_path, monkeypatch):
    answer = {"choices": [{"index": 0, "message": {"content": "Yes"}}]}
    monkeypatch.setattr("lm_eval.models.api_models.TemplateAPI.model_call", lambda *_, **__: answer)
    api = {
        "model": "big",
        "base_url": "http://127.0.0.1/unused",
        "key_variable": "OWN_KEY",
        "args": {"num_concurrent": 1},
    }
    assert "OWN_KEY holds no API key" in ce_run(models=[api])[1]
    monkeypatch.setenv("OWN_KEY", "sk-SECRET")
    assert ce_run(models=[api])[0] == 0
    assert board(tmp_path)["conceptenrich_gen"]["big"]["setup"] == "chat template"
    assert board(tmp_path)["conceptenrich_gen"].keys() == {"big", "ce-baseline"}
    assert not any(b"SECRET" in file.read_bytes() for file in (tmp_path / "out").rglob("*.*"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"text": "models: [a"}, "cannot be read"),
        ({"text": "tasks: [conceptenrich]\nmodels:\n  - model: a\n    model: b"}, "model is given twice"),
        ({"text": "- gpt2"}, "must have lines"),
        ({"models": [{"model": "ce-baseline", "chatt": True}]}, "models: entry 1: chatt"),
        ({"limit": 0}, "limit"),
        ({"tasks": ["hellaswag"]}, "'hellaswag' is not a task"),
        ({"options": {"exmples": "none"}}, "'exmples' is not an option"),
        ({"options": {"concepts": "none.csv"}}, "none.csv cannot be read"),
        ({"options": {"split": "train"}}, "split"),
        ({"models": ["./nowhere"]}, "there is no folder"),
        ({"models": ["."]}, "holds no model"),
        ({"models": ["ce-tdgm"]}, "can answer none of its tasks"),
        ({"models": [{"model": "x", "args": {"token": "hf_x"}}]}, "token would be written"),
        ({"models": [{"model": "ce-baseline", "name": "a"}] * 2}, "two entries are named 'a'"),
    ],
)
def test_a_faulty_config_is_refused_before_any_model_runs(ce_run, orders, config, message):
    status, printed = ce_run(**{"models": ["ce-baseline"]} | config)
    assert (status, orders) == (2, []) and message in printed
