import json
import subprocess

import pytest
import yaml
from api_server import completion
from tiny import save_adapter, save_tiny

from lm_eval_concepts.cli import main
from lm_eval_concepts.commands.run import schedule, worker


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


def test_an_api_gets_the_written_tasks(ce_run, orders, tmp_path, monkeypatch, server):
    server.reply = lambda request: completion("Yes")
    api = {
        "model": "big",
        "base_url": server.url,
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
        ({"options": {"terms": "a.csv"}}, "'terms' is not an option of conceptenrich"),
        ({"options": {"concept": "a.csv"}}, "Did you mean concepts?"),
        ({"tasks": ["sememe_kdml"], "options": {"pool": "full"}}, "'pool' has no effect here"),
        ({"tasks": ["sememe_kdml", {"task": "conceptenrich", "options": {"cot": False}}]}, "'cot' is not an option"),
        ({"limits": 3}, "limits is not a setting. Did you mean limit?"),
        ({"num_fewshot": 3}, "num_fewshot has no effect"),
        ({"gen_kwargs": {"max_gen_toks": 9}}, "gen_kwargs has no effect"),
        ({"models": [{"model": "ce-baseline", "chat": True}]}, "`chat` has no effect on ce-baseline"),
        ({"models": [{"model": "gpt-4o", "back_end": "hf"}]}, "cannot take back_end"),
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


def test_a_files_option_goes_to_the_tasks_that_take_it(ce_run, orders):
    options = {"cot": False, "breakdowns": True}
    assert ce_run(models=["ce-baseline"], tasks=["conceptenrich", "sememe_kdml"], options=options)[0] == 0
    assert [job["options"] for job in orders[0]["jobs"].values()] == [{}, options]


def test_another_programs_manifest_is_not_replaced(ce_run, orders, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/ce_run.json").write_text("[1]")
    assert ce_run(models=["ce-baseline"])[0] == 2 and (tmp_path / "out/ce_run.json").read_text() == "[1]"


def test_a_folder_to_publish_holds_no_third_party_text(ce_run, orders, tmp_path, jsonl):
    rows = [{"term": f"PRIVATE {n}", "definition": "PRIVATE", "tree": "{a}", "domain": "PRIVATE"} for n in range(4)]
    options = {"terms": jsonl(rows), "examples": "fixed"}
    assert ce_run(models=["ce-baseline"], tasks=["sememe_kdml"], options=options)[0] == 0
    run = ["run", str(tmp_path / "models.yaml"), "--output", str(tmp_path / "out")]
    assert main([*run, "--no_third_party_text"]) == 0
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert len(files) == 5 and not any(b"private" in file.read_bytes().lower() for file in files)
    assert main(run) == main(["leaderboard", str(tmp_path / "out")]) == 0 and len(orders) == 1
