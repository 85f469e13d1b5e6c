"""Concepts: words with an old sense, a new sense, and things that are instances of each."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ValidationInfo, field_validator, model_validator

from ce_tasks.concepts import sentences
from ce_tasks.errors import InputError, suggestion
from ce_tasks.files.list_cells import TypedLines
from ce_tasks.files.records import Record, read_records, refuse_partial_splits
from ce_tasks.hashing import fair_order, fingerprint

BUNDLED = Path(__file__).parent / "data" / "concepts.jsonl"
INVENTED = BUNDLED.with_name("invented.jsonl")


def normalise_name(name: str) -> str:
    """The form in which names are compared: "An iPad" is "ipad"."""
    words = name.casefold().split()
    return " ".join(words[1:] if len(words) > 1 and words[0] in ("a", "an", "the") else words)


def taught_key(concept: str, new_definition: str) -> str:
    """A short hash of a sense, by which a training record lists it without giving its text away."""
    return fingerprint(normalise_name(concept), normalise_name(new_definition))[:12]


class Concept(Record):
    ALIASES: ClassVar[dict[str, str]] = {"enriched_definition": "new_definition", "examples": "instances"}
    SENTENCES: ClassVar[frozenset[str]] = frozenset({"uses", "old_uses"})

    concept: str
    old_definition: str = ""
    new_definition: str
    instances: tuple[str, ...] = ()
    explanation: str = ""
    old_instances: tuple[str, ...] = ()
    hard_negatives: tuple[str, ...] = ()
    not_negatives: tuple[str, ...] = ()
    """Other concepts' instances that fit this word too, in some sense, and so must not be its negatives."""
    split: Annotated[Literal["test", "dev"], BeforeValidator(lambda split: str(split).lower())] | None = None
    field: str = ""
    uses: tuple[str, ...] = ()
    """Sentences that use the word in its new sense. They are tested on, and never trained on."""
    old_uses: tuple[str, ...] = ()

    @field_validator("uses", "old_uses", mode="before")
    @classmethod
    def _divide_typed_lines(cls, given: Any, known: ValidationInfo) -> Any:
        if isinstance(given, TypedLines) and "concept" in known.data:
            return [sentence for line in given for sentence in sentences.divide_line(known.data["concept"], line)]
        return given

    @field_validator("uses", "old_uses")
    @classmethod
    def _require_the_word(cls, given: tuple[str, ...], known: ValidationInfo) -> tuple[str, ...]:
        if "concept" in known.data:  # If not, that is the error.
            for sentence in given:
                sentences.require_usable(known.data["concept"], sentence)
        return given

    @field_validator("instances", "old_instances", "hard_negatives", "uses", "old_uses")
    @classmethod
    def _drop_repeats(cls, things: tuple[str, ...]) -> tuple[str, ...]:
        first: dict[str, str] = {}
        for thing in things:
            first.setdefault(normalise_name(thing), thing)
        return tuple(first.values())

    @model_validator(mode="after")
    def _require_consistent_labels(self) -> Concept:
        if both := {*map(normalise_name, self.instances)} & {*map(normalise_name, self.hard_negatives)}:
            raise ValueError(f"{min(both)!r} is both an instance and a hard negative")
        if both := {*self.uses} & {*self.old_uses}:
            raise ValueError(f"{min(both)!r} is in both uses and old_uses")
        return self

    def key(self) -> str:
        """It has the definition too, since a word may have a row for each of its new senses."""
        return f"{self.concept}: {self.new_definition}"

    def as_doc(self) -> dict[str, Any]:
        """What every task's document has of its concept."""
        return self.model_dump(include={"concept", "field", "old_definition", "new_definition"})


class ConceptWithInstances(Concept):
    """A row as the tasks that ask about instances need it."""

    instances: tuple[str, ...]

    @model_validator(mode="after")
    def _require_instances(self) -> ConceptWithInstances:
        if not self.instances:
            raise ValueError("instances: the list is empty")
        return self


def read_concepts(
    source: str | Path | None = None, encoding: str | None = None, kind: type[Concept] = Concept
) -> list[Concept]:
    """The bundled set, "invented", or a user's file."""
    concepts = read_records(_find_file(source), kind, encoding)
    refuse_partial_splits(source, [(row.concept, row.split) for row in concepts])
    return concepts


def _find_file(source: str | Path | None) -> Path:
    if source is None:
        return BUNDLED
    if source == "invented":
        return INVENTED
    path = Path(source)
    if not path.suffix and not path.exists() and (hint := suggestion(source, ["invented", "newterm"])):
        raise InputError(f"There is no file {source}.{hint}")
    return path


def in_split(concepts: list[Concept], split: str) -> list[Concept]:
    chosen = [concept for concept in concepts if (concept.split or "test") == split]
    if not chosen:
        raise InputError(f"The concepts have no {split} split. A file without a split column is all test")
    return fair_order(chosen, name=Concept.key, group=lambda concept: concept.field)
