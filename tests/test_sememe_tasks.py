import json
from collections import Counter

import pytest
from conftest import Scripted, evaluate
from lm_eval.models.huggingface import HFLM
from transformers import AutoTokenizer

from ce_tasks.errors import InputError
from ce_tasks.sememe import examples, hownet, kdml, quintuple
from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.metrics import compare, merit, summarise
from ce_tasks.sememe.prompts import ANSWER_TOKENS, Prompt
from ce_tasks.sememe.records import Glossary
from lm_eval_concepts.cli import main

TASKS = ["sememe_quintuple", "sememe_quintuple_zh", "sememe_quintuple_mixed"]
TERMS = [
    {"term": "rain", "definition": "water falling from clouds", "tree": "{RainSnow|雨雪}"},
    {"term": "drizzle", "definition": "very light rain", "tree": "{RainSnow|雨雪:modifier={weak|弱}}"},
    {"term": "hammer", "definition": "a hand tool for driving nails", "tree": "{tool|用具}"},
    {"term": "Rain", "id": "rain2", "definition": "water that falls from clouds", "tree": "{water|水}"},
]


def gold(request):
    return "Thinking. " + quintuple.write(kdml.parse(request.doc["target"])[0])


@pytest.fixture
def no_encoder(monkeypatch):
    for name in ("nearest", "neighbours"):
        monkeypatch.setattr(examples, name, lambda *arguments: pytest.fail("the shipped examples were not used"))


@pytest.mark.parametrize("task", TASKS)
def test_gold_answers_score_one_with_no_second_model(task, no_encoder):
    metrics, samples, _ = evaluate(Scripted(gold), task)
    assert {value for name, value in metrics.items() if "f1" in name and "stderr" not in name} == {1}
    assert (metrics["parsed"], metrics["triple_f1_stderr"], metrics["examples_dropped"], len(samples)) == (1, 0, 0, 400)
    prompt, doc = samples[0]["arguments"][0][0], samples[0]["doc"]
    assert prompt.count("<0,") == 5 and prompt.count(doc["definition"]) == 1
    assert doc["term"].isascii() == (task == "sememe_quintuple")


@pytest.mark.parametrize("output", [None, "", "<<<>>>\x00\ud800", "<0,,none,-1,root>"])
def test_broken_output_stays_in_the_count(output, tiny_gpt2):
    metrics, _, _ = evaluate(Scripted(lambda request: output), "sememe_quintuple", {"pretrained": tiny_gpt2}, limit=4)
    assert (metrics["sememe_f1"], metrics["parsed"], metrics["sample_len"]) == (0, 0, 4)


@pytest.mark.parametrize("limit", [1, 4, 10])
def test_any_limit_is_spread_over_the_domains(limit):
    metrics, samples, _ = evaluate("ce-baseline", "sememe_quintuple", limit=limit)
    counts = Counter(sample["doc"]["domain"] for sample in samples)
    for domain in ("atmospheric", "computer", "electric", "mechanical"):
        assert abs(counts[domain] - limit / 4) < 1
        assert (metrics[f"first_f1_{domain}"] == "N/A") == (counts[domain] == 0)


@pytest.mark.parametrize("method", ["nss", "dense", "fixed", "random"])
def test_an_item_is_never_its_own_example(jsonl, method):
    metrics, samples, _ = evaluate("ce-baseline", "sememe_quintuple", {"terms": jsonl(TERMS), "examples": method})
    shown = {sample["doc"]["id"]: [example["id"] for example in sample["doc"]["examples"]] for sample in samples}
    assert sorted(shown["rain"]) == sorted(shown["rain2"]) == ["drizzle", "hammer"]
    assert metrics["examples_dropped"] == 2.5
    if method == "dense":
        assert shown["rain"][0] == "drizzle" and shown["drizzle"][-1] == "hammer"


