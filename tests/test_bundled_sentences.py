"""The test sentences of the bundled and the invented concepts, and the invented senses themselves."""

from collections import Counter

import pytest
from conftest import evaluate
from test_bundled_data import repeated

from ce_tasks.concepts import instances, words
from ce_tasks.concepts.checks import check
from ce_tasks.concepts.records import INVENTED, in_split, normalise_name, read_concepts
from ce_tasks.concepts.usage import scoring as usage

BUNDLED_ROWS, INVENTED_ROWS = read_concepts(), read_concepts("invented")
ROWS = BUNDLED_ROWS + INVENTED_ROWS
SENTENCES = [(row, sentence) for row in ROWS for sentence in row.uses + row.old_uses]


def list_things(row):
    return [normalise_name(thing) for thing in row.instances + row.old_instances + row.hard_negatives]


def test_each_sentence_has_its_word_once_and_late():
    assert {(len(row.uses), len(row.old_uses)) for row in ROWS} == {(3, 3)}
    for row, sentence in SENTENCES:
        before, written, after = words.find_word(row.concept, sentence)
        assert written == row.concept and words.count_word(row.concept, sentence) == 1, sentence
        assert len(words.split_words(before)) >= 8, sentence
        assert sentence in row.uses or len(words.split_words(after)) >= usage.WORDS_AFTER, sentence


def test_no_article_gives_a_word_away():
    last_words = {sentence: words.find_word(row.concept, sentence).before.split()[-1] for row, sentence in SENTENCES}
    assert [sentence for sentence, last in last_words.items() if last.lower() in ("a", "an")] == []


def test_no_sentence_repeats_another_or_is_made_from_a_template():
    assert not repeated(normalise_name(words.find_word(row.concept, text).before) for row, text in SENTENCES)
    openings = Counter(words.list_runs(sentence, 3)[0] for _, sentence in SENTENCES)
    assert max(openings.values()) < len(SENTENCES) / 100
    assert not repeated(run for _, sentence in SENTENCES for run in {*words.list_runs(sentence, 9)})


def test_no_sentence_has_training_text_or_an_instance():
    for row, sentence in SENTENCES:
        for text in (row.old_definition, row.new_definition, row.explanation):
            assert {*words.list_runs(text, 4)}.isdisjoint(words.list_runs(sentence, 4)), sentence
        named = [thing for thing in list_things(row) if thing in sentence.casefold()]
        assert not any(words.count_word(thing, sentence) for thing in named), sentence


@pytest.mark.parametrize("rows", [BUNDLED_ROWS, INVENTED_ROWS], ids=["bundled", "invented"])
@pytest.mark.parametrize("make_docs", [instances.make_docs, usage.make_docs], ids=["instances", "sentences"])
def test_each_concept_has_as_many_negatives_as_positives(rows, make_docs):
    for split in ("test", "dev"):
        for doc in make_docs(in_split(rows, split)):
            counts = Counter((item["sense"], item["label"]) for item in doc["items"])
            assert all(counts[sense, "positive"] == counts[sense, "negative"] for sense in ("new", "old"))


def test_the_invented_set_is_whole_and_has_no_duplicates_or_leaks():
    assert Counter(row.split for row in INVENTED_ROWS) == {"test": 120, "dev": 40}
    findings = check(INVENTED, INVENTED_ROWS)
    assert not any(findings.problems.values()) and not any(findings.uses.values()), str(findings)
    assert not repeated(normalise_name(row.concept) for row in ROWS)
    assert not repeated(normalise_name(thing) for row in INVENTED_ROWS for thing in row.instances + row.old_instances)
    for row in INVENTED_ROWS:
        assert (len(row.instances), len(row.hard_negatives), len(row.old_instances)) == (6, 3, 3) and row.field


def test_nothing_of_an_invented_word_or_its_old_sense_gives_an_instance_away():
    for row in INVENTED_ROWS:
        assert not any(words.count_word(row.concept, text) for text in (*list_things(row), row.new_definition)), row
        old_sense = " ".join([row.old_definition, *row.old_instances])
        assert all(words.share_in_common(thing, old_sense) < 1 for thing in row.instances), row.concept
    assert evaluate("ce-baseline", "conceptenrich_invented")[0]["auc"] < 0.56
