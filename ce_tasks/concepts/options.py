"""The options of the concept tasks."""

from pathlib import Path
from typing import ClassVar

from ce_tasks.concepts.prompts import Style
from ce_tasks.harness.options import Options


class ConceptOptions(Options):
    FILES: ClassVar[tuple[str, ...]] = ("concepts",)
    NOT_COMPARED: ClassVar[tuple[str, ...]] = ("encoding",)

    concepts: Path | None = None
    encoding: str | None = None
    style: Style = "likelihood"

    def without_effect(self, written: bool) -> dict[str, str]:
        needs = {}
        if self.concepts is None:
            needs["encoding"] = "a file of yours, in `concepts`"
        if written:
            needs["style"] = "a task that is scored by log-likelihood"
        return needs

    @property
    def bundled(self) -> bool:
        return self.concepts is None
