"""An option takes effect or is refused, by whichever route it comes."""

import json
import re
import sys
from pathlib import Path

import lm_eval
import pytest
from conftest import Scripted, evaluate
from lm_eval.__main__ import cli_evaluate
from lm_eval.tasks import TaskManager

from ce_tasks.errors import InputError

CONCEPTS = [{"concept": name, "old_definition": "o", "new_definition": "n", "instances": [name * 2]} for name in "abc"]
TERMS = [{"term": name, "definition": "a thing", "tree": "{a}"} for name in "abc"]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs lm_eval as its command line does, less the index of its own tasks. Gives the status and what it printed."""
    stock = TaskManager.__init__
    monkeypatch.setattr(TaskManager, "__init__", lambda self, **given: stock(self, **given, include_defaults=False))
    monkeypatch.setattr("lm_eval.__main__.setup_logging", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(tasks, metadata=None, *flags):
        words = ["--tasks", tasks, "--model", "ce-baseline", "--limit", "4", "--metadata", json.dumps(metadata or {})]
        monkeypatch.setattr(sys, "argv", ["lm_eval", *words, *flags])
        try:
            cli_evaluate()
        except SystemExit as end:
            return end.code, capsys.readouterr().err
        return 0, capsys.readouterr().out

    return run


@pytest.fixture
def variant(tmp_path):
    """Evaluates a YAML file outside the package, and gives the recorded options and the samples."""

    def run(text, metadata=None, model=None):
        (tmp_path / "mine.yaml").write_text(f"task: mine\n{text}")
        manager = TaskManager(include_path=tmp_path, include_defaults=False, metadata=metadata)
        result = lm_eval.simple_evaluate(model or Scripted(), tasks=["mine"], task_manager=manager, limit=3)
        return result["configs"]["mine"]["metadata"], result["samples"]["mine"]

    return run


@pytest.mark.parametrize(
    ("tasks", "metadata", "message"),
    [
        ("conceptenrich", {"concept": "a.csv"}, "'concept' is not an option of conceptenrich. Did you mean concepts?"),
        ("conceptenrich", {"terms": "a.csv"}, "'terms' is not an option of conceptenrich"),
        ("vua_verb", {"data": "a.csv"}, "'data' is not an option of vua_verb"),
        ("conceptenrich,sememe_kdml", {"Examples": "none"}, "Did you mean examples?"),
        ("conceptenrich", {"dtype": "float32"}, "'dtype' is not an option"),
        ("conceptenrich", {"encoding": "gbk"}, "it needs a file of yours"),
        ("conceptenrich", {"version": 1}, "cannot choose a version"),
        ("sememe_kdml", {"pool": "full"}, "it needs a task on HowNet"),
        ("sememe_kdml", {"format": "json"}, "cannot take format=json"),
        ("sememe_kdml", {"examples": "dens"}, "Did you mean dense?"),
        ("vua_verb", {"subset": "allpos"}, "cannot take subset=allpos"),
        ("conceptenric", {}, "did you mean conceptenrich?"),
    ],
)
def test_a_mistake_ends_in_a_few_lines(command, small_vua, tasks, metadata, message):
    status, printed = command(tasks, metadata)
    assert status == 2 and message in printed and len(printed.splitlines()) <= 5


def test_other_mistakes_end_in_a_few_lines_too(command, tmp_path, monkeypatch):
    for flags, message in [
        (["--model", "hf", "--model_args", f"pretrained={tmp_path}", "--device", "cpu"], "config.json"),
        (["--model_args", "split=dev"], "options of a task go in --metadata"),
        (["--tasks", "conceptenrich_gen", "--gen_kwargs", "max_gen_tok=3"], "Did you mean max_gen_toks?"),
        (["--metadata", "{'split': 'dev'}"], "Use double quotes"),
        (["--model", "ce-hff"], "did you mean ce-hf?"),
    ]:
        status, printed = command("conceptenrich", {}, *flags)
        assert status == 2 and message in printed and len(printed.splitlines()) <= 8
    monkeypatch.setattr(sys, "argv", ["lm_eval", "--tasks", "no_such_task", "--model", "dummy"])
    with pytest.raises(ValueError, match="Tasks not found"):  # A run that is not ours is left as it is.
        cli_evaluate()


def test_an_option_for_another_of_our_tasks_and_the_models_arguments_are_fine(command, jsonl, tiny_gpt2):
    assert command("conceptenrich,sememe_kdml", {"concepts": jsonl(CONCEPTS), "cot": False})[0] == 0
    model = ["--model", "hf", "--model_args", f"pretrained={tiny_gpt2},dtype=float32", "--device", "cpu"]
    assert command("conceptenrich", {"split": "dev"}, *model)[0] == 0


def test_a_models_argument_with_an_options_name_stays_the_models():
    class Multilingual(Scripted):
        def __init__(self, language):
            super().__init__()

    arguments = {"language": "fr"}
    result = evaluate(Multilingual(**arguments), "sememe_kdml", arguments, model_args=arguments, limit=1)[2]
    assert result["configs"]["sememe_kdml"]["metadata"]["language"] == "en"


def test_a_key_may_be_for_a_stock_task_only_if_that_reads_metadata(command, tmp_path, tiny_gpt2):
    (tmp_path / "own.py").write_text(
        "import datasets\ndef data(**_):\n    return {'test': datasets.Dataset.from_list([{'q': 'a'}])}"
    )
    (tmp_path / "own.yaml").write_text(
        "{task: own, custom_dataset: !function own.data, test_split: test, doc_to_text: q, doc_to_target: q}"
    )
    flags = ["--include_path", ".", "--model", "hf", "--model_args", f"pretrained={tiny_gpt2}", "--device", "cpu"]
    assert command("conceptenrich,own", {"max_seq_lengths": [9]}, *flags)[0] == 0
    assert command("conceptenrich,own", {"concept": "a.csv"}, *flags)[0] == 2


def test_metadata_that_lm_eval_would_drop_is_refused():
    with pytest.raises(InputError, match="Give split to the TaskManager"):
        manager = TaskManager(include_defaults=False)
        lm_eval.simple_evaluate(Scripted(), tasks=["conceptenrich"], task_manager=manager, metadata={"split": "dev"})


def test_the_documented_variant_runs_outside_the_package(command, tmp_path):
    page = (Path(__file__).parent.parent / "docs/tasks.md").read_text(encoding="utf-8")
    (tmp_path / "mine.yaml").write_text(re.search(r"(?s)```yaml\n(include:.*?)```", page)[1])
    for status, printed in (command("sememe_json_zh", {}, "--include_path", "."), command("mine.yaml")):
        assert status == 0 and "sememe_json_zh" in printed and "triple_f1" in printed


def test_a_variants_options_take_effect_on_top_of_what_it_includes(variant, jsonl, small_vua):
    recorded, samples = variant("include: vua_verb.yaml\ndataset_kwargs: {split: dev}\nmetadata: {version: 7}")
    assert (recorded["version"], recorded["variant_version"]) == (2, 7)
    assert {(one["doc"]["subset"], one["doc"]["split"]) for one in samples} == {("verb", "dev")}
    _, samples = variant(f"include: conceptenrich_yesno.yaml\ndataset_kwargs: {{concepts: {jsonl(CONCEPTS)}}}")
    assert {one["doc"]["concept"] for one in samples} == {*"abc"} and samples[0]["arguments"][0][1] == " Yes"
    text = f"include: _sememe_yaml\ndataset_kwargs: {{terms: {jsonl(TERMS)}, examples: fixed}}"
    recorded, samples = variant(f"{text}\ngeneration_kwargs: {{max_new_tokens: 99}}")
    assert {one["doc"]["term"] for one in samples} == {*"abc"} and recorded["third_party_text"]
    assert (recorded["generation"]["max_gen_toks"], recorded["generation"]["until"]) == (99, ["\nNext term:"])


@pytest.mark.parametrize(
    ("lines", "metadata", "message"),
    [
        ("dataset_kwargs: {examples: dens}", None, "Did you mean dense"),
        ("dataset_kwargs: {fromat: json}", None, "Did you mean format"),
        ("dataset_kwargs: {pool: full}", None, "'pool' has no effect"),
        ("dataset_kwargs: [cot]", None, "must have lines"),
        ("dataset_kwarg: {cot: false}", None, "Did you mean dataset_kwargs"),
        ("metadata: {cott: false}", None, "Did you mean cot"),
        ("doc_to_text: my own prompt", None, "doc_to_text has no effect"),
        ("dataset_kwargs: {cot: false}", {"cot": True}, "cannot take cot=True"),
    ],
)
def test_a_variants_mistakes_are_refused(variant, lines, metadata, message):
    with pytest.raises(InputError, match=message):
        variant(f"include: _sememe_yaml\n{lines}", metadata)


def test_a_stated_encoding_reaches_the_task_and_its_back_end(tmp_path):
    rows = "".join(f"{word},用来加工的机器,{{tool|用具}}\n" for word in ("车床", "铣床", "磨床", "钻床"))
    (tmp_path / "a.csv").write_text(f"term,definition,tree\n{rows}", encoding="gbk")
    _, samples, _ = evaluate("ce-tdgm", "sememe_kdml", {"terms": str(tmp_path / "a.csv"), "encoding": "gbk"}, limit=1)
    assert samples[0]["doc"]["definition"] == "用来加工的机器"


def test_the_table_has_the_headline_metrics_unless_breakdowns_are_asked_for(command, small_vua, tmp_path):
    def metrics(*arguments):
        return re.findall(r"\|none *\| *\d+\|(\w+)", command(*arguments)[1])

    assert metrics("conceptenrich,sememe_quintuple", {}, "--output_path", "out") == [
        *("acc", "answered", "auc", "auc_hard", "auc_old", "examples_dropped", "first_f1", "hit_token_limit", "parsed"),
        *("relation_f1", "sememe_f1", "triple_f1", "well_formed"),
    ]
    assert "triple_f1_electric,none" in next(tmp_path.rglob("results*.json")).read_text()
    assert metrics("vua_verb") == ["acc", "answered", "auc", "f1"]
    assert {"auc_news", "triple_f1_decile01"} <= {*metrics("vua_verb,sememe_kdml", {"breakdowns": True})}


def test_the_baseline_takes_the_command_of_a_chat_model(command):
    tasks = "conceptenrich,conceptenrich_gen,sememe_kdml"
    assert command(tasks, {}, "--apply_chat_template") == command(tasks) != (0, "")


@pytest.mark.parametrize("samples", [[1, 1], [-1], [200]])
def test_samples_that_name_no_one_document_each_are_refused(samples):
    with pytest.raises(InputError, match="different numbers below 200"):
        evaluate(Scripted(), "conceptenrich", samples={"conceptenrich": samples})
