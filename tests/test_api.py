"""ce-api against a server on this machine that fails as real ones do."""

import json
import shlex
import time
from itertools import cycle

import pytest
from api_server import completion, error
from conftest import evaluate
from test_tdgm import ROWS

from ce_adapters.api import pacing
from ce_tasks.errors import InputError
from ce_tasks.files.cache import cache_dir
from lm_eval_concepts.cli import main

KEY = "sk-0123456789secret"
QUESTIONS = 24
"""Of the first two concepts."""
TREE = "<0,tool|用具,none,-1,root>"


@pytest.fixture
def arguments(server, monkeypatch, capsys):
    """Those that `ce-eval serve` prints."""
    monkeypatch.setenv("DEEPSEEK_V3_BASE_URL", f"{server.url}/")
    monkeypatch.setenv("DEEPSEEK_V3_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("OPENAI_API_KEY", "another provider's")
    monkeypatch.setenv("OPENAI_ORG_ID", "another provider's")
    monkeypatch.setattr(pacing, "FIRST_WAIT", 0.001)
    assert main(["serve", "deepseek-v3"]) == 0
    words = shlex.split(capsys.readouterr().out)
    assert words[2] == "ce-api" and KEY not in str(words)
    return words[4]


@pytest.fixture
def run(server, arguments):
    def run(*replies, task="conceptenrich_gen", more="", **flags):
        turns = cycle(replies)
        server.asked.clear()
        server.reply = replies[0] if callable(replies[0]) else lambda request: next(turns)
        flags = {"limit": 2, "apply_chat_template": True} | flags
        metrics, _, result = evaluate("ce-api", task, model_args=arguments + more, **flags)
        return metrics | {"config": result["config"], "all": str(result)}

    return run


@pytest.mark.parametrize(
    "failure",
    [
        error(429, f"slow down, {KEY}"),
        error(500),
        (200, {"code": 503}, {}),
        (200, {"error": {"code": 429}}, {}),
        (200, {"choices": []}, {}),
        (200, {"choices": [{"error": {"code": 502}, "message": {"content": "No"}}]}, {}),
        (200, b"<html>Bad gateway</html>", {}),
        completion("No", "insufficient_system_resource"),
        completion("", "network_error"),
        completion(None, None),
    ],
)
def test_a_failure_is_tried_again_and_is_never_an_answer(run, server, caplog, capsys, failure):
    result = run(failure, completion("Yes"))
    assert (result["acc"], result["f1"], result["answered"], len(server.asked)) == (0.5, 2 / 3, 1, 2 * QUESTIONS)
    assert result["config"]["answered_by"] == ["v3-0324"] and all(one["temperature"] == 0 for one in server.asked)
    assert server.last_headers["Authorization"] == f"Bearer {KEY}" and "another" not in str(server.last_headers)
    assert KEY not in caplog.text + result["all"] + "".join(capsys.readouterr())


def test_a_rate_limit_pauses_all_requests_and_is_waited_out(run, server):
    window = {"opened": time.monotonic(), "used": 0}

    def twenty_at_a_time(request):
        if time.monotonic() > window["opened"] + 0.3:
            window.update(opened=time.monotonic(), used=0)
        window["used"] += 1
        if window["used"] > 20:
            return error(429, headers={"Retry-After": f"{window['opened'] + 0.31 - time.monotonic():.3f}"})
        return completion("Yes")

    assert run(twenty_at_a_time, limit=8, more=",max_retries=1")["answered"] == 1
    questions = len({json.dumps(one) for one in server.asked})
    assert len(server.asked) - questions <= 8 * (questions // 20)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (error(429, code="insufficient_quota"), "the quota is used up"),
        (error(402, "Insufficient Balance"), "the quota is used up"),
        (error(429, headers={"Retry-After": "86400"}), "lasts over 15 minutes"),
        (error(429, "Request too large for gpt-4o"), "one request is over the rate limit"),
        (error(401, f"Incorrect API key: {KEY}"), r"status 401: Incorrect API key: \[key\]"),
        (error(404, "no such model"), "status 404: no such model"),
        (error(400, "the context is too long"), "status 400"),
        ((200, {"error": {"code": 401}}, {}), "status 401"),
    ],
)
def test_what_cannot_succeed_stops_at_once(run, server, failure, message):
    with pytest.raises(InputError, match=message) as stopped:
        run(failure)
    assert len(server.asked) <= 2 and len(str(stopped.value).splitlines()) == 2


