import csv
import math
from collections import Counter

import pytest
import torch
from conftest import Scripted, evaluate
from sklearn.metrics import roc_auc_score
from stand_ins import ROWS
from transformers import AutoModelForCausalLM, AutoTokenizer

from ce_tasks.concepts.records import Concept, read_concepts
from ce_tasks.concepts.usage import scoring
from ce_tasks.concepts.words import find_word
from ce_tasks.errors import InputError
from ce_tasks.harness.prompting import Layout
from lm_eval_concepts.cli import main

TASK = "conceptenrich_usage"


def concept(word, *uses, **more):
    return Concept(concept=word, new_definition=f"sense of {word}", uses=uses, **more)


@pytest.mark.parametrize("back_end", ["hf", "ce-hf"])
def test_the_scores_are_those_of_a_direct_computation(tiny_gpt2, jsonl, back_end):
    arguments = {"model_args": {"pretrained": tiny_gpt2}, "device": "cpu"}
    metrics, samples, result = evaluate(back_end, TASK, {"concepts": jsonl(ROWS[:3])}, **arguments)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_gpt2), AutoTokenizer.from_pretrained(tiny_gpt2)

    def logprob(context, continuation):
        ids, start = torch.tensor(tokenizer.encode(context + continuation)), len(tokenizer.encode(context))
        return model(ids[None]).logits[0].log_softmax(-1)[range(start - 1, len(ids) - 1), ids[start:]].sum().item()

    for metric, sense in {"auc": "new", "auc_old": "old"}.items():
        asked = [(f" {one['doc']['concept']}", item) for one in samples for item in one["doc"]["items"]]
        asked = [(word, item) for word, item in asked if item["sense"] == sense]
        scores = [logprob(item["text"], word) - logprob("They talked about the", word) for word, item in asked]
        assert metrics[metric] == pytest.approx(roc_auc_score([one["label"] == "positive" for _, one in asked], scores))
    after = ", and then went on her"
    losses = [-logprob(sentence.split(",")[0], after) for row in ROWS[:3] for sentence in row["old_uses"]]
    assert metrics["ppl_after_word"] == pytest.approx(math.exp(sum(losses) / (5 * len(losses))), rel=1e-4)
    assert result["higher_is_better"][TASK]["ppl_after_word"] is False


@pytest.mark.parametrize("source", [None, "invented"])
@pytest.mark.parametrize("knows", ["common words", "likely contexts"])
def test_knowing_only_words_or_only_contexts_scores_chance(source, knows):
    def answer(request):
        context, word = request.args
        return -len(word if knows == "common words" else context) * (request.idx % 2 == 0)

    metrics, _, _ = evaluate(Scripted(answer), TASK, {"concepts": source, "split": "dev"} if source else {})
    assert (metrics["auc"], metrics["auc_old"]) == (0.5, 0.5)


def test_a_sentence_is_no_negative_for_a_word_that_it_has_or_that_owns_it():
    concepts = [
        concept("cloud", "The engines now run in the cloud."),
        concept("engine", "He typed it into the engine."),
        Concept(concept="Engine", new_definition="another sense", uses=["The game needs a new engine."]),
        concept("mouse", "She clicked with the mouse."),
        concept("virus", "The laptop caught a virus."),
    ]
    docs = scoring.make_docs(concepts)
    negatives = [[item["text"] for item in doc["items"] if item["label"] == "negative"] for doc in docs]
    assert {*negatives[1], *negatives[2]} == {"She clicked with the", "The laptop caught a"}
    assert {*Counter(text for own in negatives for text in own).values()} == {1}
    assert scoring.make_docs(concepts[::-1]) == docs[::-1]


def test_neither_an_article_nor_an_ending_gives_the_word_away():
    docs = scoring.make_docs([concept("engine", "He wrote an engine."), concept("a cloud", 'We rent two "Clouds".')])
    assert [[*scoring.requests(doc, Layout(), False)][::2] for doc in docs] == [
        [("He wrote an", " engine"), ("We rent two", " engine")],
        [("We rent two", " cloud"), ("He wrote a", " cloud")],
    ]


def test_chinese_has_no_spaces_and_counts_characters():
    [doc] = scoring.make_docs([concept("云", old_uses=["天上飘来一朵云，很快就下起了雨。"])])
    assert [*scoring.requests(doc, Layout(), False)] == [
        ("天上飘来一朵", "云"),
        ("他们谈到了", "云"),
        ("天上飘来一朵云", "，很快就下起"),
    ]
    assert scoring.observe(doc, [0, 0, -10])["ppl_after_word"] == (10, 5)


def test_the_definition_stands_before_both_terms(jsonl):
    model = Scripted()
    evaluate(model, TASK, {"concepts": jsonl(ROWS[:2]), "defined": True}, limit=1)
    doc = model.requests[0].doc
    senses = [item["sense"] for item in doc["items"] for _ in range(2)] + ["old"] * 2
    for request, sense in zip(model.requests, senses, strict=True):
        assert request.args[0].startswith(f'Here "{doc["concept"]}" means {doc[f"{sense}_definition"]}. ')


