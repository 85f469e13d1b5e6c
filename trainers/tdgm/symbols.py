"""A tree as the decoder writes it: the first sememe, then a role and a sememe for each child, and END for each node."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ce_tasks.sememe.tree import PLACEHOLDERS, Node, Tree

FIRST, SEMEME, RELATION = range(3)
"""The kinds of step, and so the three datastores."""
START, END = range(2)


class Step(NamedTuple):
    """One step of the decoder. In a tensor of steps, these are the columns."""

    kind: int
    previous: int
    """The symbol before it."""
    parent: int
    """The sememe of the open node."""
    symbol: int
    """The symbol to write."""


class Symbols:
    """The decoder's vocabulary: START, END, the roles, then the sememes' labels."""

    def __init__(self, roles: Sequence[str], labels: Sequence[str]) -> None:
        self.roles, self.labels = list(roles), list(labels)
        self.names = ["", "", *roles, *labels]
        self.first_label = 2 + len(roles)
        self._role_ids = {name: index for index, name in enumerate(roles, 2)}
        self._label_ids = {name: index for index, name in enumerate(labels, self.first_label)}

    @classmethod
    def of(cls, trees: Iterable[Tree]) -> Symbols:
        nodes = [node for tree in trees for node in tree.nodes]
        return cls(sorted({node.role for node in nodes}), sorted({node.label for node in nodes}))

    def allowed(self) -> Tensor:
        """[kind, symbol]: whether a step of that kind may write the symbol."""
        ids = torch.arange(len(self.names))
        is_label = ids >= self.first_label
        is_placeholder = torch.tensor([name in PLACEHOLDERS for name in self.names])
        by_kind = {FIRST: is_label & ~is_placeholder, SEMEME: is_label, RELATION: ~is_label & (ids != START)}
        return torch.stack([by_kind[kind] for kind in sorted(by_kind)])

    def steps(self, tree: Tree) -> list[Step]:
        """The steps that write the tree."""
        steps: list[Step] = []

        def write(kind: int, parent: int, symbol: int) -> None:
            previous = steps[-1].symbol if steps else START
            steps.append(Step(kind, previous, parent, symbol))

        open_labels: list[int] = []
        for depth, node in tree.walk():
            while len(open_labels) > depth:
                write(RELATION, open_labels.pop(), END)
            label = self._label_ids[node.label]
            if open_labels:
                write(RELATION, open_labels[-1], self._role_ids[node.role])
                write(SEMEME, open_labels[-1], label)
            else:
                write(FIRST, START, label)
            open_labels.append(label)
        while open_labels:
            write(RELATION, open_labels.pop(), END)
        return steps

    def tree(self, symbols: Sequence[int]) -> Tree:
        """The tree that the symbols write. Nodes that are still open at the end are closed."""
        nodes = [Node(self.names[symbols[0]])]
        open_nodes = [0]
        role = ""
        for symbol in symbols[1:]:
            if symbol == END:
                open_nodes.pop()
                if not open_nodes:
                    break
            elif symbol < self.first_label:
                role = self.names[symbol]
            else:
                nodes.append(Node(self.names[symbol], role, open_nodes[-1]))
                open_nodes.append(len(nodes) - 1)
        return Tree(tuple(nodes))
