import math
from collections import Counter

import pytest
import torch
from conftest import Scripted, evaluate
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM, AutoTokenizer

from ce_tasks.concepts.items import make_items
from ce_tasks.concepts.records import Concept
from ce_tasks.errors import InputError

TASKS = ["conceptenrich", "conceptenrich_yesno", "conceptenrich_defined"]
METRICS = ["auc", "acc", "auc_hard", "auc_old"]


def row(name, instances, **more):
    return {
        "concept": name,
        "old_definition": "an old one",
        "new_definition": "a new one",
        "instances": instances,
    } | more


def negatives(items):
    return [item["text"] for item in items if item["label"] == "negative"]


@given(st.lists(st.integers(1, 7), min_size=2, max_size=8))
def test_each_instance_is_another_concepts_negative_once(sizes):
    concepts = [Concept(**row(f"c{c}", [f"{c}-{n}" for n in range(size)])) for c, size in enumerate(sizes)]
    dealt = [negatives(items) for items in make_items(concepts)]
    assert Counter(text for texts in dealt for text in texts) == Counter(t for c in concepts for t in c.instances)
    assert not any(set(texts) & set(concept.instances) for texts, concept in zip(dealt, concepts, strict=True))
    if 2 * max(sizes) <= sum(sizes):
        assert [len(texts) for texts in dealt] == sizes
    assert make_items(concepts[::-1]) == make_items(concepts)[::-1]


@given(st.lists(st.sets(st.sampled_from("pqrstuvw"), min_size=1, max_size=4), min_size=1, max_size=6))
def test_a_shared_instance_is_never_a_negative_of_its_owners(lists):
    concepts = [
        Concept(**row(f"c{c}", [f"The {t.upper()}" if c % 2 else t for t in sorted(texts)], not_negatives=["w"]))
        for c, texts in enumerate(lists)
    ]
    for texts, items in zip(lists, make_items(concepts), strict=True):
        assert not {text[-1].lower() for text in negatives(items)} & (texts | {"w"})


@pytest.mark.parametrize("task", TASKS)
def test_an_oracle_scores_one(task):
    def oracle(request):
        return float(request.idx % 2 == 0 and request.doc["items"][request.idx // 2]["label"] == "positive")

    metrics, _, _ = evaluate(Scripted(oracle), task, limit=10)
    assert [(metrics[name], metrics[f"{name}_stderr"]) for name in METRICS] == [(1, 0)] * 4


def test_knowing_only_which_names_are_common_scores_chance():
    metrics, samples, _ = evaluate(Scripted(lambda request: -len(request.args[1]) * (request.idx % 2)), "conceptenrich")
    assert (metrics["auc"], metrics["acc"], metrics["auc_old"], len(samples)) == (0.5, 0.5, 0.5, 200)


@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_broken_model_stays_in_the_count(value):
    metrics, _, _ = evaluate(Scripted(lambda request: value), "conceptenrich", limit=3)
    assert [metrics[name] for name in (*METRICS, "sample_len")] == [0.5, 0.5, 0.5, 0.5, 3]


def test_stock_hf_gives_the_auc_of_a_direct_computation(tiny_gpt2):
    metrics, samples, _ = evaluate("hf", "conceptenrich", model_args={"pretrained": tiny_gpt2}, device="cpu", limit=2)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_gpt2), AutoTokenizer.from_pretrained(tiny_gpt2)

    def logprob(context, continuation):
        ids, start = torch.tensor(tokenizer.encode(context + continuation)), len(tokenizer.encode(context))
        return model(ids[None]).logits[0].log_softmax(-1)[range(start - 1, len(ids) - 1), ids[start:]].sum().item()

    labels, scores = [], []
    for sample in samples:
        pairs = zip(sample["doc"]["items"], sample["arguments"][::2], sample["arguments"][1::2], strict=True)
        for item, named, unnamed in pairs:
            assert sample["doc"]["concept"] in named[0] and sample["doc"]["concept"] not in unnamed[0]
            if item["sense"] == "new" and item["label"] != "hard":
                labels.append(item["label"] == "positive")
                scores.append(logprob(*named) - logprob(*unnamed))
    assert metrics["auc"] == pytest.approx(roc_auc_score(labels, scores))


def test_a_limit_takes_whole_concepts_across_fields_and_shots_are_ignored():
    _, samples, result = evaluate(Scripted(), "conceptenrich", limit=20, num_fewshot=3)
    assert len({sample["doc"]["field"] for sample in samples}) >= 10
    assert all(len(sample["auc"][0]) == len(sample["auc"][1]) >= 6 for sample in samples)
    assert result["n-shot"]["conceptenrich"] == 0


def test_chat_prompts_keep_their_spaces(jsonl):
    metadata = {"concepts": jsonl([row("engine", ["Bing"])])}
    first = {
        task: evaluate(Scripted(), task, metadata, apply_chat_template=True)[1][0]["arguments"][0] for task in TASKS
    }
    assert first["conceptenrich"][0].endswith("an engine is") and first["conceptenrich"][1] == " Bing"
    assert first["conceptenrich_yesno"][0].endswith("[assistant]") and first["conceptenrich_yesno"][1] == "Yes"
    assert "a new one" in first["conceptenrich_defined"][0]


def test_a_users_file_with_the_baseline(jsonl):
    rows = [row("c", ["red cars"], new_definition="a car"), row("d", ["a boat"], new_definition="boats")]
    metadata = {"concepts": jsonl(rows), "token": "secret"}
    metrics, _, result = evaluate("ce-baseline", "conceptenrich", metadata)
    assert [metrics[name] for name in METRICS] == [1, 1, "N/A", "N/A"]
    recorded = result["configs"]["conceptenrich"]["metadata"]
    assert recorded["concepts"] == metadata["concepts"] and "secret" not in str(result["configs"])
    other = evaluate("ce-baseline", "conceptenrich", {"concepts": jsonl(rows[:1])})[2]
    assert other["configs"]["conceptenrich"]["metadata"]["data_sha256"] != recorded["data_sha256"]


@pytest.mark.parametrize(
    ("change", "metadata", "message"),
    [
        ({}, {"split": "dev"}, "no dev split"),
        ({}, {"split": "train"}, "split: Input should be"),
        ({"instances": []}, {}, "line 1, instances"),
        ({"hard_negatives": ["x"]}, {}, "both an instance and a hard negative"),
        ({"new_definition": "word " * 2000}, {}, "is over 1024 tokens"),
    ],
)
def test_refusals(jsonl, tiny_gpt2, change, metadata, message):
    metadata |= {"concepts": jsonl([row("c", ["x"]) | change]), "pretrained": tiny_gpt2}
    with pytest.raises(InputError, match=message):
        evaluate(Scripted(), "conceptenrich_defined", metadata)
