"""The options of the concept tasks."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import field_validator

from ce_tasks.concepts.prompts import Style
from ce_tasks.harness.options import Options


class DefinableOptions(Options):
    defined: bool = False


class ConceptOptions(DefinableOptions):
    FILES: ClassVar[tuple[str, ...]] = ("concepts",)
    NAMED_DATA: ClassVar[tuple[str, ...]] = ("invented", "newterm")
    NOT_COMPARED: ClassVar[tuple[str, ...]] = ("encoding",)

    concepts: Literal["invented"] | Path | None = None
    encoding: str | None = None

    @field_validator("concepts", mode="before")
    @classmethod
    def _refuse_newterm(cls, given: Any) -> Any:
        if given == "newterm":
            raise ValueError("only the trainer takes newterm. To test on it, run the task newterm")
        return given

    def without_effect(self, written: bool) -> dict[str, str]:
        if self.bundled:
            return {"encoding": "a file of yours, in `concepts`"}
        return {}

    @property
    def bundled(self) -> bool:
        return not isinstance(self.concepts, Path)


class InstanceOptions(ConceptOptions):
    """For the tasks that ask about instances."""

    style: Style = "likelihood"

    def without_effect(self, written: bool) -> dict[str, str]:
        needs = super().without_effect(written)
        if written:
            needs["style"] = "a task that is scored by log-likelihood"
        elif self.style == "defined":
            needs["defined"] = "a task that does not always give the definition, such as conceptenrich"
        return needs
