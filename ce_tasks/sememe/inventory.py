"""The paper's sememe consistency step."""

from collections import defaultdict
from collections.abc import Iterable

from ce_tasks.sememe.tree import NO_ROLE, Tree


class Inventory:
    """The sememes that labels are repaired to, and the roles whose spelling is restored."""

    def __init__(self, sememes: Iterable[str], roles: Iterable[str] = ()) -> None:
        self.sememes = frozenset(sememes)
        self._roles = frozenset({NO_ROLE, *roles})
        self._by_half = _index_unambiguous((half, sememe) for sememe in self.sememes for half in _split_halves(sememe))
        self._by_folded_name = _index_unambiguous(
            (name.casefold(), sememe) for sememe in self.sememes for name in (sememe, *_split_halves(sememe))
        )
        self._by_folded_role = _index_unambiguous((role.casefold(), role) for role in self._roles)

    @classmethod
    def of(cls, trees: Iterable[Tree], sememes: Iterable[str] | None = None) -> Inventory:
        """The trees' roles, and their sememes unless others are given."""
        trees = list(trees)
        if sememes is None:
            sememes = (sememe for tree in trees for sememe in tree.sememes())
        return cls(sememes, (role for tree in trees for role in tree.relations()))

    def repair(self, label: str) -> str:
        """The only sememe that shares a half with the label, or else one that differs in case, or else the label."""
        if label in self.sememes:
            return label
        named = {self._by_half[half] for half in _split_halves(label) if half in self._by_half}
        if len(named) == 1:
            return named.pop()
        return self._by_folded_name.get(label.casefold(), label)

    def repair_roles(self, tree: Tree) -> Tree:
        """`relateTo` becomes `RelateTo`."""
        if all(node.role in self._roles for node in tree.nodes):
            return tree
        spelled = (node._replace(role=self._by_folded_role.get(node.role.casefold(), node.role)) for node in tree.nodes)
        return Tree(tuple(spelled))


def _split_halves(label: str) -> list[str]:
    """A sememe is written English|Chinese."""
    return label.split("|", 1)


def _index_unambiguous(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A dictionary of (key, value) pairs, without the keys that come with several values."""
    values_by_key = defaultdict(set)
    for key, value in pairs:
        values_by_key[key].add(value)
    return {key: values.pop() for key, values in values_by_key.items() if len(values) == 1}
