"""Context distillation (Padmanabhan et al. 2023): act without the definition as the frozen model does with it.

The student matches the teacher's logits by least squares, not its probabilities by KL. That weighs a rare name
as much as a common word, and with the output layer frozen it is a small quadratic form in the last hidden states,
so neither model computes logits.
"""

import random
import re
from collections.abc import Sequence
from itertools import cycle, islice, zip_longest
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor

from ce_runtime.language_model import LanguageModel
from trainers.enrich import texts
from trainers.enrich.texts import Sense

STRENGTH = 2.2
"""A target lies this many times the definition's effect away from the frozen model. A short run gets only part of
the way, so aiming beyond the teacher pays."""
OLD_SENSE_PULL = 0.3
"""The share of the old definition's mean effect that is added to every target, against forgetting the old sense."""

_GUESSES = {"new": 8, "old": 3}
_FOREIGN_GUESSES = 2
_OPENINGS_A_CONCEPT = 4
_GUESS_TOKENS = 5
_LIST_TOKENS = 20
_ANCHOR_TOKENS = 32


class Demonstration(TypedDict):
    tokens: list[int]
    states: Tensor
    """The hidden states to reach at the last len(states) tokens."""


class Teaching(TypedDict):
    demonstrations: list[list[Demonstration]]
    """For each concept."""
    metric: Tensor
    """M, such that |(h - h') M|² is the variance of the two states' logit differences over the vocabulary."""


class _Case(NamedTuple):
    """An opening and a guess, with and without a definition before them."""

    concept: int
    sense: str
    bare: list[int]
    informed: list[int]
    length: int


def teach(frozen: LanguageModel, senses: Sequence[Sense], seed: int) -> Teaching:
    """Run the frozen model once, so that training needs no second model in memory."""
    cases = _cases(frozen, senses, seed)
    lengths = [case.length for case in cases]
    before = frozen.states([case.bare for case in cases], lengths)
    informed = frozen.states([case.informed for case in cases], lengths)
    effects = _centred([told - untold for told, untold in zip(informed, before, strict=True)], len(senses))
    old_effects: list[list[Tensor]] = [[] for _ in senses]
    for case, effect in zip(cases, effects, strict=True):
        if case.sense == "old":
            old_effects[case.concept].append(effect)
    pulls = [OLD_SENSE_PULL * torch.cat(own).mean(0) for own in old_effects]

    demonstrations = [[anchor] for anchor in _anchors(frozen, len(senses), seed)]
    for case, states, effect in zip(cases, before, effects, strict=True):
        target = states + STRENGTH * effect + pulls[case.concept]
        demonstrations[case.concept].append(Demonstration(tokens=case.bare, states=target))
    return Teaching(demonstrations=demonstrations, metric=logit_metric(frozen.model.get_output_embeddings().weight))


def _guesses(frozen: LanguageModel, senses: Sequence[Sense], which: str, seed: int) -> list[list[list[int]]]:
    """For each concept, short phrases cut from the lists that the frozen model writes after a definition."""
    cues = texts.GUESS_CUES[which]
    leads = (sense.fill(texts.DEFINITIONS[which] + cue) for sense in senses for cue in cues)
    prompts = frozen.openings(leads, texts.OPENING_REQUEST)
    written = frozen.tokenizer.batch_decode(frozen.sample(prompts, _LIST_TOKENS, seed, top_k=40))
    lists = [re.split(r"[,.;:()\n，。、]| and | or ", text) for text in written]
    guesses = []
    for start in range(0, len(lists), len(cues)):
        in_turn = (
            phrase.strip() for rank in zip_longest(*lists[start : start + len(cues)], fillvalue="") for phrase in rank
        )
        phrases = [f" {phrase}" for phrase in dict.fromkeys(in_turn) if len(phrase) > 1][: _GUESSES[which]] or [" the"]
        guesses.append(
            [ids[:_GUESS_TOKENS] for ids in frozen.tokenizer(phrases, add_special_tokens=False)["input_ids"]]
        )
    return guesses


def _cases(frozen: LanguageModel, senses: Sequence[Sense], seed: int) -> list[_Case]:
    new, old = (_guesses(frozen, senses, which, seed) for which in ("new", "old"))
    draw = random.Random(seed)
    cases = []
    for index, sense in enumerate(senses):
        # Other concepts' guesses show what the definition does to a phrase that does not belong.
        foreign = [draw.choice(new)[0] for _ in range(_FOREIGN_GUESSES)]
        guesses = [("new", guess) for guess in new[index] + foreign] + [("old", guess) for guess in old[index]]
        for number, (which, guess) in enumerate(guesses):
            opening = sense.fill(texts.OPENINGS[(index + number % _OPENINGS_A_CONCEPT) % len(texts.OPENINGS)])
            told = f"{sense.fill(texts.DEFINITIONS[which])}. {opening}"
            bare, informed = frozen.openings([opening, told], texts.OPENING_REQUEST)
            cases.append(_Case(index, which, bare + guess, informed + guess, len(guess) + 1))
    return cases


def _centred(effects: list[Tensor], concepts: int) -> list[Tensor]:
    """Take out what any definition does, at the opening's end and after it. Learning that would only disturb other
    text. With few concepts the mean is mostly their own effects, so less of it is taken."""
    first = torch.stack([effect[0] for effect in effects]).mean(0, keepdim=True)
    later = torch.cat([effect[1:] for effect in effects]).mean(0, keepdim=True)
    return [effect - (1 - 1 / concepts) * torch.cat([first, *[later] * (len(effect) - 1)]) for effect in effects]


def _anchors(frozen: LanguageModel, count: int, seed: int) -> list[Demonstration]:
    """The model's own free text, on which it is to stay as it is."""
    heads = frozen.openings(islice(cycle(texts.ANCHOR_OPENINGS), count), texts.OPENING_REQUEST)
    tails = frozen.sample(heads, _ANCHOR_TOKENS, seed)
    free = [head + tail for head, tail in zip(heads, tails, strict=True)]
    states = frozen.states(free, [len(tail) + 1 for tail in tails])
    return [Demonstration(tokens=tokens, states=own) for tokens, own in zip(free, states, strict=True)]


def logit_metric(head: Tensor) -> Tensor:
    """The square root of the covariance of the output layer's rows."""
    values, vectors = torch.linalg.eigh(torch.cov(head.detach().float().T, correction=0).double())
    metric: Tensor = vectors * values.clamp(min=0).sqrt()
    return metric.float().cpu()
