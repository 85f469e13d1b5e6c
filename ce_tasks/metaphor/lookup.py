"""How often each word was a metaphor in the training texts."""

import math
from collections import Counter
from collections.abc import Iterable

from ce_tasks.metaphor.corpus import Sentence


class Lookup:
    def __init__(self, training: Iterable[Sentence]) -> None:
        uses = [
            (sentence.words[target.position].lower(), target.metaphor)
            for sentence in training
            for target in sentence.targets
        ]
        self._uses = Counter(word for word, _ in uses)
        self._metaphors = Counter(word for word, metaphor in uses if metaphor)
        self._overall_rate = self._metaphors.total() / len(uses)

    def knows(self, word: str) -> bool:
        return word.lower() in self._uses

    def log_odds(self, word: str) -> float:
        """The log-odds that the word is a metaphor. Its counts are smoothed by one use at the overall rate."""
        rate = (self._metaphors[word.lower()] + self._overall_rate) / (self._uses[word.lower()] + 1)
        return math.log(rate / (1 - rate))
