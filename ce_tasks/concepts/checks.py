"""What a file of concepts supports, and what would mislead in it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ce_tasks.concepts.records import Concept, normalise_name
from ce_tasks.files.findings import Findings, describe_duplicates
from ce_tasks.files.records import refuse_partial_splits

_WORD_CHARACTER = "[0-9a-zß-ӿ]"
"""Digits and the Latin, Greek and Cyrillic letters. In a script without spaces, a match may be anywhere."""


def check(path: Path, rows: Sequence[Concept]) -> Findings:
    refuse_partial_splits(path, [(row.key(), row.split) for row in rows])
    test = [row for row in rows if row.split != "dev"]
    problems = {
        "Duplicates": _find_duplicates(rows),
        "Instances in the training text, which a model could learn by heart": [
            leak for row in rows for leak in _find_leaks(row)
        ],
    }
    findings = Findings(_find_lacks(rows, test), problems)
    findings.note_if_too_few(len(test), "test concepts")
    return findings


def _find_lacks(rows: Sequence[Concept], test: Sequence[Concept]) -> dict[str, str | None]:
    with_old_instances = [row for row in test if row.old_instances]
    dev = [row for row in rows if row.split == "dev"]
    unexplained = [row for row in rows if not row.explanation]
    return {
        "conceptenrich, and its _yesno, _defined and _gen forms": "two test concepts" if len(test) < 2 else None,
        "auc_old": "old_instances for two test concepts" if len(with_old_instances) < 2 else None,
        "auc_hard": None if any(row.hard_negatives for row in test) else "hard_negatives",
        "split=dev": "two dev concepts" if len(dev) < 2 else None,
        "trainers.enrich --objective mem, or --explanations self": None,
        "trainers.enrich with given or shuffled explanations": (
            f"an explanation in {len(unexplained)} more rows" if unexplained else None
        ),
    }


def _find_duplicates(rows: Sequence[Concept]) -> list[str]:
    words = [(normalise_name(row.concept), row.new_definition) for row in rows]
    definitions = [(normalise_name(row.new_definition), row.concept) for row in rows]
    instances = [(normalise_name(thing), row.concept) for row in rows for thing in row.instances]
    return [
        *describe_duplicates("word", words),
        *describe_duplicates("new definition", definitions),
        *describe_duplicates("instance", instances),
    ]


def _find_leaks(row: Concept) -> Iterator[str]:
    """A line for each thing that is asked about and that the row's own texts name."""
    for column in ("old_definition", "new_definition", "explanation"):
        text = " ".join(getattr(row, column).casefold().split())
        for thing in (*row.instances, *row.old_instances, *row.hard_negatives):
            if _mentions(text, normalise_name(thing)):
                yield f"{row.concept!r}: {thing!r} is in its {column}"


def _mentions(text: str, name: str) -> bool:
    """As whole words, in the singular or the plural."""
    if name not in text:  # Far faster than compiling a pattern for each name.
        return False
    return bool(re.search(rf"(?<!{_WORD_CHARACTER}){re.escape(name)}(e?s)?(?!{_WORD_CHARACTER})", text))