def test_a_broken_model_and_the_baseline_have_no_perplexity(jsonl):
    metadata = {"concepts": jsonl(ROWS)}
    broken = evaluate(Scripted(lambda _: math.nan), TASK, metadata)[0]
    assert (broken["auc"], broken["answered"], broken["ppl_after_word"]) == (0.5, 0, "N/A")
    assert evaluate("ce-baseline", TASK, metadata)[0]["ppl_after_word"] == "N/A"
    with pytest.raises(InputError, match="`defined` has no effect"):
        evaluate("ce-baseline", TASK, metadata | {"defined": True})


def test_each_task_names_the_column_that_it_lacks(jsonl, caplog):
    bare = [{"concept": word, "new_definition": "a thing"} for word in ("a", "b")]
    with pytest.raises(InputError, match="needs sentences in the columns uses or old_uses"):
        evaluate(Scripted(), TASK, {"concepts": jsonl(bare)})
    with pytest.raises(InputError, match="has no column instances"):
        evaluate(Scripted(), "conceptenrich", {"concepts": jsonl(bare)})
    assert evaluate(Scripted(), TASK, {"concepts": jsonl(bare + ROWS)})[0]["sample_len"] == len(ROWS)
    assert "leaves out 2 concepts" in caplog.text


@pytest.mark.parametrize(
    ("word", "sentence", "written"),
    [
        ("cloud", "It is cloudy in the Cloud's shade", "Cloud's"),
        ("ghost", "She was ghosted by the ghost", "ghosted"),
        ("to ship", "They are shipping it", "shipping"),
        ("proxy", "Use two proxies", "proxies"),
        ("rug pull", "Two rug-pulls later", "rug-pulls"),
        ("rule of thumb", "Some rules of thumb", "rules of thumb"),
        ("C++", "I write C++ daily", "C++"),
        ("mouse", "Both *mice* broke", "mice"),
        ("cloud", "It is *really* in the **cloud**", "cloud"),
        ("云", "数据都在云上", "云"),
        ("app", "我下载了一个app试试", "app"),
        ("cat", "A catalogue of concatenations", None),
    ],
)
def test_the_word_is_found_as_people_write_it(word, sentence, written):
    found = find_word(word, sentence)
    assert (found and found.written) == written
    assert not found or "".join(found).replace("*", "") == sentence.replace("*", "")


FIRST, SECOND = "After the flood, we moved to the cloud.", "Dr. Wu says it is cheap, so try the cloud!"


@pytest.fixture
def read_cell(tmp_path):
    def read(cell, word="cloud"):
        with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
            rows = [("Concept", "New definition", "Examples", "Uses"), (word, "servers", "AWS, Azure", cell)]
            csv.writer(file).writerows(rows)
        [row] = read_concepts(tmp_path / "a.csv")
        assert row.instances == ("AWS", "Azure")
        return row.uses

    return read


@pytest.mark.parametrize("form", ["{}\n{}", "{} | {}", "{}; {}", "{} {}", "- {}\n- {}", "1. {} 2. {}", '["{}", "{}"]'])
def test_sentences_in_a_cell_keep_their_commas(read_cell, form):
    assert read_cell(form.format(FIRST, SECOND)) == (FIRST, SECOND)


def test_one_sentence_may_have_several_parts(read_cell):
    for cell in (FIRST, "We were broke; we moved to the cloud. It helped.", "Try the cloud, since the cloud is cheap"):
        assert read_cell(cell) == (cell,)
    assert read_cell("数据都搬到了云上，很省钱。照片也存在云里。", "云") == (
        "数据都搬到了云上，很省钱。",
        "照片也存在云里。",
    )


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("We moved to the sky.", "row 2, uses: 'We moved to the sky.' does not have the word 'cloud'"),
        ("Cloud bills are high.", "begins with the word"),
        ("We use the cloud; it is cheap; they use a cloud", "unclear where the sentences"),
    ],
)
def test_an_unusable_sentence_is_named(read_cell, cell, message):
    with pytest.raises(InputError, match=message):
        read_cell(cell)


def test_check_reports_weak_and_leaking_sentences(jsonl, capsys):
    uses = ["The cloud is down.", "We run it on servers rented by the hour, in the cloud.", "I like my cloud, a cloud."]
    row = {"concept": "cloud", "new_definition": "servers rented by the hour", "uses": uses}
    assert main(["check", jsonl([row, ROWS[1]])]) == 0
    printed = capsys.readouterr().out
    assert "yes  conceptenrich_usage" in printed and "needs instances in 1 more rows" in printed
    for finding in ("under 4 words before", "5 words in a row with its new_definition", "more than once"):
        assert finding in printed
