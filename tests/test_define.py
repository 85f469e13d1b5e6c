import pytest
from api_server import completion
from conftest import Scripted, answers, evaluate
from stand_ins import ROWS, use_word_counts_as_encoder

from ce_tasks.concepts.define.scoring import repeats_a_run
from ce_tasks.errors import InputError

TASK = "conceptenrich_define"


@pytest.fixture(autouse=True)
def embedded(monkeypatch):
    return use_word_counts_as_encoder(monkeypatch)


@pytest.mark.parametrize(
    ("answer", "acc", "answered"),
    [
        ("{new_definition}", 1, 1),
        ("{old_definition}", 0, 1),
        ("a newsense0 program", 1 / len(ROWS), 1),
        ("<think>{old_definition}, {old_definition}</think>{new_definition}", 1, 1),
        (' "{concept}".', 0, 0),
        ("", 0, 0),
    ],
)
def test_an_answer_is_right_if_the_new_definition_is_the_nearest(jsonl, answer, acc, answered):
    model = Scripted(lambda request: answer.format(**request.doc))
    metrics, _, _ = evaluate(model, TASK, {"concepts": jsonl(ROWS)})
    assert (metrics["acc"], metrics["answered"], metrics["looping"]) == (acc, answered, 0)


def test_the_word_is_taken_out_and_a_limit_leaves_all_definitions_in(jsonl, embedded):
    model = Scripted(lambda request: "The {0}'s {0} is odd".format(request.doc["concept"].title()))
    evaluate(model, TASK, {"concepts": jsonl(ROWS)}, limit=1)
    assert embedded[-1] == "The is odd" and {row["new_definition"] for row in ROWS} < {*embedded}


@pytest.mark.parametrize(
    ("answer", "loops"),
    [
        ("a boss that is a boss that", True),
        ("Cloud cloud, cloud cloud", True),
        ("a set of tools or a set for games", False),
        ("云计算是一种服务，云计算很便宜", False),
        ("一种网络服务，一种网络服务", True),
    ],
)
def test_looping(answer, loops):
    assert repeats_a_run(answer) == loops


def test_the_prompts(jsonl):
    def ask(row, defined=False, **flags):
        model = Scripted()
        evaluate(model, TASK, {"concepts": jsonl([row]), "defined": defined}, **flags)
        return model.requests[0].args

    prompt, settings = ask(ROWS[0])
    assert prompt.startswith('In computing, what does the word "cloud" mean?') and "sense0" not in prompt
    assert (settings["until"], settings["do_sample"]) == (["\n"], False)
    assert ask(ROWS[0], defined=True)[0] == f'Here "cloud" means a newsense0 program. {prompt}'
    prompt, settings = ask(ROWS[0] | {"field": None}, apply_chat_template=True)
    assert prompt.startswith('[user]What does the word "cloud" mean?') and "\n" not in settings["until"]


def test_one_definition_alone_is_refused(jsonl):
    with pytest.raises(InputError, match="needs two definitions"):
        evaluate(Scripted(), TASK, {"concepts": jsonl([{"concept": "cloud", "new_definition": "servers"}])})


def test_ce_hf_writes_what_hf_writes(tiny_gpt2):
    arguments = {"model_args": {"pretrained": tiny_gpt2}, "device": "cpu", "limit": 2}
    stock = answers("hf", TASK, **arguments)
    assert all(stock) and answers("ce-hf", TASK, **arguments) == stock


@pytest.mark.parametrize("chat", [True, False])
def test_an_api_is_scored(server, jsonl, monkeypatch, chat):
    def reply(request):
        [row] = [row for row in ROWS if f'"{row["concept"]}"' in request["messages"][-1]["content"]]
        return completion(f"Sure:\n\n**{row['concept']}** is {row['new_definition']}.")

    server.reply = reply
    monkeypatch.setenv("OWN_KEY", "key")
    arguments = {"model": "big", "base_url": server.url, "key_variable": "OWN_KEY"}
    metrics, _, _ = evaluate("ce-api", TASK, {"concepts": jsonl(ROWS)}, model_args=arguments, apply_chat_template=chat)
    assert metrics["acc"] == 1 and {request["temperature"] for request in server.asked} == {0}
