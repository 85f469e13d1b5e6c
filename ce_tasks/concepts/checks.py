"""What a file of concepts supports, and what would mislead in it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ce_tasks.concepts import words
from ce_tasks.concepts.define.scoring import list_definitions
from ce_tasks.concepts.records import Concept, normalise_name
from ce_tasks.files.findings import Findings, describe_duplicates
from ce_tasks.files.records import refuse_partial_splits

_WORD_CHARACTER = "[0-9a-zß-ӿ]"
"""Digits and the Latin, Greek and Cyrillic letters. In a script without spaces, a match may be anywhere."""
_FEWEST_WORDS_BEFORE = 4
_SHARED_RUN = 5
_TRAINED_COLUMNS = ("old_definition", "new_definition", "explanation")


def check(path: Path, rows: Sequence[Concept]) -> Findings:
    refuse_partial_splits(path, [(row.key(), row.split) for row in rows])
    test = [row for row in rows if row.split != "dev"]
    problems = {
        "Duplicates": _find_duplicates(rows),
        "Instances in the training text, which a model could learn by heart": [
            leak for row in rows for leak in _find_leaks(row)
        ],
        "Test sentences that repeat the training text": [line for row in rows for line in _find_repeated_text(row)],
        "Test sentences that show little": [line for row in rows for line in _find_weak_sentences(row)],
    }
    findings = Findings(_find_lacks(rows, test), problems)
    findings.note_if_too_few(len(test), "test concepts")
    return findings


def _find_lacks(rows: Sequence[Concept], test: Sequence[Concept]) -> dict[str, str | None]:
    with_old_instances = [row for row in test if row.old_instances]
    dev = [row for row in rows if row.split == "dev"]
    unexplained = [row for row in rows if not row.explanation]
    definitions = list_definitions([row.as_doc() for row in test])
    return {
        "conceptenrich, and its _yesno, _defined and _gen forms": _find_lack_of_instances(rows, test),
        "auc_old": "old_instances for two test concepts" if len(with_old_instances) < 2 else None,
        "auc_hard": None if any(row.hard_negatives for row in test) else "hard_negatives",
        "conceptenrich_usage": "uses for two test concepts" if sum(bool(row.uses) for row in test) < 2 else None,
        "its auc_old and ppl_after_word": (
            "old_uses for two test concepts" if sum(bool(row.old_uses) for row in test) < 2 else None
        ),
        "conceptenrich_define": "two definitions in the test split" if len(definitions) < 2 else None,
        "split=dev": "two dev concepts" if len(dev) < 2 else None,
        "trainers.enrich --objective mem, or --explanations self": None,
        "trainers.enrich with given or shuffled explanations": (
            f"an explanation in {len(unexplained)} more rows" if unexplained else None
        ),
    }


def _find_lack_of_instances(rows: Sequence[Concept], test: Sequence[Concept]) -> str | None:
    if lacking := sum(not row.instances for row in rows):
        return f"instances in {lacking} more rows"
    return "two test concepts" if len(test) < 2 else None


def _find_duplicates(rows: Sequence[Concept]) -> list[str]:
    names = [(normalise_name(row.concept), row.new_definition) for row in rows]
    definitions = [(normalise_name(row.new_definition), row.concept) for row in rows]
    instances = [(normalise_name(thing), row.concept) for row in rows for thing in row.instances]
    sentences = [(normalise_name(text), row.concept) for row in rows for text in (*row.uses, *row.old_uses)]
    return [
        *describe_duplicates("word", names),
        *describe_duplicates("new definition", definitions),
        *describe_duplicates("instance", instances),
        *describe_duplicates("sentence", sentences),
    ]


def _find_leaks(row: Concept) -> Iterator[str]:
    """A line for each thing that is asked about and that the row's own texts name."""
    for column in _TRAINED_COLUMNS:
        text = " ".join(getattr(row, column).casefold().split())
        for thing in (*row.instances, *row.old_instances, *row.hard_negatives):
            if _mentions(text, normalise_name(thing)):
                yield f"{row.concept!r}: {thing!r} is in its {column}"


def _find_repeated_text(row: Concept) -> Iterator[str]:
    for column in _TRAINED_COLUMNS:
        trained = words.list_runs(getattr(row, column), _SHARED_RUN)
        for sentence in (*row.uses, *row.old_uses):
            if not {*trained}.isdisjoint(words.list_runs(sentence, _SHARED_RUN)):
                yield f"{row.concept!r}: {sentence!r} shares {_SHARED_RUN} words in a row with its {column}"


def _find_weak_sentences(row: Concept) -> Iterator[str]:
    for sentence in (*row.uses, *row.old_uses):
        found = words.find_word(row.concept, sentence)
        assert found  # The record has made sure of that.
        if len(words.split_words(found.before)) < _FEWEST_WORDS_BEFORE:
            yield f"{sentence!r} has under {_FEWEST_WORDS_BEFORE} words before {row.concept!r} to show its sense"
        if words.count_word(row.concept, found.after):
            yield f"{sentence!r} has {row.concept!r} more than once, and only the first is scored"
        if sentence in row.old_uses and not words.split_words(found.after):
            yield f"{sentence!r} ends with the word, so it has no part in ppl_after_word"


def _mentions(text: str, name: str) -> bool:
    """As whole words, in the singular or the plural."""
    if name not in text:  # Far faster than compiling a pattern for each name.
        return False
    return bool(re.search(rf"(?<!{_WORD_CHARACTER}){re.escape(name)}(e?s)?(?!{_WORD_CHARACTER})", text))
