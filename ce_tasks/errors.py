"""The error for whatever the user can put right."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_SHOWN = 20


class InputError(ValueError):
    """A file, an option or a download is unusable. Our commands print the message and no traceback."""


class UnsupportedVersion(InputError):
    """A library's insides are not as we rely on them to be."""

    def __init__(self, library: str, version: str, finding: str) -> None:
        super().__init__(f"lm-eval-concepts cannot run on {library} {version}: {finding}. Install an earlier version")


def exit_status(program: str, work: Callable[[], int | None], *others: type[Exception]) -> int:
    """Do a command's work. What the user can put right is printed as one message, and so are the `others`."""
    expected: tuple[type[Exception], ...] = (InputError, OSError, *others)
    try:
        return work() or 0
    except expected as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


@contextmanager
def explaining_failure(subject: str) -> Iterator[None]:
    """For a library's loading of a model, which fails in these ways on a wrong name or folder."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load {subject}: {error}") from None


def refuse(subject: object, problems: Sequence[str]) -> None:
    """Raise one error that lists the problems, if there are any."""
    if problems:
        lines = [f"{subject}:", *problems[:_SHOWN]]
        if len(problems) > _SHOWN:
            lines.append(f"and {len(problems) - _SHOWN} more")
        raise InputError("\n  ".join(lines))


def suggestion(wrong: object, names: Iterable[str]) -> str:
    """A sentence to append that has the nearest right name, or nothing if none is near."""
    nearest = get_close_matches(str(wrong).lower().replace("-", "_"), list(names), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def require_format(path: object, found: object, known: int) -> None:
    if found != known:
        raise InputError(f"{path} was written by a later version of lm-eval-concepts")


def describe(error: ValidationError, depth: int = 1) -> list[str]:
    """One line for each field that pydantic rejected."""
    lines = []
    for detail in error.errors():
        place = [f"entry {part + 1}" if isinstance(part, int) else part for part in detail["loc"][:depth]]
        cause = "empty or missing" if detail["type"] == "missing" else detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "literal_error":
            cause += "." + suggestion(detail["input"], re.findall(r"'(\w+)'", cause))
        lines.append(": ".join([*place, cause]))
    return lines
