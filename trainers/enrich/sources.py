"""The concepts that a run teaches, and those of them that its report is about."""

from collections.abc import Sequence
from typing import NamedTuple

from ce_tasks.concepts.newterm import corpus
from ce_tasks.concepts.records import Concept, in_split, read_concepts
from ce_tasks.harness.benchmark import Doc

NAMED_SETS = ("invented", "newterm")


class Subject(NamedTuple):
    """What a report measures."""

    title: str
    concepts: Sequence[Concept]
    questions: Sequence[Doc] = ()
    """NewTerm's, on these concepts."""


def read_taught(source: str | None, encoding: str | None) -> list[Concept]:
    """`source` is --concepts."""
    concepts = corpus.read_entries() if source == "newterm" else read_concepts(source, encoding)
    return sorted(concepts, key=Concept.key)


def choose_subject(source: str | None, concepts: list[Concept]) -> Subject:
    """The dev concepts where there are any, so that reading reports tunes nothing on the test split."""
    split: corpus.Split = "dev" if any(concept.split == "dev" for concept in concepts) else "test"
    chosen = in_split(concepts, split)
    questions = corpus.read_questions(split) if source == "newterm" else ()
    return Subject(f"{len(chosen)} {split} concepts", chosen, questions)
