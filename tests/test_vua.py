import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from conftest import Scripted, evaluate
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from ce_adapters.baseline import Baseline
from ce_tasks.errors import InputError
from ce_tasks.harness import yesno
from ce_tasks.metaphor import corpus, prompts


def rate(sentences):
    labels = [target.metaphor for sentence in sentences for target in sentence.targets]
    return len(labels), round(100 * np.mean(labels), 1)


@pytest.mark.parametrize(("subset", "train", "test"), [("verb", 17240, (5873, 30.0)), ("allpos", 72611, (22196, 17.9))])
def test_the_real_corpus_has_the_shared_tasks_counts(third_party_data, subset, train, test):
    splits = {split: corpus.sentences(subset, split) for split in ("train", "dev", "test")}
    assert (rate(splits["train"] + splits["dev"])[0], rate(splits["test"])) == (train, test)
    texts = {split: {sentence.text for sentence in sentences} for split, sentences in splits.items()}
    assert [len(names) for names in texts.values()] == [75, 15, 27] and len(set().union(*texts.values())) == 117
    assert Counter(map(corpus.genre, texts["test"])) == {"news": 14, "conversation": 6, "fiction": 4, "academic": 3}
    assert not any("M_" in word for sentences in splits.values() for sentence in sentences for word in sentence.words)
    dropped = set(splits["train"]) - set(corpus.labelled(subset))
    assert dropped and rate(dropped)[1] < 0.2


@pytest.mark.parametrize(("task", "auc", "f1"), [("vua_verb", 0.787, 0.479), ("vua_allpos", 0.846, 0.454)])
def test_the_lookup_on_the_real_corpus(third_party_data, task, auc, f1):
    metrics, samples, _ = evaluate("ce-baseline", task)
    assert (metrics["auc"], metrics["f1"], metrics["auc_unseen"]) == pytest.approx((auc, f1, 0.5), abs=1e-3)
    first = [sample["doc"] for sample in samples[:300]]
    share = [
        np.mean([t["metaphor"] for doc in docs for t in doc["targets"]])
        for docs in (first, (s["doc"] for s in samples))
    ]
    assert len({doc["text"] for doc in first}) >= 18 and share[0] == pytest.approx(share[1], abs=0.04)


def test_metrics_and_errors_equal_a_plain_jackknife_over_texts(small_vua):
    chance = random.Random(0)
    metrics, samples, _ = evaluate(Scripted(lambda request: round(chance.gauss(0, 1), 1)), "vua_allpos")
    rows = []
    for sample in samples:
        scores = np.diff([-response[0] for response in sample["filtered_resps"]])[::2]
        rows += [
            sample["doc"] | target | {"score": s} for target, s in zip(sample["doc"]["targets"], scores, strict=True)
        ]

    def measure(rows):
        labels, scores = [row["metaphor"] for row in rows], np.array([row["score"] for row in rows])
        return roc_auc_score(labels, scores), accuracy_score(labels, scores > 0), f1_score(labels, scores > 0)

    names = ("auc", "acc", "f1")
    assert [metrics[name] for name in names] == pytest.approx(measure(rows))
    without = [measure([row for row in rows if row["text"] != text]) for text in {row["text"] for row in rows}]
    assert [metrics[f"{name}_stderr"] for name in names] == pytest.approx(np.sqrt(7 * np.var(without, axis=0)))
    assert metrics["auc_news"] == pytest.approx(measure([row for row in rows if row["genre"] == "news"])[0])
    unseen = [row for row in rows if row["words"][row["position"]] == "lift"]
    assert metrics["acc_unseen"] == pytest.approx(np.mean([row["metaphor"] == (row["score"] > 0) for row in unseen]))


def test_what_a_sample_cannot_define_is_not_a_number(small_vua):
    metrics, _, _ = evaluate(Scripted(), "vua_verb", limit=1)
    assert metrics["auc"] == metrics["acc_stderr"] == "N/A"
    assert [metrics[f"acc_{genre}"] for genre in corpus.GENRES].count("N/A") == 3


@pytest.mark.parametrize("chat", [False, True])
def test_a_sentences_targets_share_their_prompt_and_no_mark_shows(small_vua, chat):
    model = Scripted()
    evaluate(model, "vua_allpos", num_fewshot=4, apply_chat_template=chat, fewshot_as_multiturn=chat)
    texts = [request.args[0] for request in model.requests]
    assert not any("M_" in text for text in texts) and any("café" in text for text in texts)
    assert texts[0] != texts[2] and texts[0].rsplit("metaphor:", 1)[0] == texts[2].rsplit("metaphor:", 1)[0]
    assert len({text.rsplit("Sentence:", 1)[0] for text in texts}) == 1
    cue = "[assistant]" if chat else "? "
    assert texts[0].count(f"{cue}Yes") == texts[0].count(f"{cue}No") == 2
    assert [request.args[1] for request in model.requests[:2]] == (["Yes", "No"] if chat else [" Yes", " No"])


