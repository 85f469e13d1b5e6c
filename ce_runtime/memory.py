"""Estimates a run's peak memory from the model's config alone, and refuses a run that cannot fit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from ce_runtime.adapters import build_empty
from ce_runtime.devices import free_memory
from ce_tasks.errors import InputError

GIB = 2**30
SKIP_VARIABLE = "CE_NO_MEMORY_CHECK"
_NF4_BYTES = 0.5 + 4 / 64
"""Half a byte a weight, and a float32 scale for each 64."""
_LOGIT_ROWS = 320


@dataclass(frozen=True)
class Shape:
    """A model's sizes, in numbers of values."""

    parameters: int
    linear_parameters: int
    """Those of the linear layers in its blocks, which LoRA adapts and bitsandbytes quantises."""
    linear_features: int
    """The inputs and outputs of all those layers, for one token."""
    layers: int
    hidden: int
    vocabulary: int
    cached: int
    """The keys and values of one token."""

    @classmethod
    def of_config(cls, model_class: Any, config: Any) -> Shape:
        model = build_empty(model_class, config)
        head = model.get_output_embeddings()
        linear = [part.weight for part in model.modules() if isinstance(part, nn.Linear | Conv1D) and part is not head]
        parameters, linear_parameters = model.num_parameters(), sum(weight.numel() for weight in linear)
        vocabulary, hidden = model.get_input_embeddings().weight.shape
        if getattr(config, "quantization_config", None):  # It may have quantised more than linear layers, as experts.
            linear_parameters = max(linear_parameters, parameters - 2 * vocabulary * hidden)
        features = sum(sum(weight.shape) for weight in linear)
        layers = getattr(config.get_text_config(), "num_hidden_layers", 1)
        return cls(parameters, linear_parameters, features, layers, hidden, vocabulary, cached_per_token(config))

    def weight_bytes(self, dtype: torch.dtype, quantised: bool = False) -> float:
        if not quantised:
            return self.parameters * dtype.itemsize
        return self.linear_parameters * _NF4_BYTES + (self.parameters - self.linear_parameters) * dtype.itemsize

    def inference_bytes(self, dtype: torch.dtype, tokens: int, quantised: bool = False) -> float:
        """To score in steps of `tokens`. Generation's cache takes what is free beyond that."""
        working = tokens * (self.cached + 1.5 * self.linear_features / self.layers) * dtype.itemsize
        return self.weight_bytes(dtype, quantised) + working + 4 * _LOGIT_ROWS * self.vocabulary


@dataclass(frozen=True)
class Training:
    """The settings that decide how much memory training takes."""

    dtype: torch.dtype
    """Of the weights."""
    tokens: int
    """In one device's batch."""
    scored_tokens: int
    lora_rank: int | None = None
    quantised: bool = False
    autocast: bool = False
    checkpointing: bool = False
    optimizer_bytes: int = 8
    """For each trained weight."""
    shards: int = 1

    def bytes_for(self, shape: Shape) -> float:
        trained = shape.linear_features * self.lora_rank if self.lora_rank else shape.parameters
        weights = shape.weight_bytes(self.dtype, self.quantised) + (4 * trained if self.lora_rank else 0)
        state = weights + trained * (4 + self.optimizer_bytes)
        if self.autocast and self.dtype == torch.float32 and not self.checkpointing:
            state += 2 * shape.parameters
        # What is whole for a moment: under FSDP a block and the embeddings, and else one gradient of the embeddings.
        embedding = 4 * shape.vocabulary * shape.hidden
        whole = 2 * (embedding + weights / shape.layers) if self.shards > 1 else 0 if self.lora_rank else embedding
        kept = shape.linear_features
        if self.checkpointing:
            kept = shape.layers * shape.hidden + shape.linear_features // shape.layers
        activations = 1.3 * self.tokens * kept * (2 if self.autocast else 4)
        logits = 3 * 4 * self.scored_tokens * shape.vocabulary
        return state / self.shards + whole + activations + logits


def cached_per_token(config: Any) -> int:
    """The values in one token's keys and values, over all layers."""
    text = config.get_text_config()
    heads = getattr(text, "num_attention_heads", None)
    if not heads:
        return 0
    head_size = getattr(text, "head_dim", None) or text.hidden_size // heads
    return int(2 * text.num_hidden_layers * (getattr(text, "num_key_value_heads", None) or heads) * head_size)


def require_room(
    name: str, needed: float, device: torch.device, advice: Sequence[str], free: int | None = None
) -> None:
    """`advice` lists the settings that would need less. `free` is for a caller that must not touch the device."""
    if os.environ.get(SKIP_VARIABLE):
        return
    free = free_memory(device) if free is None else free
    if needed > free:
        raise InputError(
            f"{name} needs about {needed / GIB:.1f} GiB on {device}, which has {free / GIB:.1f} GiB free. "
            f"Try {', or '.join([*advice, 'a smaller model'])}. {SKIP_VARIABLE}=1 skips this check"
        )
