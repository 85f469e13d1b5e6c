"""ce-baseline: what can be scored with no language model."""

import re
from functools import cache
from typing import Any

from lm_eval.api.instance import Instance

from ce_adapters.arguments import refuse_unknown
from ce_adapters.promptless import Promptless
from ce_tasks.metaphor import corpus
from ce_tasks.metaphor.lookup import Lookup
from ce_tasks.sememe import kdml
from ce_tasks.sememe.formats import FORMATS


class Baseline(Promptless):
    """Word overlap for concepts, word lookup for VUA, and the nearest example's tree for sememes."""

    NAME = "ce-baseline"
    TASKS = "conceptenrich, vua and sememe"

    def __init__(self, **others: Any) -> None:
        super().__init__()
        refuse_unknown(self.NAME, others, type(self))
        self._lookup = cache(lambda subset, split: Lookup(corpus.training(subset, split)))

    def log_odds(self, requests: list[Instance]) -> list[float]:
        return [self._rate(request) if "targets" in request.doc else self._overlap(request) for request in requests]

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        answer = super().generate_until
        return [_copy(request.doc) if "examples" in request.doc else answer([request])[0] for request in requests]

    def _rate(self, request: Instance) -> float:
        word = request.doc["words"][self.entry(request, "targets")["position"]]
        return self._lookup(request.doc["subset"], request.doc["split"]).log_odds(word)

    def _overlap(self, request: Instance) -> float:
        """The share of a candidate's words that the definition has."""
        item = self.entry(request, "items")
        words, definition = _words(item["text"]), _words(request.doc[f"{item['sense']}_definition"])
        return len(words & definition) / len(words) if words else 0.0


def _copy(doc: dict[str, Any]) -> str:
    return "".join(FORMATS[doc["format"]].write(kdml.parse(example["tree"])[0]) for example in doc["examples"][:1])


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w+", text.casefold())} - {"a", "an", "the", "of", ""}
