"""Context distillation (Padmanabhan et al. 2023): act without the definition as the frozen model does with it.

The student matches the teacher's logits by least squares, not its probabilities by KL. That weighs a rare name
as much as a common word, and with the output layer frozen it is a small quadratic form in the last hidden states,
so neither model computes logits.
"""

import random
import re
from collections.abc import Sequence
from itertools import chain, cycle, islice, zip_longest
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
    """Which definition: "new" or "old"."""
    bare: list[int]
    """The tokens without the definition."""
    informed: list[int]
    """The tokens with it."""
    length: int
    """How many final states are distilled: the opening's last, and the guess's."""


def teach(frozen: LanguageModel, senses: Sequence[Sense], seed: int) -> Teaching:
    """Run the frozen model once, so that training needs no second model in memory."""
    cases = _cases(frozen, senses, seed)
    lengths = [case.length for case in cases]
    bare_states = frozen.states([case.bare for case in cases], lengths)
    informed_states = frozen.states([case.informed for case in cases], lengths)
    effects = _centred(
        [informed - bare for informed, bare in zip(informed_states, bare_states, strict=True)], len(senses)
    )
    old_effects: list[list[Tensor]] = [[] for _ in senses]
    for case, effect in zip(cases, effects, strict=True):
        if case.sense == "old":
            old_effects[case.concept].append(effect)
    pulls = [OLD_SENSE_PULL * torch.cat(concept_effects).mean(0) for concept_effects in old_effects]

    demonstrations = [[anchor] for anchor in _anchors(frozen, len(senses), seed)]
    for case, states, effect in zip(cases, bare_states, effects, strict=True):
        target = states + STRENGTH * effect + pulls[case.concept]
        demonstrations[case.concept].append(Demonstration(tokens=case.bare, states=target))
    return Teaching(demonstrations=demonstrations, metric=logit_metric(frozen.model.get_output_embeddings().weight))


def _guesses(frozen: LanguageModel, senses: Sequence[Sense], which: str, seed: int) -> list[list[list[int]]]:
    """For each concept, short phrases cut from the lists that the frozen model writes after a definition."""
    cues = texts.GUESS_CUES[which]
    leads = (sense.fill(texts.DEFINITIONS[which] + cue) for sense in senses for cue in cues)
    prompts = frozen.openings(leads, texts.OPENING_REQUEST)
    written = frozen.tokenizer.batch_decode(frozen.sample(prompts, _LIST_TOKENS, seed, top_k=40))
    guesses = []
    for start in range(0, len(written), len(cues)):
        phrases = _distinct_phrases(written[start : start + len(cues)])[: _GUESSES[which]] or [" the"]
        tokenized = frozen.tokenizer(phrases, add_special_tokens=False)["input_ids"]
        guesses.append([tokens[:_GUESS_TOKENS] for tokens in tokenized])
    return guesses


def _distinct_phrases(written_lists: Sequence[str]) -> list[str]:
    """The first phrase of each list, then the second of each, and so on. Each gets a leading space."""
    split_lists = [re.split(r"[,.;:()\n，。、]| and | or ", text) for text in written_lists]
    interleaved = chain.from_iterable(zip_longest(*split_lists, fillvalue=""))
    distinct = dict.fromkeys(phrase.strip() for phrase in interleaved)
    return [f" {phrase}" for phrase in distinct if len(phrase) > 1]


def _cases(frozen: LanguageModel, senses: Sequence[Sense], seed: int) -> list[_Case]:
    new_guesses = _guesses(frozen, senses, "new", seed)
    old_guesses = _guesses(frozen, senses, "old", seed)
    rng = random.Random(seed)
    cases = []
    for index, sense in enumerate(senses):
        # Other concepts' guesses show what the definition does to a phrase that does not belong.
        foreign = [rng.choice(new_guesses)[0] for _ in range(_FOREIGN_GUESSES)]
        guesses = [("new", guess) for guess in new_guesses[index] + foreign] + [
            ("old", guess) for guess in old_guesses[index]
        ]
        for number, (which, guess) in enumerate(guesses):
            opening = sense.fill(texts.OPENINGS[(index + number % _OPENINGS_A_CONCEPT) % len(texts.OPENINGS)])
            with_definition = f"{sense.fill(texts.DEFINITIONS[which])}. {opening}"
            bare, informed = frozen.openings([opening, with_definition], texts.OPENING_REQUEST)
            cases.append(_Case(index, which, bare + guess, informed + guess, len(guess) + 1))
    return cases


def _centred(effects: list[Tensor], concepts: int) -> list[Tensor]:
    """Subtract the mean effect, which any definition has. Learning that would only disturb other text.

    The opening's last token has one mean, and the guesses' tokens another. With few concepts the mean is mostly
    their own effects, so less of it is subtracted.
    """
    opening_mean = torch.stack([effect[0] for effect in effects]).mean(0, keepdim=True)
    guess_mean = torch.cat([effect[1:] for effect in effects]).mean(0, keepdim=True)
    share = 1 - 1 / concepts
    centred = []
    for effect in effects:
        means = torch.cat([opening_mean, guess_mean.expand(len(effect) - 1, -1)])
        centred.append(effect - share * means)
    return centred


def _anchors(frozen: LanguageModel, count: int, seed: int) -> list[Demonstration]:
    """Text that the frozen model writes freely, with its own states as targets, so that training keeps them."""
    openings = frozen.openings(islice(cycle(texts.ANCHOR_OPENINGS), count), texts.OPENING_REQUEST)
    continuations = frozen.sample(openings, _ANCHOR_TOKENS, seed)
    sequences = [opening + continuation for opening, continuation in zip(openings, continuations, strict=True)]
    states = frozen.states(sequences, [len(continuation) + 1 for continuation in continuations])
    return [Demonstration(tokens=tokens, states=targets) for tokens, targets in zip(sequences, states, strict=True)]


def logit_metric(head: Tensor) -> Tensor:
    """The square root of the covariance of the output layer's rows."""
    covariance = torch.cov(head.detach().cpu().float().T, correction=0)  # Apple's GPUs have no float64.
    values, vectors = torch.linalg.eigh(covariance.double())
    metric: Tensor = vectors * values.clamp(min=0).sqrt()
    return metric.float()
