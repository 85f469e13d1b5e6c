"""From a file's bytes to text, with no guess at the encoding."""

import codecs
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import webencodings

from ce_tasks.errors import InputError

_UNMARKED_UTF16 = re.compile(r"\w\0+\w\0+\w\0")
"""What UTF-16 without its byte-order mark, and UTF-32, look like in any other encoding."""
_HOW_TO_STATE = 'add --encoding gbk, big5, windows-1252 and so on (for a task, the option {"encoding": "gbk"})'


def read_text(path: Path, encoding: str | None = None, utf8_by_standard: bool = False) -> str:
    """By the byte-order mark, else as UTF-8 or in the `encoding` that the user states.

    One command may read several files, so a stated encoding does not rule UTF-8 out. A file that reads in both ways is
    refused, unless its format prescribes UTF-8, as JSON does.
    """
    content = path.read_bytes()
    readings: list[str] = []
    for label in dict.fromkeys(["utf-8", encoding or "utf-8"]):
        with suppress(UnicodeError):
            text, _ = webencodings.decode(content, find_encoding(label), errors="strict")
            if text not in readings and not _UNMARKED_UTF16.search(text, 0, 4096):
                readings.append(text)

    if not readings and encoding:
        raise InputError(f"{path} is neither UTF-8 nor {encoding}. Save it as UTF-8 or xlsx, or state its encoding")
    if not readings:
        raise InputError(f"{path} is not UTF-8. Save it as UTF-8 or xlsx, or {_HOW_TO_STATE}")
    if len(readings) > 1 and not utf8_by_standard:
        as_utf8, as_stated = map(_first_foreign_word, readings)
        raise InputError(
            f"{path} has {as_utf8!r} if it is UTF-8, and {as_stated!r} if it is {encoding}. "
            "If it is UTF-8, leave the encoding out. Otherwise save it as UTF-8 or xlsx"
        )
    return readings[0]


def find_encoding(name: str) -> Any:
    """By a browser's name for it, or by Python's."""
    if known := webencodings.lookup(name):
        return known
    try:
        "a".encode(name)  # Unlike a look-up, this refuses the codecs that are not for text.
    except LookupError:
        raise InputError(f"{name!r} is not an encoding. Try gbk, big5, shift_jis, windows-1252 or utf-16le") from None
    return webencodings.Encoding(name, codecs.lookup(name))


def _first_foreign_word(text: str) -> str:
    found = re.search(r"[a-zA-Z]{0,10}[^\0-\x7f]{1,10}", text)
    return found[0] if found else text[:10]
