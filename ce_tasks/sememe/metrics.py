"""Micro F1 over the triples, sememes, relations and roots of trees."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

from ce_tasks.intervals import Estimate, ratio
from ce_tasks.sememe import quintuple
from ce_tasks.sememe.inventory import Inventory
from ce_tasks.sememe.tree import Tree

Fraction = tuple[int, int]
"""A term's share of a metric's numerator and denominator. For F1: twice the matches, over predicted plus gold."""

_PARTS: dict[str, Callable[[Tree], Sequence[Hashable]]] = {
    "triple_f1": Tree.triples,
    "sememe_f1": Tree.sememes,
    "relation_f1": Tree.relations,
    "first_f1": Tree.roots,
}


def score(output: str, golds: Sequence[Tree], inventory: Inventory, domain: str = "") -> dict[str, Fraction]:
    """Post-process a model's text and compare it with the best of the gold alternatives."""
    # Quoted values are not in HowNet's inventory, and repair must not turn a right one into a sememe.
    right = {node.label for gold in golds for node in gold.nodes}
    answer = quintuple.read(output, lambda label: label if label in right else inventory.repair(label))
    f1s = max(
        ({name: _overlap(parts(answer), parts(gold)) for name, parts in _PARTS.items()} for gold in golds),
        key=lambda f1s: (_f1(*f1s["triple_f1"]), _f1(*f1s["sememe_f1"])),
    )
    by_domain = {_in_domain(name, domain): fraction for name, fraction in f1s.items() if domain}
    return f1s | by_domain | {"parsed": (int(bool(answer.nodes)), 1)}


def statistics(domains: Iterable[str] = ()) -> dict[str, Callable[[list[Any]], Estimate]]:
    """How each metric pools the fractions of `score`."""
    names = [*_PARTS, *(_in_domain(name, domain) for domain in sorted(set(domains)) if domain for name in _PARTS)]
    return dict.fromkeys(names, partial(ratio, empty=1.0)) | {"parsed": ratio}


def summarise(scores: Sequence[dict[str, Fraction]], domains: Iterable[str] = ()) -> dict[str, float | None]:
    """Every metric and its standard error, as the tasks report them."""
    summary = {}
    for name, statistic in statistics(domains).items():
        summary[name], summary[f"{name}_stderr"] = statistic([term[name] for term in scores if name in term])
    return summary


def _overlap(answer: Sequence[Hashable], gold: Sequence[Hashable]) -> Fraction:
    return 2 * (Counter(answer) & Counter(gold)).total(), len(answer) + len(gold)


def _f1(top: int, bottom: int) -> float:
    return top / bottom if bottom else 1.0


def _in_domain(metric: str, domain: str) -> str:
    """lm-eval splits a metric's name at a comma, and hides one that ends in _stderr."""
    name = re.sub(r"[\s,|]+", "_", f"{metric}_{domain.casefold()}")
    return f"{name}_" if name.endswith("_stderr") else name
