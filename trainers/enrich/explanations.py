"""The explanations that L_ref trains on."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace

from ce_runtime.language_model import LanguageModel
from ce_tasks.errors import InputError, refuse
from trainers.enrich import texts
from trainers.enrich.texts import Sense

_SELF_TOKENS = 28


def check(senses: Sequence[Sense], source: str) -> None:
    """Refuse concepts that cannot have explanations from this source."""
    if source != "self":
        refuse(
            "L_ref needs explanations. Add them, or use --explanations self or --objective mem",
            [f"{sense.word!r} has none" for sense in senses if not sense.explanation],
        )
    if source == "shuffled" and len(senses) < 2:
        raise InputError("--explanations shuffled needs two concepts or more")


def shuffled(senses: Sequence[Sense], seed: int) -> list[str]:
    """Each concept gets the next one's explanation in a random ring, so none keeps its own."""
    ring = random.Random(seed).sample(range(len(senses)), len(senses))
    donors = dict(zip(ring, [*ring[1:], ring[0]], strict=True))
    return [senses[donors[index]].explanation for index in range(len(senses))]


def generated(frozen: LanguageModel, senses: Sequence[Sense], seed: int) -> list[str]:
    """The first sentence that the frozen model writes on what the two senses share."""
    start = texts.SELF_EXPLANATION_START
    leads = ("".join(replace(sense, explanation=start).lesson(frame=1)) for sense in senses)
    prompts = frozen.openings(leads, texts.LESSON_REQUEST)
    written = frozen.tokenizer.batch_decode(frozen.sample(prompts, _SELF_TOKENS, seed, top_k=10))
    return [_first_sentence(start + text) for text in written]


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=[.!?])\s|\n", text, maxsplit=1)[0].strip()
