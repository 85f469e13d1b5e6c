"""Quintuples, `<depth,sememe,role,parent depth,parent sememe>`, and the paper's format compliance step."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

from ce_tasks.sememe.tree import NO_ROLE, Answer, Mention, Node, Repair, Tree, tidy_label

_DEPTH = r"\s*+(-?[0-9]{1,9})\s*+"
_FIELD = r"([^<>,]*+)"
_PART = re.compile("<" + ",".join([_DEPTH, _FIELD, _FIELD, _DEPTH, _FIELD]) + ">")
_ATTEMPT = re.compile(r"<(?:\s*+-?[0-9]|[^<>,\n]*+,)[^<>\n]*+>?")
"""A quintuple, sound or not, as against a tag."""
_FAULTY_END = re.compile(rf"[,; ]*+\n?[-*\d. ]*+(?!<\s*+0\s*+,[^<>]*+>){_ATTEMPT.pattern}")
"""A further attempt right after the last sound part, as where the token limit fell. A new root is none."""
_WORD = re.compile(r"(?!(?:and|then|br|li)\b)\b[^\W\d_]++")
_BLANK_LINE = re.compile(r"\n[ \t\r]*+\n")
_LEVEL_HEADING = re.compile(
    r"(?i)\W*+(?:\w++\W++){0,3}?(?:\w*child(?:ren)?|depth|level|layer|\w*节点|\w*层|深度)(?:\W*+\w++){0,4}\W*+"
)
_LABEL = re.compile(r"(?:\W*+\w++){1,4}[) ]*+[:|=→–—-]\W*+")
"""What may stand before a part in a list, as "The first child:" does. Other words are a sentence about it."""


class _Part(NamedTuple):
    depth: int
    label: str
    role: str
    parent: str


class _Written(NamedTuple):
    part: _Part
    start: int
    end: int


def write(tree: Tree) -> str:
    """Depth first, so that a node's parent is always the latest one of its depth and name."""
    return ",".join(
        f"<{depth},{node.label},{node.role},{depth - 1},{tree.nodes[node.parent].label if depth else 'root'}>"
        for depth, node in tree.walk()
    )


def find(text: str) -> list[Mention]:
    """A tree for each root, of the parts that follow it until the text turns to talking about them."""
    mentions = []
    for group in _parts_by_root(text):
        kept = _up_to_the_explanation(text, group) if len(group) > 1 else group
        start, end = kept[0].start, kept[-1].end
        has_faulty_part = len(_ATTEMPT.findall(text, start, end)) > len(kept) or bool(_FAULTY_END.match(text, end))
        mentions.append(Mention.at(start, partial(_assemble, [written.part for written in kept], not has_faulty_part)))
    return mentions


def _parts_by_root(text: str) -> list[list[_Written]]:
    """Each root with the sound parts between it and the next one."""
    groups: list[list[_Written]] = []
    for found in _PART.finditer(text):
        depth, parent_depth = int(found[1]), int(found[4])
        label, role, parent = map(_tidy, found.group(2, 3, 5))
        if not label or not role or depth != parent_depth + 1:
            continue
        written = _Written(_Part(depth, label, role, parent), *found.span())
        if (depth, role.lower(), parent.lower()) == (0, NO_ROLE, "root"):
            groups.append([written])
        elif groups:
            groups[-1].append(written)
    return groups


def _up_to_the_explanation(text: str, group: list[_Written]) -> list[_Written]:
    """Parts may stand in one block, or each with a comment. An explanation quotes them again, or names other ones."""
    seen = {group[0].part}
    is_block = False
    for count, (before, written) in enumerate(pairwise(group), 1):
        gap = text[before.end : written.start]
        if gap == ",":  # As the prompt's examples have it.
            is_block = True
            seen.add(written.part)
            continue
        gap = _ATTEMPT.sub("", gap)
        has_words, has_blank_line = bool(_WORD.search(gap)), bool(_BLANK_LINE.search(gap))
        if has_words or "\n" in gap:
            *above, lead = gap.split("\n")
            is_listed = bool(above) and (not _WORD.search(lead) or bool(_LABEL.fullmatch(lead)))
            has_comment = bool(_WORD.search(text[written.end : written.end + 40].split("<")[0].split("\n")[0]))
            if written.part in seen and (has_words or has_blank_line or has_comment):
                return group[:count]
            has_paragraph = has_blank_line or any(map(_WORD.search, above[1:]))
            is_next_level = is_listed and bool(_LEVEL_HEADING.fullmatch(gap))
            if has_words and is_block and (has_paragraph or not is_listed) and not is_next_level:
                return group[:count]
            if has_words and above and not is_listed:
                return group[:count]
        is_block = is_block or not has_words
        seen.add(written.part)
    return group


def _assemble(parts: Sequence[_Part], is_whole: bool, repair: Repair) -> Answer:
    """A node's parent is the latest earlier one of that depth and name. A part that has none is dropped."""
    nodes = [Node(repair(parts[0].label))]
    latest = {(0, nodes[0].label): 0}
    for part in parts[1:]:
        if (parent := latest.get((part.depth - 1, repair(part.parent)))) is not None:
            label = repair(part.label)
            latest[part.depth, label] = len(nodes)
            nodes.append(Node(label, part.role, parent))
    return Answer(Tree(tuple(nodes)), is_whole and len(nodes) == len(parts))


@lru_cache(4096)
def _tidy(field: str) -> str:
    return tidy_label(field.strip().strip("\"'"))
