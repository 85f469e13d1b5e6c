"""KDML, HowNet's notation: `{place|地方:RelateTo={burn|焚烧},modifier={primary|主}}`."""

import re
from functools import lru_cache

from ce_tasks.errors import InputError
from ce_tasks.sememe.tree import NO_ROLE, Node, Tree, tidy_label

MAX_DEPTH = 50

TO_ASCII = str.maketrans("｛｝［］：，＝｜；～？＄＊“”、", '{}[]:,=|;~?$*"",')
_LABEL = r'[^{}<>:,;="\s][^{}<>:,;="]*+'
_TOKEN = re.compile(
    rf'\s*+(?:\{{\s*+(?P<open>{_LABEL})|"\s*+(?P<quoted>{_LABEL})"|(?P<role>\w++)\s*+=|(?P<mark>[}}:,;]))'
)
_MAY_FOLLOW = {
    ";": {"open"},
    "open": {":", "}"},
    ":": {"role", "open", "quoted"},
    ",": {"role", "open", "quoted"},
    "role": {"open", "quoted"},
    "quoted": {"open", "quoted", ",", "}"},
    "}": {"open", "quoted", ",", "}"},
    "end": {";"},
}


@lru_cache(2**16)  # A tree is read to check it and again to use it, and many terms share one.
def parse(text: str) -> list[Tree]:
    """The alternatives of an entry, usually one. Anything malformed is an error."""
    text = re.sub(r"(?s)(;\s*)?RMK=.*", "", text.translate(TO_ASCII)).strip().removesuffix(";")
    text = re.sub(r"(^|;)\s*DEF\s*=", r"\1", text)  # As HowNet's dictionary opens an entry.
    trees: list[Tree] = []
    nodes: list[Node] = []
    opened: list[int] = []
    role, last, position = NO_ROLE, ";", 0
    while token := _TOKEN.match(text, position):
        kind = token["mark"] or token.lastgroup or ""
        if kind not in _MAY_FOLLOW[last]:
            break
        last, position = kind, token.end()
        if kind in ("open", "quoted"):
            nodes.append(Node(tidy_label(token[kind]), role, opened[-1] if opened else -1))
            if kind == "open":
                opened.append(len(nodes) - 1)
            if len(opened) > MAX_DEPTH:
                raise InputError(f"the tree is deeper than the limit of {MAX_DEPTH} levels")
        elif kind == "}":
            role = nodes[opened.pop()].role  # A role goes on to the next value, as in scope={a}{b}.
            if not opened:
                trees.append(Tree(tuple(nodes)))
                nodes, last = [], "end"
        else:
            role = token["role"] or NO_ROLE
    if position < len(text):
        raise InputError(f"not KDML from character {position + 1}: {text[position : position + 30]!r}")
    if last != "end":
        raise InputError("not KDML: it ends before its last }")
    return trees


def write(tree: Tree) -> str:
    pieces, previous_depth = [], -1
    for depth, node in tree.walk():
        if depth > previous_depth >= 0:
            pieces.append(":")
        elif depth > 0:  # The nodes from the previous one up to this one's sibling end here.
            pieces.append("}" * (previous_depth - depth + 1) + ",")
        if node.role != NO_ROLE:
            pieces.append(f"{node.role}=")
        pieces.append("{" + node.label)
        previous_depth = depth
    return "".join(pieces) + "}" * (previous_depth + 1)
