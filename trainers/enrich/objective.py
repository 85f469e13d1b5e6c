"""From some concepts to one batch, and from the batch to the three losses in one forward pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ce_runtime import packing
from ce_runtime.language_model import LanguageModel
from trainers.enrich import texts
from trainers.enrich.distillation import Teaching
from trainers.enrich.texts import Sense

LOSSES = ("mem", "ref", "distill")


class Lesson(NamedTuple):
    """One sequence serves both of the paper's losses: what L_mem scores is the context of L_ref."""

    tokens: list[int]
    mem: range
    ref: range


class Sizes(NamedTuple):
    """A batch's input tokens, scored tokens and distilled states."""

    tokens: int = 0
    scored: int = 0
    states: int = 0


def make_lessons(lm: LanguageModel, sense: Sense, with_ref: bool) -> list[Lesson]:
    """One in each wording."""
    encoded = lm.encode(
        [lm.layout.begin(lead, texts.LESSON_REQUEST), *(parts if with_ref else parts[:1])]
        for lead, *parts in map(sense.lesson, range(len(texts.FRAMES)))
    )
    return [Lesson(tokens, range(*ends[:2]), range(*ends[2:]) if with_ref else range(0)) for tokens, ends in encoded]


class Objective:
    def __init__(self, lm: LanguageModel, senses: Sequence[Sense], with_ref: bool, teaching: Teaching | None) -> None:
        self.lm = lm
        self.lessons = [make_lessons(lm, sense, with_ref) for sense in senses]
        self.demonstrations = teaching["demonstrations"] if teaching else [[] for _ in senses]
        self.metric = teaching["metric"] if teaching else None

    def sizes(self, batch: dict[str, Any]) -> Sizes:
        return Sizes(batch["input_ids"].numel(), len(batch["targets"]), len(batch["states_at"]))

    def batch(self, concepts: Sequence[int], epoch: int, fixed: Sizes | None = None) -> dict[str, Any]:
        """The model's inputs and the losses' indices. With `fixed`, filled with weightless entries to those sizes."""
        lessons = [self.lessons[concept][(concept + epoch) % len(texts.FRAMES)] for concept in concepts]
        shown = [demonstration for concept in concepts for demonstration in self.demonstrations[concept]]
        sizes = fixed or Sizes()
        batch = self.lm.batch(
            [lesson.tokens[:-1] for lesson in lessons] + [one["tokens"] for one in shown], sizes.tokens
        )
        scored = [
            (places[position - 1], lesson.tokens[position], loss)
            for lesson, places in zip(lessons, batch.places, strict=False)
            for loss, span in enumerate((lesson.mem, lesson.ref))
            for position in span
        ]
        logits_at, targets, loss_of = torch.tensor(scored + [(0, 0, -1)] * (sizes.scored - len(scored))).T.contiguous()
        states_at = [
            place
            for one, places in zip(shown, batch.places[len(lessons) :], strict=True)
            for place in places[-len(one["states"]) :]
        ]
        filling = [-1] * (sizes.states - len(states_at))
        states = [one["states"] for one in shown]
        return batch.inputs | {
            "logits_at": logits_at,
            "targets": targets,
            "loss_of": loss_of,
            "states_at": torch.tensor(states_at + filling, dtype=torch.long),
            "states": torch.cat([*states, states[0][:1].expand(len(filling), -1)]) if states else torch.empty(0),
        }

    def losses(self, model: Any, batch: dict[str, Any]) -> Tensor:
        """L_mem, L_ref and the distillation loss, each summed over its tokens and over the batch's concepts."""
        inputs = dict(batch)
        logits_at, targets, loss_of, states_at, wanted = map(
            inputs.pop, ("logits_at", "targets", "loss_of", "states_at", "states")
        )
        logits, states = packing.forward(model, inputs, logits_at, hidden=self.metric is not None)
        surprise = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
        mem, ref = ((surprise * (loss_of == loss)).sum() for loss in (0, 1))
        if self.metric is None:
            return torch.stack([mem, ref, torch.zeros_like(mem)])
        self.metric = self.metric.to(states.device)
        errors = ((states[states_at].float() - wanted) @ self.metric).square().sum(-1)
        return torch.stack([mem, ref, (errors * (states_at >= 0)).sum()])
