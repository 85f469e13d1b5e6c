"""The groups of terms that each F1 is also given for."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from ce_tasks.errors import refuse
from ce_tasks.sememe.records import CHINESE, Term
from ce_tasks.sememe.tree import Tree

DOMAINS = ("atmospheric", "computer", "electric", "mechanical")
"""Those of the bundled glossary, and of our selection from HowNet."""
COMMON = ("seen", "unseen", *(f"decile{number:02}" for number in range(1, 11)))


def groups(items: Sequence[Term], pool: Sequence[Term]) -> list[list[str]]:
    """For each item: its domain, whether a pool term of another name has its tree, and its decile of popularity."""
    pool_by_shape = defaultdict(list)
    for term in pool:
        for gold in term.golds:
            pool_by_shape[_compute_shape(gold)].append(term)
    popularities = _find_popularities(items)
    ranked = sorted(popularities)
    all_groups = []
    for item, popularity in zip(items, popularities, strict=True):
        names = [_name_domain_group(item.domain)] if item.domain else []
        with_same_tree = (term for gold in item.golds for term in pool_by_shape.get(_compute_shape(gold), ()))
        is_seen = any(term.names.isdisjoint(item.names) for term in with_same_tree)
        names.append("seen" if is_seen else "unseen")
        names.append(f"decile{_find_decile(popularity, ranked):02}")
        all_groups.append(names)
    return all_groups


def _compute_shape(tree: Tree) -> Hashable:
    """A key that is equal for trees that the metrics cannot tell apart."""
    return tuple(tree.roots()), frozenset(Counter(tree.triples()).items())


def _find_decile(popularity: float, ranked: Sequence[float]) -> int:
    """From 1, the most popular, to 10. `ranked` is in rising order. Ties count half, and share one decile."""
    higher = len(ranked) - bisect_right(ranked, popularity)
    equal = bisect_right(ranked, popularity) - bisect_left(ranked, popularity)
    return 1 + (10 * higher + 5 * equal) // len(ranked)


def _find_popularities(items: Sequence[Term]) -> list[float]:
    """The file's own column or, without one, the terms' word frequencies."""
    given = [item.popularity for item in items if item.popularity is not None]
    if given:
        lacking = [item for item in items if item.popularity is None]
        refuse("popularity", [f"{item.id!r} has none, though other terms do" for item in lacking])
        return given
    from wordfreq import word_frequency

    return [word_frequency(item.term, "zh" if CHINESE.search(item.term) else "en") for item in items]


def _name_domain_group(domain: str) -> str:
    """The domain as the end of a metric's name. lm-eval splits that at a comma, and hides one that ends in _stderr."""
    name = re.sub(r"[\s,|]+", "_", unicodedata.normalize("NFKC", domain).casefold())
    is_reserved = name in (*COMMON, "raw", "stderr") or name.endswith("_stderr")
    return f"{name}_" if is_reserved else name
