"""Context distillation (Padmanabhan et al. 2023): act without the definition as the frozen model does with it.

The student matches the teacher's logits by least squares, not its probabilities by KL. That weighs a rare name
as much as a common word, and with the output layer frozen it is a small quadratic form in the last hidden states,
so neither model computes logits.
"""

from collections.abc import Sequence
from typing import TypedDict

import torch
from torch import Tensor

from trainers.enrich import texts
from trainers.enrich.texts import Sense
from trainers.language_model import LanguageModel

CONTINUATION_TOKENS = 6
ANCHOR_TOKENS = 32
STRENGTH = 1.5
"""How far the target lies beyond the frozen model without the definition: at 1, it is the frozen model with it."""


class Demonstration(TypedDict):
    tokens: list[int]
    states: Tensor
    """The hidden states to reach at the last len(states) tokens."""


class Teaching(TypedDict):
    demonstrations: list[list[Demonstration]]
    """For each concept."""
    metric: Tensor
    """M, such that |(h - h') M|² is the variance of the two states' logit differences over the vocabulary."""


def teach(frozen: LanguageModel, senses: Sequence[Sense], seed: int) -> Teaching:
    """Run the frozen model once, so that training needs no second model in memory."""

    def encode(text: str) -> list[int]:
        return frozen.encode([frozen.layout.begin(text, texts.OPENING_REQUEST)])[0]

    cases = [(sense, sense.fill(opening)) for sense in senses for opening in texts.OPENINGS]
    informed = [encode(f"{sense.fill(texts.TEACHER_CONTEXT)} {opening}") for sense, opening in cases]
    tails = frozen.sample(informed, CONTINUATION_TOKENS, seed)
    counts = [len(tail) + 1 for tail in tails]
    bare = [encode(opening) + tail for (_, opening), tail in zip(cases, tails, strict=True)]
    with_definition = frozen.states([head + tail for head, tail in zip(informed, tails, strict=True)], counts)
    shown = [
        Demonstration(tokens=tokens, states=torch.lerp(without, told, STRENGTH))
        for tokens, without, told in zip(bare, frozen.states(bare, counts), with_definition, strict=True)
    ]

    # Each concept also carries some of the model's own free text, on which it is to stay as it is.
    heads = [encode(texts.ANCHOR_OPENINGS[index % len(texts.ANCHOR_OPENINGS)]) for index in range(len(senses))]
    tails = frozen.sample(heads, ANCHOR_TOKENS, seed)
    free = [head + tail for head, tail in zip(heads, tails, strict=True)]
    unchanged = frozen.states(free, [len(tail) + 1 for tail in tails])

    each = len(texts.OPENINGS)
    demonstrations = [
        [*shown[index * each : (index + 1) * each], Demonstration(tokens=free[index], states=unchanged[index])]
        for index in range(len(senses))
    ]
    return Teaching(demonstrations=demonstrations, metric=logit_metric(frozen.model.get_output_embeddings().weight))


def logit_metric(head: Tensor) -> Tensor:
    """The square root of the covariance of the output layer's rows."""
    values, vectors = torch.linalg.eigh(torch.cov(head.detach().float().T, correction=0).double())
    metric: Tensor = vectors * values.clamp(min=0).sqrt()
    return metric.float().cpu()
