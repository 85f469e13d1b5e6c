"""A back end's arguments take effect or are refused."""

import inspect
from collections.abc import Iterable

from ce_tasks.errors import refuse, suggestion

_FROM_LM_EVAL = ("batch_size", "max_batch_size", "device")
"""lm-eval hands these to every back end."""


def refuse_unknown(name: str, given: Iterable[str], back_end: type) -> None:
    """`given` are the arguments that the back end's constructor does not name."""
    known = [own for own in inspect.signature(back_end.__init__).parameters if own not in ("self", "others")]  # type: ignore[misc]
    problems = []
    for argument in sorted({*given}.difference(_FROM_LM_EVAL)):
        advice = suggestion(argument, known) or " The options of a task go in --metadata."
        problems.append(f"{argument} is not one of its arguments.{advice}")
    refuse(name, problems)
