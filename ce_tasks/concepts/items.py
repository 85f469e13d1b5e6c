"""The things that each concept is asked about. Every instance also serves once as another concept's negative."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Literal, TypedDict

from ce_tasks.concepts.records import Concept, normalise_name
from ce_tasks.hashing import fingerprint


class Item(TypedDict):
    text: str
    sense: Literal["new", "old"]
    label: Literal["positive", "negative", "hard"]


def make_items(concepts: Sequence[Concept]) -> list[list[Item]]:
    """Each concept's items. They depend on the split's content, and not on the order of its rows."""
    fitting_by_word: dict[str, set[str]] = defaultdict(set)
    for row in concepts:
        things = (row.concept, *row.instances, *row.old_instances, *row.not_negatives)
        fitting_by_word[normalise_name(row.concept)].update(map(normalise_name, things))
    # A thing that fits the word in any of its senses cannot be a negative for any of them.
    barred = {row.key(): fitting_by_word[normalise_name(row.concept)] for row in concepts}
    new_negatives = NegativeDealer({row.key(): row.instances for row in concepts}, barred).deal()
    old_negatives = NegativeDealer({row.key(): row.old_instances for row in concepts}, barred).deal()
    return [
        [
            *(Item(text=text, sense="new", label="positive") for text in row.instances),
            *(Item(text=text, sense="new", label="negative") for text in new_negatives[row.key()]),
            *(Item(text=text, sense="new", label="hard") for text in row.hard_negatives),
            *(Item(text=text, sense="old", label="positive") for text in row.old_instances),
            *(Item(text=text, sense="old", label="negative") for text in old_negatives[row.key()]),
        ]
        for row in concepts
    ]


class NegativeDealer:
    """Deals the instances, or the sentences, out as negatives, to each concept as many as it has instances.

    A slot pairs a concept with a text, in an order given by hashes. A barred pair is mended by one swap, so barring
    a pair leaves nearly all others as they were.
    """

    def __init__(self, instances: dict[str, tuple[str, ...]], barred: dict[str, set[str]]) -> None:
        """Both are by concept key. `barred` has the normalised names that a concept must not get."""
        self._instances, self._barred = instances, barred
        self._all_concepts = sorted(instances)
        pairs = [(concept, text) for concept, texts in instances.items() for text in texts]
        self._takers = [concept for concept, _ in sorted(pairs, key=lambda pair: fingerprint("taker", pair))]
        self._texts = [text for _, text in sorted(pairs, key=lambda pair: fingerprint("text", pair))]
        self._names = {text: normalise_name(text) for text in self._texts}
        self._held = Counter(self._get_pair(slot) for slot in range(len(pairs)))
        self._extras: Counter[str] = Counter()

    def deal(self) -> dict[str, list[str]]:
        """Each concept's negatives. A text that no concept may take is dropped."""
        for slot in range(len(self._texts)):
            self._held[self._get_pair(slot)] -= 1  # So that the slot's own text does not count as a repeat.
            if not self._can_take(self._takers[slot], self._texts[slot]):
                self._mend(slot)
            self._held[self._get_pair(slot)] += 1
        negatives: dict[str, list[str]] = {concept: [] for concept in self._all_concepts}
        for taker, text in zip(self._takers, self._texts, strict=True):
            if self._names[text] not in self._barred[taker]:
                negatives[taker].append(text)
        return negatives

    def _get_pair(self, slot: int) -> tuple[str, str]:
        return self._takers[slot], self._names[self._texts[slot]]

    def _can_take(self, concept: str, text: str) -> bool:
        name = self._names[text]
        return name not in self._barred[concept] and not self._held[concept, name]

    def _mend(self, slot: int) -> None:
        """Swap texts with the next slot that allows it or, if none does, give the text to another concept."""
        takers, texts = self._takers, self._texts
        for other in chain(range(slot + 1, len(texts)), range(slot)):
            if self._can_take(takers[slot], texts[other]) and self._can_take(takers[other], texts[slot]):
                self._held[self._get_pair(other)] -= 1
                texts[slot], texts[other] = texts[other], texts[slot]
                self._held[self._get_pair(other)] += 1
                return
        # The sizes allow no even deal. Using the instance once on each side matters more.
        able = (
            concept
            for concept in self._all_concepts
            if self._instances[concept] and self._can_take(concept, texts[slot])
        )
        takers[slot] = min(able, key=lambda concept: self._extras[concept], default=takers[slot])
        self._extras[takers[slot]] += 1
