"""Format compliance for the nested formats: KDML as models write it, lists and JSON."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from ce_tasks.sememe.tree import NO_ROLE, Answer, Mention, Node, Repair, Tree, tidy_label

MAX_READ = 100_000
"""The last characters of a text that are searched. HowNet's longest tree has a small part of that."""

# A line of prose ends whatever an earlier attempt left open, and so does a blank line outside indented text.
_PROSE = r"""(?P<prose>\n(?=(?<!,\n)[ \t]*+\n(?![ \t]++\S)|[^\s{}\[\]"',:=])(?![^\n{}=]{1,40}+=))"""
_KDML = re.compile(
    rf'(?P<open>\{{)\s*+(?P<label>[^{{}}<>:,;="\n]*+)|(?P<close>\}})|(?P<role>\w++)\s*+=|"(?P<quoted>[^{{}}"\n]*+)"'
    rf"|(?P<next>[:,])|{_PROSE}|(?P<junk>\w++|\S)"
)
_WORD = r"""(?P<word>"(?:[^"\\\n\[\]{}]|\\.)*+"|'[^'\n\[\]{}]*+'|[^\s\[\]{}:,][^\n\[\]{}:,]*+)"""
_LIST = re.compile(rf"(?P<open>\[)|(?P<close>\])|{_PROSE}|{_WORD}")
_JSON = re.compile(rf"(?P<open>\{{)|(?P<close>\}})|(?P<colon>:)|{_PROSE}|{_WORD}")


@dataclass(slots=True)
class _Part:
    """What one pair of brackets holds. Without a label or a role it is malformed."""

    parent: int
    start: int = 0
    label: str = ""
    role: str = NO_ROLE
    words: list[str] = field(default_factory=list)
    closed: bool = False
    index: int = -1
    next_role: str = NO_ROLE
    """In KDML, that of the next child."""


def find_kdml(text: str) -> list[Mention]:
    parts: list[_Part] = []
    for token, enclosing in _scan(_KDML, text, parts):
        kind = token.lastgroup
        if kind == "label" and token.end() < token.endpos:  # One that the token limit cut stays empty.
            parts[-1].label, parts[-1].role = token["label"], enclosing.next_role if enclosing else NO_ROLE
        elif enclosing and kind == "quoted" and enclosing.label:  # In a wrapper, it is a key.
            parts.append(_Part(enclosing.index, token.start(), token["quoted"], enclosing.next_role))
        elif enclosing:
            enclosing.next_role = {"role": token["role"], "next": NO_ROLE}.get(kind or "", "")
    return _mentions(parts)


def find_lists(text: str) -> list[Mention]:
    """`[root, [role, child, [role, grandchild]]]`"""
    parts: list[_Part] = []
    for token, enclosing in _scan(_LIST, text, parts):
        if enclosing and token.lastgroup == "word":
            enclosing.words.append(_unquoted(token["word"]))
    for part in parts:
        if part.parent >= 0 and parts[part.parent].words:
            if len(part.words) == 2:
                part.role, part.label = part.words
        elif part.words and part.words[:-1] in ([], [NO_ROLE]):  # A root has no role, or says so.
            part.label = part.words[-1]
    return _mentions(parts)


def find_json(text: str) -> list[Mention]:
    """`{"sememe": root, "children": [{"role": role, "sememe": child, "children": [...]}]}`"""
    parts: list[_Part] = []
    word = key = ""
    for token, enclosing in _scan(_JSON, text, parts):
        if enclosing and token.lastgroup == "word":
            word = _unquoted(token["word"])
            if key == "sememe":
                enclosing.label = word
            elif key == "role":
                enclosing.role = NO_ROLE if word in ("", "null") else word
        key = word.lower() if token.lastgroup == "colon" else ""
    return _mentions(parts)


def write_list(tree: Tree) -> str:
    def opening(depth: int, node: Node) -> str:
        role = f"{_quoted(node.role)}, " if depth else ""
        return f"[{role}{_quoted(node.label)}"

    return _write_nested(tree, opening, before_children=", ", after_children="", closing="]")


def write_json(tree: Tree) -> str:
    def opening(depth: int, node: Node) -> str:
        role = f'"role": {_quoted(node.role)}, ' if depth else ""
        return f'{{{role}"sememe": {_quoted(node.label)}'

    return _write_nested(tree, opening, before_children=', "children": [', after_children="]", closing="}")


def _write_nested(
    tree: Tree, opening: Callable[[int, Node], str], before_children: str, after_children: str, closing: str
) -> str:
    """Without recursion, so that no depth overflows the stack."""

    def close_node_and_ancestors(ancestors: int) -> str:
        return closing + (after_children + closing) * ancestors

    if not tree.nodes:
        return ""
    pieces, previous_depth = [], -1
    for depth, node in tree.walk():
        if depth > previous_depth >= 0:
            pieces.append(before_children)
        elif depth > 0:
            pieces.append(close_node_and_ancestors(previous_depth - depth) + ", ")
        pieces.append(opening(depth, node))
        previous_depth = depth
    return "".join(pieces) + close_node_and_ancestors(previous_depth)


def _scan(tokens: re.Pattern[str], text: str, parts: list[_Part]) -> Iterator[tuple[re.Match[str], _Part | None]]:
    """Each token that closes nothing, with the innermost part that was open before it. Fills `parts`."""
    opened: list[int] = []
    for token in tokens.finditer(text, max(0, len(text) - MAX_READ)):
        enclosing = parts[opened[-1]] if opened else None
        if token["prose"]:
            opened.clear()
        elif token["close"]:
            if opened:
                parts[opened.pop()].closed = True
        else:
            if token["open"]:
                parts.append(_Part(opened[-1] if opened else -1, token.start(), index=len(parts)))
                opened.append(len(parts) - 1)
            yield token, enclosing


def _mentions(parts: list[_Part]) -> list[Mention]:
    """A root is a part with a sememe that stands alone, or only in wrappers such as {"tree": ...}."""
    members: dict[int, list[int]] = {}
    root_of: dict[int, int] = {}
    for at, part in enumerate(parts):
        if part.parent in root_of:
            root_of[at] = root_of[part.parent]
            members[root_of[at]].append(at)
        elif part.label.strip():
            root_of[at], members[at] = at, []
    return [Mention.at(parts[root].start, partial(_assemble, parts, root, held)) for root, held in members.items()]


def _assemble(parts: list[_Part], root: int, members: list[int], repair: Repair) -> Answer:
    """A malformed part is dropped with all that it holds."""
    nodes, places = [Node(repair(tidy_label(parts[root].label)))], {root: 0}
    for at in members:
        part = parts[at]
        if part.parent in places and part.role and part.label.strip():
            places[at] = len(nodes)
            nodes.append(Node(repair(tidy_label(part.label)), part.role, places[part.parent]))
    return Answer(Tree(tuple(nodes)), parts[root].closed and len(nodes) == 1 + len(members))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _unquoted(word: str) -> str:
    """A quote that is never closed, as at the token limit, gives nothing."""
    if word[0] not in "\"'":
        return word.strip()
    if len(word) < 2 or word[-1] != word[0]:
        return ""
    try:
        return str(json.loads(word)).strip() if "\\" in word else word[1:-1].strip()
    except ValueError:
        return word[1:-1].strip()
