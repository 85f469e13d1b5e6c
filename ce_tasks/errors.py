"""The error for whatever the user can put right."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_SHOWN = 20


class InputError(ValueError):
    """A file, an option or a download is unusable. Our commands print the message and no traceback."""


def refuse(subject: object, problems: Sequence[str]) -> None:
    """Raise one error that lists the problems, if there are any."""
    if problems:
        more = [f"and {len(problems) - _SHOWN} more"] if len(problems) > _SHOWN else []
        raise InputError("\n  ".join([f"{subject}:", *problems[:_SHOWN], *more]))


def describe(error: "ValidationError") -> list[str]:
    """One line for each field that pydantic rejected."""
    return [
        ": ".join([*map(str, detail["loc"][:1]), detail["msg"].removeprefix("Value error, ")])
        for detail in error.errors()
    ]
