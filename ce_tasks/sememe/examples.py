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
_BATCH_SIZE = 256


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

    # A ranking must be deep enough to leave `count` terms once an item's namesakes are skipped.
    name_counts = Counter(name for term in pool for name in term.names)
    most_namesakes = max(sum(name_counts[name] for name in item.names) for item in split)
    depth = min(len(pool), count + most_namesakes)
    if depth == 0:
        raise InputError("There are no pool terms to take examples from. Add some, or set examples to none")
    if method == "dense":
        rankings = nearest(items, pool, depth, language)
    elif method == "nss":
        rankings = neighbours(items, pool, depth, language)
    elif method == "fixed":
        order = fair_order(pool, name=lambda term: term.id, group=lambda term: term.domain)
        rankings = (order for _ in items)
    else:
        rankings = (random.Random(f"{seed} {item.id}").sample(pool, depth) for item in items)
    return [_take_without_namesakes(item, ranking, count) for item, ranking in zip(items, rankings, strict=True)]


def nearest(items: Sequence[Term], pool: Sequence[Term], depth: int, language: Language) -> Iterator[list[Term]]:
    """For each item, the pool's terms by falling cosine similarity of "term: definition"."""
    texts = list(dict.fromkeys(_make_query(term, language) for term in (*items, *pool)))
    vectors = dict(zip(texts, model_function("embed")(texts), strict=True))
    keys = np.stack([vectors[_make_query(term, language)] for term in pool])
    for start in range(0, len(items), _BATCH_SIZE):
        queries = np.stack([vectors[_make_query(item, language)] for item in items[start : start + _BATCH_SIZE]])
        for distances in -(queries @ keys.T):
            best = np.sort(np.argpartition(distances, depth - 1)[:depth])  # Sorted, so ties keep the pool's order.
            yield [pool[index] for index in best[np.argsort(distances[best], kind="stable")]]


def neighbours(items: Sequence[Term], pool: Sequence[Term], depth: int, language: Language) -> Iterator[list[Term]]:
    """The paper's neighbour semantic structure, from an NNP-TDGM that is trained on the pool at first use."""
    entries = [Entry(**item.model_dump()) for item in items]  # Without their trees.
    for analysis in model_function("neighbours")(entries, pool, language):
        neighbour_ids = {term.id for term in analysis.neighbours}
        # A tiny glossary has too few terms outside an item's fold, so the rest of the pool fills the ranking.
        rest = (term for term in pool if term.id not in neighbour_ids)
        yield list(islice(chain(analysis.neighbours, rest), depth))


def retrieval_key(items: Sequence[Term], pool: Sequence[Term], language: Language, method: str) -> str:
    """A hash of all the data that a choice depends on. Shipped choices are stored under it, so none is ever stale."""
    item_texts = sorted((term.id, _make_query(term, language)) for term in items)
    pool_texts = sorted((term.id, _make_query(term, language)) for term in pool)
    training_labels = [(term.tree, term.domain) for term in pool] if method == "nss" else []
    return fingerprint(item_texts, pool_texts, *training_labels)


def _make_query(term: Term, language: Language) -> str:
    return ": ".join(term.text(language))


def _take_without_namesakes(item: Term, ranking: Iterable[Term], count: int) -> list[Term]:
    return list(islice((term for term in ranking if not term.names & item.names), count))
