"""Micro F1 over the triples, sememes, relations and roots of trees."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ce_tasks.sememe.formats import FORMATS
from ce_tasks.sememe.inventory import Inventory
from ce_tasks.sememe.tree import Tree
from ce_tasks.stats.intervals import Estimate, ratio

Fraction = tuple[int, int]
"""A term's share of a metric's numerator and denominator. For F1: twice the matches, over predicted plus gold."""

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
    """The answer after both steps."""


def score(
    output: str, golds: Sequence[Tree], inventory: Inventory, groups: Iterable[str] = (), format: str = "quintuple"
) -> Scored:
    """Post-process a model's text and compare it with the gold. `_raw` is the same with neither step applied."""
    mention = FORMATS[format].answer(output)
    # Quoted values are not in HowNet's inventory, and repair must not turn a right one into a sememe.
    right = {node.label for gold in golds for node in gold.nodes}
    answer = inventory.repair_roles(
        mention.read(lambda label: label if label in right else inventory.repair(label)).tree
    )
    f1s = compare(answer, golds)
    unrepaired, well_formed = mention.as_written
    raw = f1s if well_formed and unrepaired == answer else compare(unrepaired if well_formed else Tree(), golds)
    fractions = (
        f1s
        | {f"{name}_{group}": fraction for group in groups for name, fraction in f1s.items()}
        | {f"{name}_raw": fraction for name, fraction in raw.items()}
        | {"parsed": (int(bool(answer.nodes)), 1), "well_formed": (int(well_formed), 1)}
    )
    return Scored(fractions, answer)


def compare(answer: Tree, golds: Sequence[Tree]) -> dict[str, Fraction]:
    """With the best of the gold alternatives."""
    return max(
        ({name: _overlap(parts(answer), parts(gold)) for name, parts in _PARTS.items()} for gold in golds), key=merit
    )


def merit(f1s: dict[str, Fraction]) -> tuple[float, ...]:
    """Triple F1, then sememe F1."""
    return tuple(top / bottom if bottom else 1.0 for top, bottom in (f1s["triple_f1"], f1s["sememe_f1"]))


def statistics(groups: Iterable[str] = ()) -> dict[str, Callable[[list[Any]], Estimate]]:
    """How each metric pools the fractions of `score`."""
    endings = ["", *(f"_{group}" for group in ("raw", *sorted(set(groups))))]
    named = {name + ending: statistic for ending in endings for name, statistic in F1S.items()}
    return {**named, "parsed": ratio, "well_formed": ratio}


def summarise(scores: Sequence[dict[str, Fraction]], groups: Iterable[str] = ()) -> dict[str, float | None]:
    """Every metric and its standard error, as the tasks report them."""
    summary = {}
    for name, statistic in statistics(groups).items():
        summary[name], summary[f"{name}_stderr"], *_ = statistic([term[name] for term in scores if name in term])
    return summary


def _overlap(answer: Sequence[Hashable], gold: Sequence[Hashable]) -> Fraction:
    shared = {*answer}.intersection(gold)
    if shared and len({*gold}) < len(gold):  # Only then can a repeat match too.
        return 2 * (Counter(answer) & Counter(gold)).total(), len(answer) + len(gold)
    return 2 * len(shared), len(answer) + len(gold)
