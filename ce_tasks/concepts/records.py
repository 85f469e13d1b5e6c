"""Concepts: words with an old sense, a new sense, and things that are instances of each."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, field_validator, model_validator

from ce_tasks.errors import InputError
from ce_tasks.files.records import Record, read_records, refuse_partial_splits
from ce_tasks.hashing import fair_order, fingerprint

BUNDLED = Path(__file__).parent / "data" / "concepts.jsonl"


def normalise_name(name: str) -> str:
    """The form in which names are compared: "An iPad" is "ipad"."""
    words = name.casefold().split()
    return " ".join(words[1:] if len(words) > 1 and words[0] in ("a", "an", "the") else words)


def taught_key(concept: str, new_definition: str) -> str:
    """A short hash of a sense, by which a training record lists it without giving its text away."""
    return fingerprint(normalise_name(concept), normalise_name(new_definition))[:12]


class Concept(Record):
    ALIASES: ClassVar[dict[str, str]] = {"enriched_definition": "new_definition", "examples": "instances"}

    concept: str
    old_definition: str
    new_definition: str
    instances: tuple[str, ...]
    explanation: str = ""
    old_instances: tuple[str, ...] = ()
    hard_negatives: tuple[str, ...] = ()
    not_negatives: tuple[str, ...] = ()
    """Other concepts' instances that fit this word too, in some sense, and so must not be its negatives."""
    split: Annotated[Literal["test", "dev"], BeforeValidator(lambda split: str(split).lower())] | None = None
    field: str = ""

    @field_validator("instances", "old_instances", "hard_negatives")
    @classmethod
    def _drop_repeats(cls, things: tuple[str, ...]) -> tuple[str, ...]:
        first: dict[str, str] = {}
        for thing in things:
            first.setdefault(normalise_name(thing), thing)
        return tuple(first.values())

    @model_validator(mode="after")
    def _require_consistent_labels(self) -> "Concept":
        if not self.instances:
            raise ValueError("instances: the list is empty")
        if both := {*map(normalise_name, self.instances)} & {*map(normalise_name, self.hard_negatives)}:
            raise ValueError(f"{min(both)!r} is both an instance and a hard negative")
        return self

    def key(self) -> str:
        """It has the definition too, since a word may have a row for each of its new senses."""
        return f"{self.concept}: {self.new_definition}"


def read_concepts(path: str | Path | None = None, encoding: str | None = None) -> list[Concept]:
    """A user's file, or the bundled set."""
    concepts = read_records(BUNDLED if path is None else path, Concept, encoding)
    refuse_partial_splits(path, [(row.concept, row.split) for row in concepts])
    return concepts


def in_split(concepts: list[Concept], split: str) -> list[Concept]:
    chosen = [concept for concept in concepts if (concept.split or "test") == split]
    if not chosen:
        raise InputError(f"The concepts have no {split} split. A file without a split column is all test")
    return fair_order(chosen, name=Concept.key, group=lambda concept: concept.field)
