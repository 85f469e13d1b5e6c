"""Micro F1 over the triples, sememes, relations and roots of trees."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.inventory import Inventory
from ce_tasks.sememe.tree import Tree
from ce_tasks.stats.intervals import Estimate, ratio


class Fraction(NamedTuple):
    """A term's share of a pooled metric. For F1 it is twice the matches, over predicted plus gold."""

    numerator: int
    denominator: int


_PARTS: dict[str, Callable[[Tree], Sequence[Hashable]]] = {
    "triple_f1": Tree.triples,
    "sememe_f1": Tree.sememes,
    "relation_f1": Tree.relations,
    "first_f1": Tree.roots,
}
F1S = dict.fromkeys(_PARTS, partial(ratio, empty=1.0))


class Scored(NamedTuple):
    fractions: dict[str, Fraction]
    tree: Tree
    """The answer after post-processing."""


def score(
    output: str, golds: Sequence[Tree], inventory: Inventory, groups: Iterable[str] = (), format: str = "quintuple"
) -> Scored:
    """Post-process a model's text and compare it with the gold.

    The paper's two steps repair unknown sememes and drop malformed parts. The `_raw` metrics apply neither.
    """
    mention = FORMATS[format].answer(output)
    gold_labels = {node.label for gold in golds for node in gold.nodes}

    def repair(label: str) -> str:
        """Quoted values are not in HowNet's inventory, and repair must not turn a right one into a sememe."""
        return label if label in gold_labels else inventory.repair(label)

    answer = inventory.repair_roles(mention.read(repair).tree)
    f1s = compare(answer, golds)
    unrepaired, well_formed = mention.as_written
    raw_answer = unrepaired if well_formed else Tree()
    raw_f1s = f1s if raw_answer == answer else compare(raw_answer, golds)

    fractions = dict(f1s)
    fractions |= {f"{name}_{group}": fraction for group in groups for name, fraction in f1s.items()}
    fractions |= {f"{name}_raw": fraction for name, fraction in raw_f1s.items()}
    fractions["parsed"] = Fraction(1 if answer.nodes else 0, 1)
    fractions["well_formed"] = Fraction(1 if well_formed else 0, 1)
    return Scored(fractions, answer)


def compare(answer: Tree, golds: Sequence[Tree]) -> dict[str, Fraction]:
    """The four F1s against the gold alternative that suits the answer best."""
    return max((_compare_with_one(answer, gold) for gold in golds), key=merit)


def merit(f1s: dict[str, Fraction]) -> tuple[float, float]:
    """The sort key of a comparison: triple F1, then sememe F1."""
    return _divide(f1s["triple_f1"]), _divide(f1s["sememe_f1"])


def statistics(groups: Iterable[str] = ()) -> dict[str, Callable[[list[Any]], Estimate]]:
    """How each metric pools the fractions of `score`."""
    suffixes = ["", "_raw", *(f"_{group}" for group in sorted(set(groups)))]
    f1s = {name + suffix: statistic for suffix in suffixes for name, statistic in F1S.items()}
    return {**f1s, "parsed": ratio, "well_formed": ratio}


def summarise(scores: Sequence[dict[str, Fraction]], groups: Iterable[str] = ()) -> dict[str, float | None]:
    """Every metric and its standard error, as the tasks report them."""
    summary = {}
    for name, statistic in statistics(groups).items():
        estimate = statistic([fractions[name] for fractions in scores if name in fractions])
        summary[name] = estimate.value
        summary[f"{name}_stderr"] = estimate.stderr
    return summary


def _compare_with_one(answer: Tree, gold: Tree) -> dict[str, Fraction]:
    return {name: _compute_f1(list_parts(answer), list_parts(gold)) for name, list_parts in _PARTS.items()}


def _compute_f1(answer: Sequence[Hashable], gold: Sequence[Hashable]) -> Fraction:
    """The parts are multisets. Sets are faster, and give the same count unless the gold has a repeat."""
    distinct_gold = set(gold)
    matches = len(distinct_gold.intersection(answer))
    if matches and len(distinct_gold) < len(gold):
        matches = (Counter(answer) & Counter(gold)).total()
    return Fraction(2 * matches, len(answer) + len(gold))


def _divide(f1: Fraction) -> float:
    """Two trees that both lack a kind of part agree fully on it."""
    return f1.numerator / f1.denominator if f1.denominator else 1.0
