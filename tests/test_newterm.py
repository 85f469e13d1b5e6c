import math
from collections import Counter

import pytest
from conftest import Scripted, evaluate
from stand_ins import pin_small_newterm

from ce_tasks.concepts.newterm import corpus
from ce_tasks.concepts.newterm.benchmark import BENCHMARK
from ce_tasks.errors import InputError
from ce_tasks.stats.intervals import effective_number, ratio


@pytest.fixture
def small_newterm(tmp_path, monkeypatch):
    pin_small_newterm(tmp_path / "data", monkeypatch)


def test_a_choice_is_scored_against_the_link_alone_and_a_term_is_a_cluster(small_newterm):
    def knows_two_terms(request):
        """The first choice is the likeliest with or without the sentence."""
        choice, has_sentence = request.idx // 2, request.doc["sentence"] in request.args[0]
        wanted = request.doc["target"] + (int(request.doc["concept"][-1]) >= 2)
        return -10.0 * choice + (has_sentence and choice == wanted % 4)

    metrics, _, _ = evaluate(Scripted(knows_two_terms), "newterm")
    assert metrics["acc"] == pytest.approx(1 / 3)
    assert metrics["acc_stderr"] == pytest.approx(ratio([(2, 2)] * 2 + [(0, 2)] * 4).stderr)
    assert [metrics[f"acc_new_{kind}"] for kind in ("word", "phrase", "sense")] == [0.5, 0.5, 0]


@pytest.mark.parametrize(("score", "acc", "answered"), [(-1.0, 0.25, 1), (math.nan, 0, 0)])
def test_ties_share_the_credit_and_a_broken_model_gets_none(small_newterm, score, acc, answered):
    metrics, _, _ = evaluate(Scripted(lambda _: score), "newterm")
    assert (metrics["acc"], metrics["answered"]) == (acc, answered)


def test_the_meaning_is_in_the_prompt_only_if_asked_for(small_newterm):
    for defined in (False, True):
        model = Scripted()
        evaluate(model, "newterm", {"defined": defined, "split": "dev"}, limit=1)
        informed, alone = (request.args[0] for request in model.requests[:2])
        assert informed.endswith(alone) and "devword" in informed and "devword" not in alone
        assert ("that is cut. On day" in informed) == defined and "sense 2" not in informed


def test_hf_and_ce_hf_agree(small_newterm, tiny_gpt2):
    arguments = {"model_args": {"pretrained": tiny_gpt2}, "device": "cpu", "limit": 3}
    stock, ours = (evaluate(back_end, "newterm", **arguments)[1] for back_end in ("hf", "ce-hf"))
    assert [one["answered"] for one in stock] == [one["answered"] for one in ours]


def test_the_trainer_gets_terms_and_meanings_only(small_newterm):
    entries = corpus.read_entries()
    assert Counter(entry.split for entry in entries) == {"dev": 6, "test": 6}
    assert {name for entry in entries for name in entry.model_fields_set} == {"concept", "new_definition", "split"}
    with pytest.raises(InputError, match="run the task newterm"):
        evaluate(Scripted(), "conceptenrich_define", {"concepts": "newterm"})


def test_the_published_files(third_party_data):
    for split, count in {"dev": 255, "test": 228}.items():
        docs = corpus.read_questions(split)
        assert len(docs) == count and not any("“" in doc["new_definition"][:1] for doc in docs)
        clusters = effective_number([*Counter(doc["concept"] for doc in docs).values()])
        assert BENCHMARK.effective_clusters(split, count, limited=False) == round(clusters)
