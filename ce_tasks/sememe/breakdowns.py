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
    having = defaultdict(list)
    for term in pool:
        for gold in term.golds:
            having[_shape(gold)].append(term)
    popularities = _popularities(items)
    ranked = sorted(popularities)
    result = []
    for item, popularity in zip(items, popularities, strict=True):
        seen = any(not term.names & item.names for gold in item.golds for term in having.get(_shape(gold), ()))
        # The share that is more popular. Equals count half, so they fall into one decile.
        above = 2 * len(ranked) - bisect_left(ranked, popularity) - bisect_right(ranked, popularity)
        decile = f"decile{1 + 5 * above // len(ranked):02}"
        result.append([*[_domain(item.domain)] * bool(item.domain), "seen" if seen else "unseen", decile])
    return result


def _shape(tree: Tree) -> Hashable:
    """Equal for trees that the metrics cannot tell apart."""
    return tuple(tree.roots()), frozenset(Counter(tree.triples()).items())


def _popularities(items: Sequence[Term]) -> list[float]:
    given = [item.popularity for item in items if item.popularity is not None]
    if given:
        refuse(
            "popularity", [f"{item.id!r} has none, though other terms do" for item in items if item.popularity is None]
        )
        return given
    from wordfreq import word_frequency

    return [word_frequency(item.term, "zh" if CHINESE.search(item.term) else "en") for item in items]


def _domain(domain: str) -> str:
    """lm-eval splits a metric's name at a comma, and hides one that ends in _stderr."""
    name = re.sub(r"[\s,|]+", "_", unicodedata.normalize("NFKC", domain).casefold())
    return f"{name}_" if f"_{name}".endswith("_stderr") or name in (*COMMON, "raw") else name