def test_no_answer_is_paid_for_twice(run, server):
    with pytest.raises(InputError, match=f"failed 10 times in a row(?s:.*)15 of {QUESTIONS} answers are saved"):
        run(lambda request: completion("Yes") if len(server.asked) <= 15 else error(500))
    assert run(completion("Yes"))["answered"] == 1 and len(server.asked) == QUESTIONS - 15
    assert run(error(400), gen_kwargs={"max_gen_toks": 99})["config"]["answered_by"] == ["v3-0324"]
    assert run(completion("No"), more=",reuse_answers=false")["f1"] == 0 == run(error(400))["f1"]
    assert run(completion("Yes"), more=",model=other")["f1"] > 0
    assert not any(KEY.encode() in file.read_bytes() for file in cache_dir().iterdir())


def test_generate_goes_on_where_the_api_failed(server, arguments, jsonl, tmp_path):
    terms = jsonl([*ROWS[:8], *({"term": f"new {n}", "definition": "a thing"} for n in range(6))])
    command = ["generate", terms, "--model", "ce-api", "--model_args", arguments, "--output", str(tmp_path / "a.csv")]
    server.reply = lambda request: completion(TREE) if len(server.asked) <= 4 else error(402)
    assert main(command) == 2
    server.asked, server.reply = [], lambda request: completion(TREE)
    assert main(command) == 0 and len(server.asked) == 2
    assert (tmp_path / "a.csv").read_text(encoding="utf-8").count("{tool|用具}") == 6


def reasoning(tokens):
    """As OpenAI's reasoning models behave, with this many tokens of hidden thinking."""

    def reply(request):
        for name in {"max_tokens", "stop"} & request.keys():
            advice = " Use 'max_completion_tokens' instead." if name == "max_tokens" else ""
            return error(400, f"Unsupported parameter: '{name}' is not supported with this model.{advice}", param=name)
        if request.get("temperature", 1) != 1:
            return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        return completion("Yes") if request["max_completion_tokens"] > tokens else completion("", "length")

    return reply


def test_a_reasoning_model_works_with_no_flags(run, server):
    result = run(reasoning(1500))
    assert (result["answered"], result["hit_token_limit"]) == (1, 0) and len(server.asked) < 2 * QUESTIONS + 24
    assert result["config"]["parameters_left_out"] == ["temperature"]
    assert run(reasoning(9000), more=",model=slower", apply_chat_template=False)["answered"] == 1


def test_thinking_with_no_opening_tag_gets_room_within_the_models_cap(run):
    def reply(request):
        if request["max_tokens"] > 4096:
            return error(400, "max_tokens is too large")
        return completion("Yes, hm.</think>No") if request["max_tokens"] > 99 else completion("Yes, hm", "length")

    result = run(reply)
    assert (result["answered"], result["f1"]) == (1, 0)


def test_another_seed_gives_other_samples(run, server):
    sent = []
    for seed in (1, 2, 2):
        run(completion("Yes"), gen_kwargs={"temperature": 1}, random_seed=seed)
        sent.append({request["seed"] for request in server.asked})
    assert sent == [{2234}, {3234}, set()]


