"""The training loop: transformers' Trainer over packed batches of concepts."""

import math
import random
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback

from ce_tasks.errors import InputError
from trainers.enrich.config import EnrichConfig
from trainers.enrich.graph import GraphedStep
from trainers.enrich.objective import LOSSES, Objective, Sizes


class EnrichTrainer(Trainer):
    """A step's concepts depend on the seed and the step alone, and are then shared out among processes and
    accumulated batches. So those settings do not change the result, and no concept is repeated to fill a batch."""

    args: EnrichConfig

    def __init__(self, model: Any, config: EnrichConfig, objective: Objective, **arguments: Any) -> None:
        self.objective = objective
        self._concept_count = len(objective.lessons)
        self._steps_per_epoch = math.ceil(self._concept_count / config.concepts_per_step)
        slots = range(self._steps_per_epoch * config.gradient_accumulation_steps)
        super().__init__(model, config, train_dataset=slots, processing_class=objective.lm.tokenizer, **arguments)
        self.add_callback(_NoLastCheckpoint)
        self._divergence = _Divergence(self.accelerator)
        self.add_callback(self._divergence)
        self.model_accepts_loss_kwargs = False
        self._weights = torch.tensor([config.alpha, 1 - config.alpha, config.distill_weight], device=config.device)
        self._unlogged = torch.zeros(len(LOSSES) + 1, device=config.device)
        """Since the last log line: the sum of each loss, and then the number of concepts."""
        self._graph: GraphedStep | None = None

    def get_train_dataloader(self) -> DataLoader[int]:
        return DataLoader(self.train_dataset, collate_fn=lambda slots: {"slot": slots[0]})

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        config = self.args
        epoch, concepts = self._epoch_and_concepts(self.state.global_step)
        accumulation_step = inputs["slot"] % config.gradient_accumulation_steps
        start = (accumulation_step * config.world_size + config.process_index) * config.per_device_train_batch_size
        local_concepts = concepts[start : start + config.per_device_train_batch_size]
        if local_concepts:
            batch = self.objective.batch(local_concepts, epoch, self._graph_sizes)
            # Trainer averages over processes and accumulated batches. We want the mean over the step's concepts.
            scale = config.world_size * config.gradient_accumulation_steps / len(concepts)
        else:
            # A process with nothing left of a short last step must still join the others' backward pass.
            batch = self.objective.batch(concepts[:1], epoch, self._graph_sizes)
            scale = 0.0
        batch["scale"] = torch.tensor(scale)
        if self._graph_sizes:
            model.train()
            self._graph = self._graph or GraphedStep(model, self.compute_loss, batch, config.device)
            loss = self._graph.run(batch)
        else:
            loss = super().training_step(model, batch)
        if local_concepts:
            self._unlogged[:-1] += self._losses
            self._unlogged[-1] += len(local_concepts)
        self._divergence.losses.append(loss)
        return loss

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> Tensor:
        losses = self.objective.losses(model, {name: value for name, value in inputs.items() if name != "scale"})
        self._losses = losses.detach()
        loss: Tensor = (losses * self._weights).sum() * inputs["scale"]
        return loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            *sums, count = self.accelerator.reduce(self._unlogged).tolist()
            self._unlogged.zero_()
            for name, total in zip(LOSSES, sums, strict=True):
                if name in self.args.objective:
                    logs[f"loss_{name}"] = total / count
        super().log(logs, start_time)

    def _epoch_and_concepts(self, step: int) -> tuple[int, list[int]]:
        """The epoch of a step, and its concepts."""
        epoch, index = divmod(step, self._steps_per_epoch)
        order = random.Random(f"{self.args.seed} {epoch}").sample(range(self._concept_count), self._concept_count)
        start = index * self.args.concepts_per_step
        return epoch, order[start : start + self.args.concepts_per_step]

    @cached_property
    def _graph_sizes(self) -> Sizes | None:
        """Sizes that hold every batch of the run, if its steps are to be one CUDA graph."""
        config, lm = self.args, self.objective.lm
        if not config.cuda_graph:
            return None
        one_batch_a_step = config.concepts_per_step == config.per_device_train_batch_size and not self.is_fsdp_enabled
        has_dynamic_option = config.gradient_checkpointing or config.fp16 or config.load_in_4bit or config.torch_compile
        # Other architectures may read values back from the GPU, as routers do, which a graph cannot.
        has_static_layers = lm.model.config.model_type in ("gpt2", "llama", "qwen2") and not lm.sliding_window
        if not (lm.packed and one_batch_a_step and has_static_layers) or has_dynamic_option:
            raise InputError(
                "--cuda_graph needs a GPT-2, Llama or Qwen2 model on one GPU, without accumulation, "
                "checkpointing, fp16, 4-bit weights or torch_compile"
            )
        steps = config.max_steps if config.max_steps > 0 else math.ceil(config.num_train_epochs * self._steps_per_epoch)
        largest = Sizes()
        for step in range(steps):
            epoch, concepts = self._epoch_and_concepts(step)
            sizes = self.objective.sizes(self.objective.batch(concepts, epoch))
            largest = Sizes(*map(max, largest, sizes, strict=True))
        return Sizes(*(math.ceil(size / 8) * 8 for size in largest))  # GPU kernels prefer multiples of 8.


class _Divergence(TrainerCallback):
    """Reads the loss only after the optimizer's step is queued, so that the CPU need not wait for the device before."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator
        self.losses: list[Tensor] = []

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._accelerator.reduce(torch.stack(self.losses).sum()).isfinite():
            raise InputError(
                f"The loss is not finite at step {state.global_step}, so no model was saved. "
                "Lower --learning_rate, or use bf16 or float32 in place of fp16"
            )
        self.losses.clear()


class _NoLastCheckpoint(TrainerCallback):
    """The model itself is saved straight after the last step."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_save = control.should_save and state.global_step < state.max_steps

    on_epoch_end = on_step_end
