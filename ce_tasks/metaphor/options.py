"""The options of the metaphor tasks."""

from typing import ClassVar

from ce_tasks.harness.options import Options
from ce_tasks.metaphor.corpus import Subset


class MetaphorOptions(Options):
    NOT_COMPARED: ClassVar[tuple[str, ...]] = ("subset", "breakdowns")

    subset: Subset = "allpos"
    breakdowns: bool = False
