"""The grammar of `constrained`, in Lark as llguidance and vLLM read it: a well-formed tree of known parts.

No list is longer than the pool's longest of its kind. A model that is kept from its own words tends to repeat itself.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ce_tasks.errors import InputError
from ce_tasks.sememe.prompts import Prompt
from ce_tasks.sememe.tree import NO_ROLE, PLACEHOLDERS, Tree

MAX_PATHS = 4000

Path = tuple[str, ...]


def grammar(prompt: Prompt, pool: Sequence[Tree], sememes: Iterable[str] = ()) -> str:
    """Roles are the pool's. Sememes are the pool's and `sememes`."""
    nodes = [node for tree in pool for node in tree.nodes]
    labels = {node.label for node in nodes}.union(sememes) - PLACEHOLDERS
    if not pool or not labels:
        raise InputError("constrained needs pool terms, to take sememes and roles from")
    placeholders = {*"~$?"} | (PLACEHOLDERS & {node.label for node in nodes})  # Few glossaries use the fourth, *.
    roles = {node.role for node in nodes}
    rules = _quintuples(pool) if prompt.format == "quintuple" else _nested(prompt.format, pool)
    root, listed, linked, final = (json.dumps(name, ensure_ascii=False) for name in _step_names(prompt))
    named = _list("SEMEME", ", ", max(len(tree.sememes()) for tree in pool))
    linking = _list("ROLE", ", ", max(len(tree.relations()) for tree in pool))
    steps = f'{root} SEMEME {listed} {named} {linked} ("-" | {linking}) {final} '
    return "\n".join(
        [
            f'start: " "? {steps * prompt.cot}tree "\\n"?',
            *rules,
            f"label: SEMEME | {_either(placeholders)}",
            f"SEMEME: {_either(labels)}",
            f"ROLE: {_either(roles)}",
        ]
    )


def _step_names(prompt: Prompt) -> list[str]:
    first, *others = prompt.step_names
    return [f"{first} ", *(f"\n{name} " for name in others)]


def _either(texts: Iterable[str]) -> str:
    return " | ".join(json.dumps(text, ensure_ascii=False) for text in sorted(texts))


def _list(item: str, separator: str, most: int) -> str:
    return item + f' ("{separator}" {item}){{0,{most - 1}}}' * (most > 1)


def _label(depth: int) -> str:
    """A placeholder stands for an ancestor's filler, so it means nothing right below the root."""
    return "label" if depth > 1 else "SEMEME"


def _families(pool: Sequence[Tree]) -> Iterator[tuple[Path, int]]:
    """For each node that has children: the labels from the root down to it, and their number."""
    for tree in pool:
        paths: list[Path] = []
        for node in tree.nodes:
            paths.append((*(paths[node.parent] if paths else ()), node.label))
        yield from ((paths[parent], count) for parent, count in Counter(node.parent for node in tree.nodes[1:]).items())


def _nested(name: str, pool: Sequence[Tree]) -> Iterator[str]:
    root, child, children, separator = {
        "kdml": ('"{" SEMEME BELOW "}"', '(ROLE "=")? "{" LABEL BELOW "}"', '(":" CHILDREN)?', ","),
        "list": (
            r'"[\"" SEMEME "\"" BELOW "]"',
            r'"[\"" ROLE "\"" ", \"" LABEL "\"" BELOW "]"',
            '(", " CHILDREN)?',
            ", ",
        ),
        "json": (
            r'"{\"sememe\": \"" SEMEME "\"" BELOW "}"',
            r'"{\"role\": \"" ROLE "\", \"sememe\": \"" LABEL "\"" BELOW "}"',
            r'(", \"children\": [" CHILDREN "]")?',
            ", ",
        ),
    }[name]
    most: Counter[int] = Counter()
    for path, count in _families(pool):
        most[len(path) - 1] = max(most[len(path) - 1], count)
    for depth in range(len(most) + 1):
        below = children.replace("CHILDREN", _list(f"node{depth + 1}", separator, most[depth])) if most[depth] else ""
        yield (
            (f"node{depth}: {child}" if depth else f"tree: {root}")
            .replace("BELOW", below)
            .replace("LABEL", _label(depth))
        )


def _quintuples(pool: Sequence[Tree]) -> Iterator[str]:
    """A quintuple names its parent, and no context-free grammar can copy a name. So a node may have children only
    where the pool has the same path from the root with children, which gets a rule of its own."""
    uses = Counter(path for tree in pool for path in dict(_families([tree])))
    most: Counter[Path] = Counter()
    for path, count in _families(pool):
        most[path] = max(most[path], count)
    # A path is used at least as often as any longer one that starts with it, so the chosen ones hang together.
    chosen = sorted(uses, key=lambda path: (-uses[path], len(path), path))[:MAX_PATHS]
    numbers = {path: number for number, path in enumerate(chosen)}
    inner = defaultdict(list)
    for path in chosen:
        inner[path[:-1]].append(path)

    def alternatives(parent: Path, leaf: str, rest: str) -> str:
        own = (f"{_either(path[-1:])} {rest} child{numbers[path]}{{1,{most[path]}}}" for path in inner[parent])
        return f"({' | '.join([f'{leaf} {rest}', *own])})"

    yield 'tree: "<0," ' + alternatives((), "SEMEME", f'",{NO_ROLE},-1,root>"')
    for path, number in numbers.items():
        rest = f'"," ROLE {_either([f",{len(path) - 1},"])} {_either(path[-1:])} ">"'
        yield f'child{number}: ",<{len(path)}," {alternatives(path, _label(len(path)), rest)}'
