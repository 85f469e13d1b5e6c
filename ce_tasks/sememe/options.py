"""The options of the sememe tasks."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import model_validator

from ce_tasks.harness.options import Options
from ce_tasks.sememe.examples import Method
from ce_tasks.sememe.formats import FormatName
from ce_tasks.sememe.records import Language


class SememeOptions(Options):
    FILES: ClassVar[tuple[str, ...]] = ("terms",)
    NOT_COMPARED: ClassVar[tuple[str, ...]] = ("source", "encoding", "breakdowns")
    IN_TITLE: ClassVar[tuple[str, ...]] = ("split", "constrained")

    source: Literal["bundled", "hownet"] = "bundled"
    terms: Path | None = None
    encoding: str | None = None
    format: FormatName = "quintuple"
    examples: Method = "nss"
    cot: bool = True
    language: Language = "en"
    pool: Literal["domain", "full"] = "domain"
    inventory: Literal["file", "hownet"] = "file"
    constrained: bool = False
    breakdowns: bool = False

    @model_validator(mode="after")
    def _require_one_glossary(self) -> SememeOptions:
        if self.terms and self.source == "hownet":
            raise ValueError("a task on HowNet cannot take terms")
        return self

    def without_effect(self, written: bool) -> dict[str, str]:
        needs = {}
        if self.terms is None:
            needs["encoding"] = "a file of yours, in `terms`"
        if self.source != "hownet":
            needs["pool"] = "a task on HowNet, such as sememe_hownet"
        return needs

    @property
    def bundled(self) -> bool:
        return self.terms is None and self.source == "bundled"
