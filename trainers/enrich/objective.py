"""From some concepts to one batch, and from the batch to the three losses in one forward pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ce_runtime import packing
from ce_runtime.language_model import LanguageModel
from trainers.enrich import texts
from trainers.enrich.distillation import Demonstration, Teaching
from trainers.enrich.texts import Sense

LOSSES = ("mem", "ref", "distill")
_MEM, _REF = 0, 1
_PADDING = -1


class Lesson(NamedTuple):
    """One sequence serves both of the paper's losses: what L_mem scores is the context of L_ref."""

    tokens: list[int]
    mem: range
    """The positions that L_mem scores."""
    ref: range
    """The positions that L_ref scores."""


class Sizes(NamedTuple):
    """A batch's input tokens, scored tokens and distilled states."""

    tokens: int = 0
    scored: int = 0
    states: int = 0


def make_lessons(lm: LanguageModel, sense: Sense, with_ref: bool) -> list[Lesson]:
    """The concept's lesson in each of the frames."""
    lesson_parts = []
    for frame in range(len(texts.FRAMES)):
        text = sense.lesson(frame)
        parts = [lm.layout.begin(text.lead, texts.LESSON_REQUEST), text.definition]
        if with_ref:
            parts += [text.link, text.explanation]
        lesson_parts.append(parts)
    lessons = []
    for tokens, ends in lm.encode(lesson_parts):
        ref = range(ends[2], ends[3]) if with_ref else range(0)
        lessons.append(Lesson(tokens, mem=range(ends[0], ends[1]), ref=ref))
    return lessons


class Objective:
    def __init__(self, lm: LanguageModel, senses: Sequence[Sense], with_ref: bool, teaching: Teaching | None) -> None:
        self.lm = lm
        self.lessons = [make_lessons(lm, sense, with_ref) for sense in senses]
        self.demonstrations = teaching["demonstrations"] if teaching else [[] for _ in senses]
        self.metric = teaching["metric"] if teaching else None

    def sizes(self, batch: dict[str, Any]) -> Sizes:
        return Sizes(batch["input_ids"].numel(), len(batch["targets"]), len(batch["states_at"]))

    def batch(self, concepts: Sequence[int], epoch: int, fixed: Sizes | None = None) -> dict[str, Any]:
        """The model's inputs and the losses' indices. With `fixed`, padded to those sizes."""
        lessons = [self.lessons[concept][(concept + epoch) % len(texts.FRAMES)] for concept in concepts]
        demonstrations = [demonstration for concept in concepts for demonstration in self.demonstrations[concept]]
        sizes = fixed or Sizes()
        sequences = [lesson.tokens[:-1] for lesson in lessons]
        sequences += [demonstration["tokens"] for demonstration in demonstrations]
        batch = self.lm.batch(sequences, sizes.tokens)
        return (
            batch.inputs
            | _token_targets(lessons, batch.places[: len(lessons)], sizes.scored)
            | _state_targets(demonstrations, batch.places[len(lessons) :], sizes.states)
        )

    def losses(self, model: Any, batch: dict[str, Any]) -> Tensor:
        """L_mem, L_ref and the distillation loss, each summed over its tokens and over the batch's concepts."""
        inputs = dict(batch)
        logits_at, targets, loss_of = inputs.pop("logits_at"), inputs.pop("targets"), inputs.pop("loss_of")
        states_at, target_states = inputs.pop("states_at"), inputs.pop("states")
        logits, states = packing.forward(model, inputs, logits_at, hidden=self.metric is not None)
        token_losses = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
        mem = _masked_sum(token_losses, loss_of == _MEM)
        ref = _masked_sum(token_losses, loss_of == _REF)
        if self.metric is None:
            return torch.stack([mem, ref, torch.zeros_like(mem)])
        self.metric = self.metric.to(states.device)
        errors = ((states[states_at].float() - target_states) @ self.metric).square().sum(-1)
        return torch.stack([mem, ref, _masked_sum(errors, states_at != _PADDING)])


def _token_targets(lessons: Sequence[Lesson], places: Sequence[list[int]], size: int) -> dict[str, Tensor]:
    """For each scored token: where its logits are, the token, and its loss. They are padded up to `size`."""
    rows = []
    for lesson, lesson_places in zip(lessons, places, strict=True):
        for loss, positions in ((_MEM, lesson.mem), (_REF, lesson.ref)):
            rows += [(lesson_places[position - 1], lesson.tokens[position], loss) for position in positions]
    rows += [(0, 0, _PADDING)] * (size - len(rows))
    logits_at, targets, loss_of = torch.tensor(rows).T.contiguous()
    return {"logits_at": logits_at, "targets": targets, "loss_of": loss_of}


def _state_targets(
    demonstrations: Sequence[Demonstration], places: Sequence[list[int]], size: int
) -> dict[str, Tensor]:
    """For each distilled state: where it is, and its target. They are padded up to `size`."""
    states_at = []
    targets = []
    for demonstration, demonstration_places in zip(demonstrations, places, strict=True):
        states_at += demonstration_places[-len(demonstration["states"]) :]
        targets.append(demonstration["states"])
    padding = [_PADDING] * (size - len(states_at))
    states = torch.empty(0)
    if targets:
        any_state = targets[0][:1]
        states = torch.cat([*targets, any_state.expand(len(padding), -1)])
    return {"states_at": torch.tensor(states_at + padding, dtype=torch.long), "states": states}


def _masked_sum(values: Tensor, mask: Tensor) -> Tensor:
    """Indexing by the mask would give a shape that depends on the data, which a CUDA graph cannot have."""
    return (values * mask).sum()
