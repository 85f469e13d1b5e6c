"""The paper's sememe consistency step."""

from collections import defaultdict
from collections.abc import Iterable

from ce_tasks.sememe.tree import NO_ROLE, Tree


class Inventory:
    """The sememes that labels are repaired to, and the roles whose spelling is restored."""

    def __init__(self, sememes: Iterable[str], roles: Iterable[str] = ()) -> None:
        self.sememes = frozenset(sememes)
        self._by_half = _sole_owners((half, sememe) for sememe in self.sememes for half in _halves(sememe))
        self._by_folded_name = _sole_owners(
            (name.casefold(), sememe) for sememe in self.sememes for name in (sememe, *_halves(sememe))
        )
        self._by_folded_role = _sole_owners((role.casefold(), role) for role in {NO_ROLE, *roles})

    @classmethod
    def of(cls, trees: Iterable[Tree], sememes: Iterable[str] | None = None) -> "Inventory":
        """The trees' roles, and their sememes unless others are given."""
        trees = list(trees)
        if sememes is None:
            sememes = (sememe for tree in trees for sememe in tree.sememes())
        return cls(sememes, (role for tree in trees for role in tree.relations()))

    def repair(self, label: str) -> str:
        """The one sememe that the label's halves name, or that it spells in another case. Else the label itself."""
        if label in self.sememes:
            return label
        named = {self._by_half[half] for half in _halves(label) if half in self._by_half}
        return named.pop() if len(named) == 1 else self._by_folded_name.get(label.casefold(), label)

    def repair_roles(self, tree: Tree) -> Tree:
        """`relateTo` becomes `RelateTo`."""
        spelled = (node._replace(role=self._by_folded_role.get(node.role.casefold(), node.role)) for node in tree.nodes)
        return Tree(tuple(spelled))


def _halves(label: str) -> list[str]:
    return label.split("|", 1)


def _sole_owners(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Of (key, owner) pairs, the keys that have one owner."""
    owners = defaultdict(set)
    for key, owner in pairs:
        owners[key].add(owner)
    return {key: own.pop() for key, own in owners.items() if len(own) == 1}
