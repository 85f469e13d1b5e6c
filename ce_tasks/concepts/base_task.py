"""What the tasks share that can give the model a word's definition."""

from collections.abc import Iterable, Iterator
from typing import Any

from ce_tasks.concepts.options import DefinableOptions
from ce_tasks.errors import InputError
from ce_tasks.harness.benchmark import Doc
from ce_tasks.harness.prompting import Layout, Window
from ce_tasks.harness.task import PooledTask


class DefinableTask[OptionsT: DefinableOptions](PooledTask[OptionsT]):
    def prepare(self, docs: list[Doc], layout: Layout, window: Window) -> None:
        if self.config.num_fewshot:
            raise InputError(f"{self.config.task} takes no examples. Leave num_fewshot at 0")
        if self.options.defined and not self.model_reads_prompts:
            raise InputError(f"{self.config.task}: `defined` has no effect on a back end that reads no prompt")

    @property
    def model_reads_prompts(self) -> bool:
        return bool(getattr(self.model, "reads_prompts", True))

    def require_all_fit(self, pairs: Iterable[tuple[Any, str]], window: Window, name: str) -> Iterator[tuple[Any, str]]:
        """Passes each (context, continuation) on, unless it is too long."""
        for context, continuation in pairs:
            self.require_room(f"{context}{continuation}", 0, window, name)
            yield context, continuation
