"""The things that each concept is asked about. Every instance also serves once as another concept's negative."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Literal, TypedDict

from ce_tasks.concepts.records import Concept, plain
from ce_tasks.hashing import fingerprint


class Item(TypedDict):
    text: str
    sense: Literal["new", "old"]
    label: Literal["positive", "negative", "hard"]


def make_items(concepts: Sequence[Concept]) -> list[list[Item]]:
    """Each concept's items. They depend on the split's content, and not on the order of its rows."""
    fitting: dict[str, set[str]] = defaultdict(set)
    for row in concepts:
        fitting[plain(row.concept)].update(
            map(plain, (row.concept, *row.instances, *row.old_instances, *row.not_negatives))
        )
    barred = {row.key(): fitting[plain(row.concept)] for row in concepts}
    new = _negatives({row.key(): row.instances for row in concepts}, barred)
    old = _negatives({row.key(): row.old_instances for row in concepts}, barred)
    return [
        [
            *(Item(text=text, sense="new", label="positive") for text in row.instances),
            *(Item(text=text, sense="new", label="negative") for text in new[row.key()]),
            *(Item(text=text, sense="new", label="hard") for text in row.hard_negatives),
            *(Item(text=text, sense="old", label="positive") for text in row.old_instances),
            *(Item(text=text, sense="old", label="negative") for text in old[row.key()]),
        ]
        for row in concepts
    ]


def _negatives(instances: dict[str, tuple[str, ...]], barred: dict[str, set[str]]) -> dict[str, list[str]]:
    """Deal the instances out, to each concept as many as it has. A barred deal is mended by one swap, so barring
    a pair leaves nearly all others as they were."""
    pairs = [(concept, text) for concept, texts in instances.items() for text in texts]
    takers = [concept for concept, _ in sorted(pairs, key=lambda pair: fingerprint("taker", pair))]
    texts = [text for _, text in sorted(pairs, key=lambda pair: fingerprint("text", pair))]
    plains = {text: plain(text) for text in texts}
    negatives: dict[str, list[str]] = {concept: [] for concept in sorted(instances)}
    held = Counter(zip(takers, map(plains.get, texts), strict=True))
    extra: Counter[str] = Counter()

    def can_take(concept: str, text: str) -> bool:
        return plains[text] not in barred[concept] and not held[concept, plains[text]]

    for here, taker in enumerate(takers):
        held[taker, plains[texts[here]]] -= 1
        if not can_take(taker, texts[here]):
            for there in chain(range(here + 1, len(texts)), range(here)):
                if can_take(taker, texts[there]) and can_take(takers[there], texts[here]):
                    held[takers[there], plains[texts[there]]] -= 1
                    held[takers[there], plains[texts[here]]] += 1
                    texts[here], texts[there] = texts[there], texts[here]
                    break
            else:
                # The sizes allow no even deal. Using the instance once on each side matters more.
                others = (other for other in negatives if instances[other] and can_take(other, texts[here]))
                takers[here] = min(others, key=extra.__getitem__, default=taker)
                extra[takers[here]] += 1
        held[takers[here], plains[texts[here]]] += 1
    for taker, text in zip(takers, texts, strict=True):
        if plains[text] not in barred[taker]:
            negatives[taker].append(text)
    return negatives
