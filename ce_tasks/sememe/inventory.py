"""The paper's sememe consistency step."""

from collections import defaultdict
from collections.abc import Iterable

from ce_tasks.sememe.tree import Tree


class Inventory:
    """The sememes that labels are repaired to."""

    def __init__(self, sememes: Iterable[str]) -> None:
        self.sememes = frozenset(sememes)
        named = defaultdict(set)
        for sememe in self.sememes:
            for half in _halves(sememe):
                named[half].add(sememe)
        self._sole = {half: sememes.pop() for half, sememes in named.items() if len(sememes) == 1}

    @classmethod
    def of(cls, trees: Iterable[Tree]) -> "Inventory":
        return cls(sememe for tree in trees for sememe in tree.sememes())

    def repair(self, label: str) -> str:
        """The one sememe that the label's halves name, else the label itself."""
        if label in self.sememes:
            return label
        candidates = {self._sole[half] for half in _halves(label) if half in self._sole}
        return candidates.pop() if len(candidates) == 1 else label


def _halves(label: str) -> list[str]:
    return label.split("|", 1)
