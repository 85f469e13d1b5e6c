"""Chooses each item's examples from the pool. No method sees an item's tree."""

import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal

import numpy as np

from ce_tasks.errors import InputError
from ce_tasks.harness.model_functions import model_function
from ce_tasks.hashing import fair_order, fingerprint
from ce_tasks.sememe.records import DATA, Entry, Language, Term

Method = Literal["dense", "nss", "fixed", "random", "none"]

SHIPPED = {method: DATA / f"{method}_examples.json" for method in ("dense", "nss")}
SHIPPED_COUNT = 10
_AT_ONCE = 256


def choose(
    items: Sequence[Term],
    pool: Sequence[Term],
    count: int,
    method: Method,
    language: Language,
    seed: int | None = 0,
    split: Sequence[Term] = (),
) -> list[list[Term]]:
    """For each item, `count` examples, the best first, none of which is the item or has its term.

    Items that are part of a `split` get what they would get in the whole of it.
    """
    split = split or items
    if method == "none" or count == 0 or not items:
        return [[] for _ in items]
    if method in SHIPPED and count <= SHIPPED_COUNT:
        key = retrieval_key(split, pool, language, method)
        shipped = json.loads(SHIPPED[method].read_text(encoding="utf-8")).get(key)
        if shipped:
            by_id = {term.id: term for term in pool}
            return [[by_id[name] for name in shipped[item.id][:count]] for item in items]

    uses = Counter(name for term in pool for name in term.names)
    depth = min(len(pool), count + max(sum(uses[name] for name in item.names) for item in split))
    if depth == 0:
        raise InputError("There are no pool terms to take examples from. Add some, or set examples to none")
    if method in SHIPPED:
        rankings = (nearest if method == "dense" else neighbours)(items, pool, depth, language)
    elif method == "fixed":
        order = fair_order(pool, name=lambda term: term.id, group=lambda term: term.domain)
        rankings = (order for _ in items)
    else:
        rankings = (random.Random(f"{seed} {item.id}").sample(pool, depth) for item in items)
    return [_others(item, ranking, count) for item, ranking in zip(items, rankings, strict=True)]


def nearest(items: Sequence[Term], pool: Sequence[Term], depth: int, language: Language) -> Iterator[list[Term]]:
    """For each item, the pool's terms by falling cosine similarity of "term: definition"."""
    texts = list(dict.fromkeys(_query(term, language) for term in (*items, *pool)))
    vectors = dict(zip(texts, model_function("embed")(texts), strict=True))
    keys = np.stack([vectors[_query(term, language)] for term in pool])
    for start in range(0, len(items), _AT_ONCE):
        queries = np.stack([vectors[_query(item, language)] for item in items[start : start + _AT_ONCE]])
        for distances in -(queries @ keys.T):
            best = np.sort(np.argpartition(distances, depth - 1)[:depth])
            yield [pool[index] for index in best[np.argsort(distances[best], kind="stable")]]


def neighbours(items: Sequence[Term], pool: Sequence[Term], depth: int, language: Language) -> Iterator[list[Term]]:
    """The paper's neighbour semantic structure, from an NNP-TDGM that is trained on the pool at first use."""
    entries = [Entry(**item.model_dump()) for item in items]  # Without their trees.
    for found in model_function("neighbours")(entries, pool, language):
        known = {term.id for term in found.neighbours}
        # A tiny glossary has too few terms outside an item's fold.
        yield list(islice(chain(found.neighbours, (term for term in pool if term.id not in known)), depth))


def retrieval_key(items: Sequence[Term], pool: Sequence[Term], language: Language, method: str) -> str:
    """Shipped choices are filed under all the data that they depend on, so stale ones are never used."""
    texts = (sorted((term.id, _query(term, language)) for term in terms) for terms in (items, pool))
    return fingerprint(*texts, *((term.tree, term.domain) for term in pool if method == "nss"))


def _query(term: Term, language: Language) -> str:
    return ": ".join(term.text(language))


def _others(item: Term, ranking: Iterable[Term], count: int) -> list[Term]:
    return list(islice((term for term in ranking if not term.names & item.names), count))
