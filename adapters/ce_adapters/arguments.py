"""A back end's arguments take effect or are refused."""

import inspect
from collections.abc import Iterable

from ce_tasks.errors import refuse, suggestion

_FROM_LM_EVAL = ("batch_size", "max_batch_size", "device")
"""lm-eval hands these to every back end."""


def refuse_unknown(name: str, given: Iterable[str], back_end: type) -> None:
    """`given` are the arguments that the back end's constructor does not name."""
    parameters = inspect.signature(back_end.__init__).parameters  # type: ignore[misc]
    known = [parameter for parameter in parameters if parameter not in ("self", "others")]
    problems = []
    for argument in sorted({*given}.difference(_FROM_LM_EVAL)):
        advice = suggestion(argument, known) or " The options of a task go in --metadata."
        problems.append(f"{argument} is not one of its arguments.{advice}")
    refuse(name, problems)