def test_a_repeated_word_is_told_apart():
    words = ["Run", "the", "firm", "and", "run", "home"]
    asked = [prompts.question(words, at).split("metaphor: ")[1] for at in (0, 4, 5)]
    assert asked == ["Run (occurrence 1 of 2)?", "run (occurrence 2 of 2)?", "home?"]


def test_examples_follow_the_seed_and_never_come_from_the_scored_texts(small_vua, monkeypatch):
    real = corpus.sentences
    monkeypatch.setattr(
        corpus,
        "sentences",
        lambda subset, split: [replace(s, words=(*s.words, f"<{split}>")) for s in real(subset, split)],
    )
    seen = set()
    for split, seed in (("dev", 1), ("test", 2)):
        model = Scripted()
        evaluate(model, "vua_verb", {"split": split}, num_fewshot=5, limit=1, fewshot_random_seed=seed)
        shots, item = model.requests[0].args[0].rsplit("Sentence:", 1)
        assert (shots.count("<train>"), f"<{split}>" in item) == (5, True)
        seen.add(shots)
    assert len(seen) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_fewshot": 10**9}, "balanced examples"),
        ({"num_fewshot": -1}, "balanced examples"),
        ({"num_fewshot": 5, "metadata": {"max_prompt_tokens": 400}}, "over 400 tokens.*num_fewshot"),
    ],
)
def test_impossible_prompts_are_refused(small_vua, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(Scripted(), "vua_verb", **settings)


def test_the_gold_label_changes_neither_prompt_nor_lookup(small_vua, monkeypatch):
    def run():
        return [(sample["arguments"], sample["resps"]) for sample in evaluate(Baseline(), "vua_allpos")[1]]

    before, real = run(), corpus.sentences

    def flipped(subset, split):
        return [
            replace(
                sentence, targets=tuple(t._replace(metaphor=t.metaphor != (split == "test")) for t in sentence.targets)
            )
            for sentence in real(subset, split)
        ]

    monkeypatch.setattr(corpus, "sentences", flipped)
    assert run() == before


@pytest.mark.parametrize("file", ["vuamc_corpus_train.csv", "vuamc_corpus_test.csv", "verb_tokens.csv"])
def test_a_damaged_or_missing_file_is_one_clear_error(small_vua, monkeypatch, file):
    path = next(small_vua.rglob(file))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{file} is truncated or altered"):
        evaluate(Scripted(), "vua_verb")

    def offline(*args, **kwargs):
        raise OSError("no network")

    path.unlink()
    monkeypatch.setattr("pooch.retrieve", offline)
    with pytest.raises(InputError, match=f"Could not download {file}. Get it from https://.* save it as {path}"):
        evaluate(Scripted(), "vua_verb")


@pytest.mark.parametrize(
    ("answer", "texts"),
    [
        (
            True,
            [" Yes", "yes.", "**Yes**", "\n\nYES\nSentence: No", "Answer: Yes", "Yes, because", "Yes it is", "_Yes_"],
        ),
        (False, [" No", "No.", '"No"', "No - it is literal", "No (literal)", "No\nWord"]),
        (
            None,
            ["", None, "Nothing", "No idea", "Yes or No", "Yes/No", "No-one", "Yesterday", "." * 10**6],
        ),
    ],
)
def test_written_answers(answer, texts):
    assert [yesno.read(text) for text in texts] == [answer] * len(texts)


@pytest.mark.parametrize("task", ["vua_verb_gen", "vua_allpos_gen", "conceptenrich_gen"])
def test_anything_but_yes_or_no_is_wrong(small_vua, task):
    def truth(request):
        entry = request.doc.get("targets", request.doc.get("items"))[request.idx]
        return entry.get("metaphor") or entry.get("label") == "positive"

    def run(yes, no):
        metrics, _, _ = evaluate(Scripted(lambda request: yes if truth(request) else no), task, limit=30)
        return metrics["acc"], metrics["f1"], metrics["answered"]

    assert run("Yes", " no.") == (1, 1, 1)
    assert run("", "Perhaps") == (0, 0, 0)
    share, f1, answered = run("Yes", "Perhaps")
    assert share == answered < 1 and f1 == pytest.approx(2 * share / (1 + share))


def test_the_lookup_writes_what_it_scores(small_vua):
    scored, written = (evaluate("ce-baseline", task)[0] for task in ("vua_allpos", "vua_allpos_gen"))
    assert (written["acc"], written["answered"]) == (scored["acc"], 1)