def test_a_pool_has_no_namesake_of_a_held_out_term(jsonl):
    rows = [term | {"split": split} for term, split in zip(TERMS, ["dev", "test", "pool", "pool"], strict=True)]
    assert [term.id for term in Glossary.read(jsonl(rows)).pool()] == ["hammer"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("told", ["by its arguments", "not at all"])
def test_a_long_prompt_loses_its_least_similar_examples(task, told, tiny_gpt2):
    model, metadata = Scripted(), {"pretrained": tiny_gpt2}
    if told == "not at all":
        model, metadata = HFLM(tiny_gpt2, device="cpu"), None
        model.generate_until = lambda requests: [" x" * 384] * len(requests)
    metrics, samples, _ = evaluate(model, task, metadata, limit=12)
    tokenizer = AutoTokenizer.from_pretrained(tiny_gpt2)
    for sample, whole in zip(samples, evaluate(Scripted(), task, limit=12)[1], strict=True):
        (prompt, settings), kept = sample["arguments"][0], sample["doc"]["examples"]
        assert len(tokenizer.encode(prompt)) + settings["max_gen_toks"] <= 1024
        assert prompt[:100] == whole["arguments"][0][0][:100] and prompt.count("<0,") == len(kept)
        assert kept == whole["doc"]["examples"][: len(kept)]
    assert metrics["examples_dropped"] == pytest.approx(5 - sum(len(s["doc"]["examples"]) for s in samples) / 12)
    assert metrics["examples_dropped"] > 0
    assert metrics["hit_token_limit"] == (told == "not at all")


def test_options_shape_the_prompt():
    def prompt(metadata=None, **arguments):
        return evaluate(Scripted(), "sememe_quintuple", metadata, limit=1, **arguments)[1][0]["arguments"][0][0]

    assert prompt(num_fewshot=2).count("Root:") == 2
    assert prompt({"examples": "none"}) == prompt(num_fewshot=0)
    assert "Root:" not in prompt({"cot": False}) and prompt({"cot": False}).count("<0,") == 5
    assert prompt(apply_chat_template=True, fewshot_as_multiturn=True).count("[assistant]") == 6
    assert prompt(apply_chat_template=True, fewshot_as_multiturn=False).count("[assistant]") == 1
    assert prompt(system_instruction="Be exact.").startswith("Be exact.\n\nDescribe")
    assert prompt({"examples": "random"}, fewshot_random_seed=1) != prompt({"examples": "random"})
    # lm-eval's request cache would hand the second call the first one's prompt.
    assert prompt(cache_requests=True) != prompt({"cot": False}, cache_requests=True)


@pytest.mark.parametrize(
    ("task", "metadata", "message"),
    [
        ("sememe_quintuple", {"max_prompt_tokens": 50}, "even with no example"),
        ("sememe_quintuple", {"examples": "best"}, "examples: Input should be"),
        ("sememe_quintuple", {"constrained": True}, "constrained"),
        ("sememe_quintuple", {"split": "dev"}, "no dev terms"),
        ("sememe_quintuple_zh", {"language": "en"}, "cannot take language=en"),
        ("sememe_quintuple_zh", {"terms": TERMS}, "no term_zh"),
        ("sememe_hownet", {"terms": TERMS}, "cannot take terms"),
    ],
)
def test_refusals(jsonl, task, metadata, message):
    with pytest.raises(InputError, match=message):
        evaluate(Scripted(), task, metadata | ({"terms": jsonl(TERMS)} if "terms" in metadata else {}))


def test_the_baseline_ignores_the_gold_tree_and_refuses_a_cache(jsonl, tmp_path):
    def answers(tree):
        rows = [TERMS[0] | {"split": "test", "tree": tree}, *(term | {"split": "pool"} for term in TERMS[1:])]
        return evaluate("ce-baseline", "sememe_quintuple", {"terms": jsonl(rows), "examples": "dense"})[1][0]["resps"][
            0
        ]

    assert answers("{tool|用具}") == answers("{water|水}") == [quintuple.write(kdml.parse(TERMS[1]["tree"])[0])]
    with pytest.raises(InputError, match="use_cache"):
        evaluate("ce-baseline", "sememe_quintuple", use_cache=str(tmp_path / "cache"))


def test_score_command_agrees_with_the_task(jsonl, capsys):
    metrics, samples, _ = evaluate("ce-baseline", "sememe_quintuple")
    rows = [{"id": sample["doc"]["id"], "output": sample["filtered_resps"][0]} for sample in samples]
    assert main(["score", "bundled", jsonl(rows), "--format", "quintuple"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed.pop("terms"), printed.pop("missing")) == (400, 0)
    assert printed == {name: metrics[name] for name in printed} and 0 < printed["triple_f1"] < 1


def test_score_command_counts_missing_answers_and_refuses_strange_ones(jsonl, capsys):
    terms = jsonl(TERMS, "terms.jsonl")
    main(
        ["score", terms, jsonl([{"id": "rain", "output": "<0,RainSnow,none,-1,root>"}, {"id": "hammer", "output": ""}])]
    )
    printed = json.loads(capsys.readouterr().out)
    assert (printed["first_f1"], printed["parsed"], printed["missing"]) == (0.4, 0.25, 2)
    for row, message in [({"id": "snow", "output": ""}, "'snow' is not an id"), ({"id": "rain", "text": ""}, "output")]:
        assert main(["score", terms, jsonl([row])]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(("pool", "size", "triple_f1"), [("domain", 347, 0.220), ("full", 40_515, 0.215)])
def test_the_baseline_on_hownet(third_party_data, no_encoder, pool, size, triple_f1):
    metrics, samples, _ = evaluate("ce-baseline", "sememe_hownet", {"pool": pool, "examples": "dense"})
    assert (len(samples), len(hownet.glossary(pool).pool())) == (400, size)
    assert metrics["triple_f1"] == pytest.approx(triple_f1, abs=0.01)


@pytest.mark.parametrize("pool", ["domain", "full"])
def test_the_shipped_neighbours_hold_a_closer_tree_than_the_dense_ones(third_party_data, no_encoder, pool):
    glossary = hownet.glossary(pool)
    items, terms = glossary.items("dev"), glossary.pool()

    def best(method):
        cases = zip(items, examples.choose(items, terms, 5, method, "en"), strict=True)
        return summarise([max((compare(one.golds[0], item.golds) for one in own), key=merit) for item, own in cases])

    assert best("nss")["triple_f1"] > best("dense")["triple_f1"]


@pytest.mark.parametrize("source", ["bundled", "hownet"])
def test_every_gold_answer_has_room(source, tiny_gpt2, request):
    if source == "hownet":
        request.getfixturevalue("third_party_data")
    items = (Glossary.bundled() if source == "bundled" else hownet.glossary()).items("test")
    answers = [
        Prompt(language, format=name).answer(item) for item in items for language in ("en", "zh") for name in FORMATS
    ]
    assert max(map(len, AutoTokenizer.from_pretrained(tiny_gpt2)(answers)["input_ids"])) < min(384, ANSWER_TOKENS)


def test_a_chat_api_gets_the_examples_as_turns(monkeypatch):
    sent = []

    def call(self, messages, **_):
        sent.append(self.create_message(messages))
        return {"choices": [{"index": 0, "message": {"content": "```\n<0,tool|用具,none,-1,root>\n```"}}]}

    monkeypatch.setattr("lm_eval.models.api_models.TemplateAPI.model_call", call)
    arguments = {"model": "any", "base_url": "http://127.0.0.1/unused"}
    metrics, _, _ = evaluate(
        "local-chat-completions", "sememe_quintuple", arguments, model_args=arguments, apply_chat_template=True, limit=2
    )
    assert [turn["role"] for turn in sent[0]] == ["user", "assistant"] * 5 + ["user"]
    assert (metrics["parsed"], metrics["hit_token_limit"]) == (1, "N/A")
