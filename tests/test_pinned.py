"""No score changes without a new version of its task.

pinned.json has a hash for each task and version, over the data, the requests and the scores of fixed answers. If a
test here fails, raise the task's version and add a line. Never change the line of a version that was released.
"""

import json
import math
from pathlib import Path

import pytest
from conftest import Scripted, evaluate
from lm_eval.tasks import TaskManager
from stand_ins import ROWS, pin_small_newterm, use_word_counts_as_encoder

from ce_tasks.hashing import fingerprint
from ce_tasks.sememe import kdml
from ce_tasks.sememe.formats import FORMATS

PINNED = json.loads((Path(__file__).parent / "pinned.json").read_text())
TASKS = TaskManager(include_defaults=False).all_tasks
METRICS = (
    *("auc", "acc", "f1", "auc_hard", "auc_old", "ppl_after_word", "looping"),
    *("triple_f1", "sememe_f1", "relation_f1", "first_f1", "parsed"),
)
DEFINITIONS = [
    "{new_definition}",
    "{old_definition}",
    "a {concept}",
    "{new_definition} or {new_definition}",
    "{concept}",
]
WORDS = ["Yes", " no.", "**Yes**, it is", "No he is not", "The answer is Yes", "<think>Yes</think>No", "否", "Maybe"]
TREES = [
    "{gold}",
    "{other}",
    "{other}\nOr rather:\n{gold}",
    "{gold}\n\nIts root is {root}.",
    "<think>{gold}</think>I do not know.",
    "{cut}",
]


def fixed_answer(request):
    """It depends on the item's place alone, and not on the prompt."""
    number = int(fingerprint(request.doc_id, request.idx), 16)
    if request.request_type == "loglikelihood":
        return math.nan if number % 17 == 0 else -(number % 1000) / 100
    if request.task_name == "conceptenrich_define":
        return DEFINITIONS[request.doc_id % len(DEFINITIONS)].format(**request.doc)
    if "target" not in request.doc:
        return WORDS[number % len(WORDS)]
    write = FORMATS[request.doc["format"]].write
    gold, other = (kdml.parse(tree)[0] for tree in (request.doc["target"], request.doc["examples"][0]["tree"]))
    root = kdml.parse("{" + gold.nodes[0].label + "}")[0]
    forms = {"gold": write(gold), "other": write(other), "root": write(root), "cut": write(gold)[:-9]}
    return TREES[request.doc_id % len(TREES)].format(**forms)


def behaviour(task, metadata=None, **flags):
    model = Scripted(fixed_answer)
    metrics, _, result = evaluate(model, task, metadata, limit=12, **flags)
    scores = {name: round(metrics[name], 9) for name in METRICS if metrics.get(name, "N/A") != "N/A"}
    recorded = result["configs"][task]["metadata"]
    return str(recorded["version"]), [recorded["data_sha256"], [request.args for request in model.requests], scores]


def require_pinned(name, task, *variations):
    runs = [behaviour(task, **flags) for flags in ({}, {"apply_chat_template": True}, *variations)]
    version, found = runs[0][0], fingerprint([seen for _, seen in runs])[:16]
    assert found == PINNED.get(name, {}).get(version), f"{name} version {version} has the hash {found}"


@pytest.mark.parametrize("task", ["conceptenrich", "conceptenrich_defined", "conceptenrich_gen", "conceptenrich_yesno"])
def test_concept_tasks(task, jsonl):
    rows = [
        {"concept": word, "old_definition": "one", "new_definition": "another", "instances": [f"{word} 1", f"{word} 2"]}
        for word in ("user", "hour", "MP3", "cookies", "云")
    ]
    require_pinned(task, task, {"metadata": {"split": "dev"}}, {"metadata": {"concepts": jsonl(rows)}})


@pytest.mark.parametrize("task", ["conceptenrich_usage", "conceptenrich_define"])
def test_tasks_of_use(task, jsonl, monkeypatch):
    use_word_counts_as_encoder(monkeypatch)
    options = [{"split": "dev", "defined": True}, {"concepts": "invented"}, {"concepts": jsonl(ROWS[:2])}]
    require_pinned(task, task, *({"metadata": metadata} for metadata in options))


@pytest.mark.parametrize("task", ["conceptenrich_invented", "conceptenrich_invented_gen"])
def test_invented_tasks(task):
    require_pinned(task, task, {"metadata": {"split": "dev", "defined": True}})


@pytest.mark.parametrize("name", ["newterm", "newterm on the stand-in"])
def test_newterm(name, request, tmp_path, monkeypatch):
    if name == "newterm":
        request.getfixturevalue("third_party_data")
    else:
        pin_small_newterm(tmp_path, monkeypatch)
    require_pinned(name, "newterm", {"metadata": {"split": "dev", "defined": True}})


@pytest.mark.parametrize("task", [task for task in TASKS if task.startswith("sememe")])
def test_sememe_tasks(task, request):
    if task == "sememe_hownet":
        request.getfixturevalue("third_party_data")
    require_pinned(task, task, {"metadata": {"examples": "dense", "cot": False}}, {"metadata": {"examples": "random"}})


@pytest.mark.parametrize("corpus", ["small_vua", "third_party_data"])
@pytest.mark.parametrize("task", [task for task in TASKS if task.startswith("vua")])
def test_metaphor_tasks(task, corpus, request):
    request.getfixturevalue(corpus)
    name = f"{task} on the stand-in" if corpus == "small_vua" else task
    require_pinned(name, task, {"num_fewshot": 4, "metadata": {"split": "dev"}})


def test_every_task_is_pinned():
    assert {*TASKS} <= PINNED.keys()
