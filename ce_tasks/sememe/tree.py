"""The sememe tree."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

NO_ROLE = "none"
PLACEHOLDERS = frozenset("~$?*")


class Node(NamedTuple):
    label: str
    role: str = NO_ROLE
    parent: int = -1
    """The index of an earlier node; -1 for the root."""


@dataclass(frozen=True)
class Tree:
    """Nodes, the root first. The list is flat so that no answer, however deep, can overflow the stack."""

    nodes: tuple[Node, ...] = ()

    def roots(self) -> list[str]:
        return [node.label for node in self.nodes[:1]]

    def sememes(self) -> list[str]:
        return [node.label for node in self.nodes if node.label not in PLACEHOLDERS]

    def relations(self) -> list[str]:
        return [node.role for node in self.nodes[1:]]

    def triples(self) -> list[tuple[str, str, str]]:
        return [(self.nodes[node.parent].label, node.role, node.label) for node in self.nodes[1:]]

    def walk(self) -> Iterator[tuple[int, Node]]:
        """Each node with its depth, depth first."""
        children: dict[int, list[int]] = {}
        for index, node in enumerate(self.nodes):
            children.setdefault(node.parent, []).append(index)
        stack = [(0, index) for index in children.get(-1, [])]
        while stack:
            depth, index = stack.pop()
            yield depth, self.nodes[index]
            stack += [(depth + 1, child) for child in reversed(children.get(index, []))]


class Answer(NamedTuple):
    """What is read from a model's text."""

    tree: Tree
    well_formed: bool
    """Whether nothing had to be dropped from the final answer."""


Repair = Callable[[str], str]
"""Maps a label as written to a sememe. `str` is the repair that changes nothing."""


class Mention(NamedTuple):
    """A tree that stands somewhere in a model's text."""

    start: int
    as_written: Answer
    read: Callable[[Repair], Answer]
    """The same with its labels repaired."""

    @classmethod
    def at(cls, start: int, read: Callable[[Repair], Answer]) -> Mention:
        return cls(start, read(str), read)


def tidy_label(text: str) -> str:
    """A label without the spaces that people and models put around its halves."""
    return "|".join(half.strip() for half in text.split("|"))
