"""The items of a list that is written in one cell, by a program or by a person."""

import ast
import html.entities
import json
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ce_tasks.errors import InputError

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PRINTED_ITEM = re.compile(rf"(?:np\.str_\(({_STRING})\)|({_STRING})|(-?[0-9][0-9.e]*+)|None|null|nan|NaN)[\s,]*+")
_PRINTED_LIST = re.compile(r"(?s)(?:array\(|c(?=\())?[\[({]\s*+(.*?)[\])}](?:,\s*dtype=[^()]*\))?")

_SEPARATORS = ";；|\t•"
_COMMAS = "，、,"
# What no separator divides: an aside in brackets, a quoted item, the comma of 1,000 and that of "Apple, Inc."
_UNDIVIDED = (
    r"\([^()\n]*+\)|（[^（）\n]*+）|(?<![^\s,;|])\"[^\"\n]*+\"|“[^“”\n]*+”|(?<=\d),(?=\d{3}(?!\d))"
    r"|, (?:Inc|Ltd|LLC|Co|Corp|Jr|Sr)\b"
)
_BULLET = re.compile(
    r"[-*+–—]\s+|[-*](?=[A-Z\u4e00-\u9fff])|[•·●▪\uf0b7①-⑳]\s*|\(?(?:\d{1,3}|[a-z](?=\)))[.)]\s+|[(（]?\d{1,3}[.、)）](?![\da-z])"
)
_NUMBER = re.compile(r"(?:^|[,;，；]?\s+|[;；])[(（]?(\d{1,3})(?:[.)]\s+|[.、)）](?!\d))|[,;，；]?\s*([①-⑳])")
_INTRODUCTION = re.compile(r"(?:e\.g\.,?|such as|for example,?|例如|比如)[:：\s]*+|[^\n]{1,30}[:：]\n", re.IGNORECASE)
_CONJUNCTION = re.compile(r"(?:and|or|&) +|以及")
_INNER_CONJUNCTION = re.compile(r" (?:and|or) |(?<=.)(?:和|以及|或)(?=.)")
_ABBREVIATION = re.compile(r"(?:\b(?:Inc|Ltd|Co|Corp|Bros|Jr|Sr|St|[A-Z])|\.\w{1,2})\.$")
_AND_SO_ON = re.compile(r"(?:\betc|\band so on|\.\.\.|…+|等等|(?<![平高中相同初上下不对劣低])等)[.。]?$")
_ADVICE = "Separate its items with ; or, if it is one item, end it with ;"


@dataclass(frozen=True)
class ListStyle:
    """What the file's cells show about its commas, which may separate items or be part of one."""

    has_separators: bool
    has_item_a_line: bool

    @classmethod
    def of(cls, cells: Iterable[str]) -> ListStyle:
        typed = [_prepared(cell) for cell in cells if _printed_items(cell) is None]
        return cls(
            has_separators=any(len(_divide(cell, _SEPARATORS)) > 1 for cell in typed),
            has_item_a_line=any("\n" in cell and len(_divide(cell, _COMMAS)) == 1 for cell in typed),
        )


def split_list(cell: str, style: ListStyle) -> list[Any]:
    """An InputError says why a cell is ambiguous."""
    if (printed := _printed_items(cell)) is not None:
        return printed
    if cell.startswith("[") and cell.endswith("]"):
        raise InputError('write a list as ["a", "b"] or as a; b')
    return _without_prose(_typed_items(_prepared(cell), style))


class TypedLines(list[str]):
    """The lines of a cell of sentences. Each may hold several, which only the record's other fields can tell."""


def split_sentences(cell: str) -> list[str]:
    """A printed list's items, or else TypedLines. Only a line break, a tab, | or a number surely ends a sentence."""
    if (printed := _printed_items(cell)) is not None:
        return [str(item).strip() for item in printed if str(item).strip()]
    if cell.startswith("[") and cell.endswith("]"):
        raise InputError('write a list as ["a", "b"], or with each sentence on its own line')
    cell = _prepared(cell)
    if "\n" in cell and _BULLET.match(cell):
        lines = _bulleted_items(cell.split("\n"))
    else:
        lines = _numbered_items(cell) or re.split("[\n|\t•]", cell)
    lines = [line.strip() for line in lines if line.strip()]
    if all(map(_BULLET.match, lines)):
        lines = [_BULLET.sub("", line, count=1) for line in lines]
    return TypedLines(lines)


def _printed_items(cell: str) -> list[Any] | None:
    """The items of a list as JSON, Python, NumPy or R prints it. NumPy puts no commas between them."""
    printed = _PRINTED_LIST.fullmatch(cell)
    if not printed or _PRINTED_ITEM.sub("", printed[1]):
        return None
    if not cell.startswith("[") and not re.search("['\"]", cell):
        return None  # (1984) may be an item.
    items = []
    for wrapped, string, number in _PRINTED_ITEM.findall(printed[1]):
        items.append(_unescaped(wrapped or string) if wrapped or string else number)
    return items


