"""The grammar of `constrained`, in Lark as llguidance and vLLM read it: a well-formed tree of known parts.

No list is longer than the pool's longest of its kind. A model that is kept from its own words tends to repeat itself.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ce_tasks.errors import InputError
from ce_tasks.sememe.prompts import Prompt
from ce_tasks.sememe.tree import NO_ROLE, PLACEHOLDERS, Tree

MAX_PATHS = 4000

Path = tuple[str, ...]
"""The labels from the root down to a node."""


class _NestedSyntax(NamedTuple):
    """Lark fragments for a bracketed format. BELOW, LABEL and CHILDREN are filled in for each depth."""

    root: str
    child: str
    below: str
    separator: str


_NESTED_SYNTAXES = {
    "kdml": _NestedSyntax(
        root='"{" SEMEME BELOW "}"',
        child='(ROLE "=")? "{" LABEL BELOW "}"',
        below='(":" CHILDREN)?',
        separator=",",
    ),
    "list": _NestedSyntax(
        root=r'"[\"" SEMEME "\"" BELOW "]"',
        child=r'"[\"" ROLE "\"" ", \"" LABEL "\"" BELOW "]"',
        below='(", " CHILDREN)?',
        separator=", ",
    ),
    "json": _NestedSyntax(
        root=r'"{\"sememe\": \"" SEMEME "\"" BELOW "}"',
        child=r'"{\"role\": \"" ROLE "\", \"sememe\": \"" LABEL "\"" BELOW "}"',
        below=r'(", \"children\": [" CHILDREN "]")?',
        separator=", ",
    ),
}


def grammar(prompt: Prompt, pool: Sequence[Tree], sememes: Iterable[str] = ()) -> str:
    """Roles are the pool's. Sememes are the pool's and `sememes`."""
    nodes = [node for tree in pool for node in tree.nodes]
    pool_labels = {node.label for node in nodes}
    all_sememes = pool_labels.union(sememes) - PLACEHOLDERS
    if not pool or not all_sememes:
        raise InputError("constrained needs pool terms, to take sememes and roles from")
    placeholders = {"~", "$", "?"} | (PLACEHOLDERS & pool_labels)  # Few glossaries use the fourth, *.
    roles = {node.role for node in nodes}
    steps = _write_reasoning_steps(prompt, pool) if prompt.cot else ""
    if prompt.format == "quintuple":
        tree_rules = _write_quintuple_rules(pool)
    else:
        tree_rules = _write_nested_rules(_NESTED_SYNTAXES[prompt.format], pool)
    return "\n".join(
        [
            f'start: " "? {steps}tree "\\n"?',
            *tree_rules,
            f"label: SEMEME | {_write_choice(placeholders)}",
            f"SEMEME: {_write_choice(all_sememes)}",
            f"ROLE: {_write_choice(roles)}",
        ]
    )


def _write_reasoning_steps(prompt: Prompt, pool: Sequence[Tree]) -> str:
    """All that comes before the tree: the lines of the root, the sememes and the roles, and the tree's cue."""
    first_name, *later_names = prompt.step_names
    root_cue = _quote(f"{first_name} ")
    sememes_cue, roles_cue, tree_cue = (_quote(f"\n{name} ") for name in later_names)
    sememes = _write_list("SEMEME", ", ", max(len(tree.sememes()) for tree in pool))
    roles = _write_list("ROLE", ", ", max(len(tree.relations()) for tree in pool))
    return f'{root_cue} SEMEME {sememes_cue} {sememes} {roles_cue} ("-" | {roles}) {tree_cue} '


def _write_nested_rules(syntax: _NestedSyntax, pool: Sequence[Tree]) -> Iterator[str]:
    """A rule for each depth that the pool reaches."""
    most_children: Counter[int] = Counter()
    for tree in pool:
        for path, children in _list_parents(tree):
            depth = len(path) - 1
            most_children[depth] = max(most_children[depth], children)
    for depth in range(len(most_children) + 1):
        below = ""
        if most_children[depth]:
            listed = _write_list(f"node{depth + 1}", syntax.separator, most_children[depth])
            below = syntax.below.replace("CHILDREN", listed)
        rule = f"tree: {syntax.root}" if depth == 0 else f"node{depth}: {syntax.child}"
        yield rule.replace("BELOW", below).replace("LABEL", _choose_label_rule(depth))


def _write_quintuple_rules(pool: Sequence[Tree]) -> Iterator[str]:
    """A rule for the children of each path that has children in the pool. No other node may have any.

    A quintuple repeats its parent's name, and a context-free grammar can do that only with a rule for each parent.
    """
    trees_with_path: Counter[Path] = Counter()
    most_children: Counter[Path] = Counter()
    for tree in pool:
        parents = _list_parents(tree)
        trees_with_path.update({path for path, _ in parents})
        for path, children in parents:
            most_children[path] = max(most_children[path], children)
    # A path is in at least as many trees as any longer one that starts with it, so a kept path's ancestors are kept.
    kept = sorted(trees_with_path, key=lambda path: (-trees_with_path[path], len(path), path))[:MAX_PATHS]
    rule_names = {path: f"child{number}" for number, path in enumerate(kept)}
    paths_below = defaultdict(list)
    for path in kept:
        paths_below[path[:-1]].append(path)

    def write_node(parent: Path, leaf_label: str, ending: str) -> str:
        """A leaf, or a known parent followed by its children. `ending` is the quintuple after its label."""
        choices = [f"{leaf_label} {ending}"]
        for path in paths_below[parent]:
            choices.append(f"{_quote(path[-1])} {ending} {rule_names[path]}{{1,{most_children[path]}}}")
        return f"({' | '.join(choices)})"

    yield 'tree: "<0," ' + write_node((), "SEMEME", f'",{NO_ROLE},-1,root>"')
    for parent, rule_name in rule_names.items():
        depth = len(parent)
        ending = f'"," ROLE ",{depth - 1}," {_quote(parent[-1])} ">"'
        yield f'{rule_name}: ",<{depth}," {write_node(parent, _choose_label_rule(depth), ending)}'


def _list_parents(tree: Tree) -> list[tuple[Path, int]]:
    """For each node that has children: its path, and their number."""
    paths: list[Path] = []
    for node in tree.nodes:
        above = paths[node.parent] if paths else ()
        paths.append((*above, node.label))
    child_counts = Counter(node.parent for node in tree.nodes[1:])
    return [(paths[parent], count) for parent, count in child_counts.items()]


def _choose_label_rule(depth: int) -> str:
    """A placeholder stands for an ancestor's filler, so it means nothing right below the root."""
    return "label" if depth > 1 else "SEMEME"


def _write_list(item: str, separator: str, longest: int) -> str:
    """From one item to `longest` of them."""
    if longest <= 1:
        return item
    return f'{item} ("{separator}" {item}){{0,{longest - 1}}}'


def _write_choice(texts: Iterable[str]) -> str:
    return " | ".join(_quote(text) for text in sorted(texts))


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