def test_generate_writes_no_tree_that_was_cut_off(server, arguments, jsonl, tmp_path, capsys):
    terms = jsonl([*ROWS[:8], *({"term": f"new {n}", "definition": "a thing"} for n in range(3))])
    flags = ["--model", "ce-api", "--model_args", arguments, "--gen_kwargs", "max_gen_toks=20"]
    server.reply = lambda request: completion(TREE) if server.asked[1:] else completion(f"{TREE},<1,bur", "length")
    assert main(["generate", terms, *flags, "--output", str(tmp_path / "a.csv")]) == 0
    assert "2 of 3 terms have a tree" in (printed := capsys.readouterr().err) and "1 reached the token limit" in printed


def test_a_limit_that_leaves_no_answer_is_an_error_that_says_what_to_raise(run, server):
    with pytest.raises(InputError, match=r"limit of 8 tokens cut off .* Raise max_gen_toks"):
        run(reasoning(1500), gen_kwargs={"max_gen_toks": 8}, limit=20)
    assert len(server.asked) < 60 and {one.get("max_completion_tokens", 8) for one in server.asked} == {8}
    with pytest.raises(InputError, match="limit of 25000 tokens"):
        run(reasoning(10**6))
    with pytest.raises(InputError, match="limit of 9 tokens cut off 24 of 24"):
        run(completion("Hmm. Yes, I recall it. But", "length"), more=",model=wordy,max_gen_toks=9")


def test_raising_the_limit_asks_only_for_the_answers_that_were_cut(run, server):
    some_cut = run(
        completion("Yes"), completion("Yes"), completion("<think>Hm", "length"), gen_kwargs={"max_tokens": 9}
    )
    assert (some_cut["answered"], some_cut["hit_token_limit"]) == (2 / 3, 1 / 3)
    assert run(completion("Yes"), gen_kwargs={"max_tokens": 99})["answered"] == 1 and len(server.asked) == 8


def test_a_temperature_that_the_user_chose_is_sent_or_refused(run, server):
    run(completion("Yes"), gen_kwargs={"temperature": 0.7, "reasoning_effort": "low"})
    assert {(one["temperature"], one["reasoning_effort"]) for one in server.asked} == {(0.7, "low")}
    with pytest.raises(InputError, match="'temperature' does not support"):
        run(reasoning(0), gen_kwargs={"temperature": 0.5})


@pytest.mark.parametrize(
    "reply",
    [
        (200, {"choices": [{"message": {"content": "Yes"}}]}, {}),
        completion([{"type": "thinking", "text": "No"}, {"type": "text", "text": "Y"}, {"type": "text", "text": "es"}]),
        completion("Yes", reasoning_content="No"),
        completion("<think>Hm.\nAnswer: No</think>\n\nYes"),
    ],
)
def test_the_forms_of_an_answer(run, reply):
    assert run(reply)["f1"] == 2 / 3


@pytest.mark.parametrize(("task", "metric"), [("conceptenrich_gen", "answered"), ("sememe_quintuple", "parsed")])
def test_a_model_that_says_nothing_is_counted_as_such(run, task, metric):
    replies = completion(""), completion(None, refusal="I cannot"), error(400, code="content_filter")
    assert run(*replies, task=task, limit=3)[metric] == 0


def test_a_proxy_and_a_query_are_used(run, server, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    run(completion("Yes"), more=f",base_url={server.url}/chat/completions?api-version=1")
    assert server.last_path == f"{server.url}/chat/completions?api-version=1"  # Only a proxy is told the whole address.


def test_mistakes_are_named(run, server, monkeypatch, capsys):
    with pytest.raises(InputError, match="such as conceptenrich_gen"):
        run(error(400), task="conceptenrich")
    with pytest.raises(InputError, match="Did you mean num_concurrent"):
        run(error(400), more=",concurrent=3")
    monkeypatch.delenv("DEEPSEEK_V3_API_KEY")
    with pytest.raises(InputError, match="DEEPSEEK_V3_API_KEY"):
        run(error(400))
    monkeypatch.delenv("DEEPSEEK_V3_BASE_URL")
    assert main(["serve", "deepseek-v3"]) == 2 and "Set DEEPSEEK_V3_BASE_URL" in capsys.readouterr().err
    assert not server.asked