def _unescaped(literal: str) -> str:
    """JSON comes first, since Python would keep the backslash of \\/ and the halves of a surrogate pair."""
    with suppress(ValueError):
        return str(json.loads(literal, strict=False))
    with suppress(ValueError, SyntaxError):
        return str(ast.literal_eval(literal))
    return literal[1:-1]


def _prepared(cell: str) -> str:
    """With escapes decoded, and lines joined where a comma list was only wrapped."""
    cell = re.sub(r"&(\w+;|#\d+;)", _entity, cell)
    cell = re.sub(r"(?:\\r)?\\n|<br ?/?>", "\n", cell)
    if introduction := _INTRODUCTION.match(cell):
        cell = cell[introduction.end() :]
    if re.fullmatch(r"\{[^{}]*,[^{}]*\}", cell):  # PostgreSQL's array.
        cell = cell[1:-1]
    lines = [line.strip() for line in cell.splitlines() if line.strip()]
    if lines and _BULLET.match(lines[0]):
        return "\n".join(lines)
    return re.sub(f"(?<=[{_COMMAS}])\n", " ", "\n".join(lines))


def _entity(found: re.Match[str]) -> str:
    """`&amp;` is an escape, and the `&D;` of "R&D; sales" is not."""
    is_known = found[1] in html.entities.html5 or found[1].startswith("#")
    return html.unescape(found[0]) if is_known else found[0]


def _typed_items(cell: str, style: ListStyle) -> list[str]:
    lines = cell.split("\n")
    if len(lines) > 1 and _BULLET.match(cell):
        return _bulleted_items(lines)
    if numbered := _numbered_items(cell):
        return numbered
    if len(_divide(cell, _SEPARATORS)) > 1:
        return _divide(cell, _SEPARATORS + "\n")
    items = _divide(cell, _COMMAS)
    if len(items) == 1:
        if len(lines) == 1 and " / " in cell:
            raise InputError(f"{cell!r} is ambiguous, since / may be part of an item. {_ADVICE}")
        return lines
    if len(lines) > 1:
        if not style.has_item_a_line:
            raise InputError(f"{cell!r} has both commas and line breaks, so it is ambiguous. {_ADVICE}")
        return lines
    if style.has_separators or style.has_item_a_line:
        raise InputError(f"other lists in this file are not separated by commas, so {cell!r} is ambiguous. {_ADVICE}")
    last = items[-1].strip()
    if _INNER_CONJUNCTION.search(re.sub(_UNDIVIDED, "", last)) and not _CONJUNCTION.match(last):
        raise InputError(f"{last!r} may be one item or two, so {cell!r} is ambiguous. Separate its items with ;")
    return items


def _bulleted_items(lines: list[str]) -> list[str]:
    """A line without a bullet goes on with the item above it."""
    items: list[str] = []
    for line in lines:
        if _BULLET.match(line):
            items.append(line.rstrip(_COMMAS + ";；"))
        else:
            items[-1] += f" {line}".rstrip(_COMMAS + ";；")
    return items


def _numbered_items(cell: str) -> list[str]:
    """Those of "1. a 2. b", if the cell is such a list."""
    before, *parts = _NUMBER.split(cell)
    numbers = [
        int(plain or unicodedata.numeric(circled)) for plain, circled in zip(parts[::3], parts[1::3], strict=True)
    ]
    items = parts[2::3]
    counts_up = numbers == list(range(1, len(numbers) + 1))
    return items if len(items) > 1 and counts_up and not before else []


def _divide(cell: str, marks: str) -> list[str]:
    parts, start = [], 0
    for found in re.finditer(f"{_UNDIVIDED}|(?P<mark>[{marks}])", cell):
        if found["mark"]:
            parts.append(cell[start : found.start()])
            start = found.end()
    return [*parts, cell[start:]]


def _without_prose(typed: list[str]) -> list[str]:
    """Without bullets and quotes, nor the "and", "etc." and full stop that end a list in a sentence."""
    items = [item.strip() for item in typed if item.strip()]
    if all(map(_BULLET.match, items)):
        items = [_BULLET.sub("", item, count=1) for item in items]
    if len(items) > 1 and (last := _AND_SO_ON.sub("", items.pop()).strip()):
        items.append(last)
    if len(items) > 1:
        if conjunction := _CONJUNCTION.match(items[-1]):
            items[-1] = items[-1][conjunction.end() :]
        others_have_one = any(item.endswith(".") and not _ABBREVIATION.search(item) for item in items[:-1])
        if not others_have_one and not _ABBREVIATION.search(items[-1]):
            items[-1] = items[-1].removesuffix(".").removesuffix("。")
    return [re.sub(r"""^(?:"([^"]*)"|'([^']*)'|“([^“”]*)”)$""", r"\1\2\3", item) for item in items]
