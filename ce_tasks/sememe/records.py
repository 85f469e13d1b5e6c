"""Terms, and a glossary's split into items and the pool that their examples come from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, FiniteFloat, field_validator, model_validator

from ce_tasks.errors import InputError, refuse
from ce_tasks.files.records import Record, read_records, refuse_partial_splits
from ce_tasks.hashing import fair_order
from ce_tasks.sememe import kdml
from ce_tasks.sememe.inventory import Inventory
from ce_tasks.sememe.tree import Tree

DATA = Path(__file__).parent / "data"
CHINESE = re.compile(r"[\u4e00-\u9fff]")

Language = Literal["en", "zh", "mixed"]


class Entry(Record):
    """A term as a model may see it."""

    NUMBERS: ClassVar[frozenset[str]] = frozenset({"popularity"})
    ON_REPEAT: ClassVar[str] = "If they are two senses, add a column `id` and give each row its own"

    term: str
    definition: str
    id: str = ""
    domain: str = ""
    term_zh: str = ""
    definition_zh: str = ""

    @model_validator(mode="before")
    @classmethod
    def _default_id_to_term(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"id": fields.get("term", ""), **fields}

    def key(self) -> str:
        return self.id

    @cached_property
    def names(self) -> frozenset[str]:
        """The term in each language, in the form in which terms are compared."""
        return frozenset(re.sub(r"[\s_]+", " ", name.casefold()) for name in (self.term, self.term_zh) if name)

    def text(self, language: Language) -> tuple[str, str]:
        """The term and the definition that a model is shown."""
        if language == "mixed":
            return f"{self.term} ({self.term_zh})", f"{self.definition} {self.definition_zh}"
        if language == "zh" and self.term_zh and self.definition_zh:
            return self.term_zh, self.definition_zh
        return self.term, self.definition


class Draft(Entry):
    """A row that may still lack its tree."""

    tree: str = ""
    split: Annotated[Literal["test", "dev", "pool"], BeforeValidator(lambda split: str(split).lower())] | None = None
    popularity: FiniteFloat | None = None

    @field_validator("tree")
    @classmethod
    def _require_kdml(cls, tree: str) -> str:
        if tree:
            kdml.parse(tree)
        return tree


class Term(Draft):
    tree: str

    @cached_property
    def golds(self) -> list[Tree]:
        return kdml.parse(self.tree)


class Prediction(Record):
    MAX_CELL: ClassVar[int] = 4_000_000

    id: str
    output: str = ""
    """A model may well write nothing, but the column must be there."""

    def key(self) -> str:
        return self.id

    @classmethod
    def required(cls) -> list[str]:
        return ["id", "output"]


def lacking_language(entries: Sequence[Entry], language: Language) -> list[Entry]:
    """The entries that cannot be shown in the language. For `zh`, a Chinese text in `definition` serves too."""
    if language == "en":
        return []
    untranslated = [entry for entry in entries if not (entry.term_zh and entry.definition_zh)]
    if language == "zh":
        return [entry for entry in untranslated if not CHINESE.search(entry.definition)]
    return untranslated


def require_language(name: object, entries: Sequence[Entry], language: Language) -> None:
    """Refuse a language that some term is not written in."""
    refuse(
        f"{name} cannot be run with language={language}",
        [f"{entry.id!r} has no term_zh and definition_zh" for entry in lacking_language(entries, language)],
    )


@dataclass(frozen=True)
class Glossary:
    name: str
    terms: Sequence[Term]

    @classmethod
    def read(cls, path: str | Path, encoding: str | None = None) -> Glossary:
        terms = read_records(path, Term, encoding)
        refuse_partial_splits(path, [(term.id, term.split) for term in terms])
        return cls(str(path), terms)

    @classmethod
    def bundled(cls) -> Glossary:
        return cls("the bundled glossary", read_records(DATA / "glossary.jsonl", Term))

    def items(self, split: str) -> list[Term]:
        chosen = [term for term in self.terms if (term.split or "test") == split]
        if not chosen:
            raise InputError(f"{self.name} has no {split} terms")
        return fair_order(chosen, name=lambda term: term.id, group=lambda term: term.domain)

    def pool(self) -> list[Term]:
        """Where examples come from. Without splits that is every term, and an item skips its namesakes."""
        held_out = {name for term in self.terms if term.split in ("test", "dev") for name in term.names}
        pool = (term for term in self.terms if term.split in ("pool", None) and not term.names & held_out)
        return sorted(pool, key=lambda term: term.id)

    def inventory(self, sememes: Iterable[str] | None = None) -> Inventory:
        """Its own roles, and its own sememes unless others are given."""
        return Inventory.of((gold for term in self.terms for gold in term.golds), sememes)
