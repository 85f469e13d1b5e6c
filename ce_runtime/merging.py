"""Merges an adapter into its base model, and checks that the result is the same model."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from ce_runtime.adapters import changes_only_layers
from ce_runtime.loading import Checkpoint, quantisation
from ce_runtime.packing import agree
from ce_runtime.precision import own_dtype
from ce_tasks.errors import InputError


def save_merged(
    checkpoint: Checkpoint, folder: Path, dtype: torch.dtype | None = None, rounding_device: torch.device | None = None
) -> None:
    """Save a whole model and its tokenizer.

    With `rounding_device`, the base model's weights are first rounded to NF4 there, as they were for QLoRA.
    """
    dtype = dtype or own_dtype(checkpoint.config())
    adapted = checkpoint.load(dtype=dtype)
    if rounding_device is not None:
        _round_to_4_bits(adapted, rounding_device)
    merge(adapted, str(checkpoint.adapter)).save_pretrained(folder)
    checkpoint.tokenizer().save_pretrained(folder)


@torch.no_grad()
def merge(adapted: Any, name: str) -> Any:
    """The plain model. `name` is the adapter's, for messages."""
    if not changes_only_layers(adapted.active_peft_config):
        raise InputError(f"{name} acts on the prompt, so it cannot be merged. Run it with --model ce-hf")
    tokens = torch.arange(11, 19, device=adapted.device)[None]
    before = adapted.eval()(tokens).logits[0]
    _untie_adapted_embeddings(adapted.get_base_model())
    try:
        model = adapted.merge_and_unload()
    except (AttributeError, NotImplementedError, ValueError) as error:
        raise InputError(f"peft cannot merge {name}: {error}") from None
    if not agree(model(tokens).logits[0], before, model.dtype):
        raise InputError(f"Merging {name} gives another model than the adapter does, so keep the adapter apart")
    if model.get_input_embeddings().weight is not model.get_output_embeddings().weight:
        for config in (model.config, model.config.get_text_config()):
            config.tie_word_embeddings = False
    return model


def _untie_adapted_embeddings(model: Any) -> None:
    """An update that is merged into a shared matrix would reach the other of its two layers as well."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    if any(any(layer.children()) for layer in (embedding, head)):  # An adapter's wrapper holds the layer itself.
        for layer in head.modules():
            if type(layer) is nn.Linear and any(layer.weight is weight for weight in embedding.parameters()):
                layer.weight = nn.Parameter(layer.weight.clone())


@torch.no_grad()
def _round_to_4_bits(adapted: Any, device: torch.device) -> None:
    """A layer at a time, so that the device never holds the model."""
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit
    from transformers.pytorch_utils import Conv1D

    kind = quantisation(adapted.dtype, load_in_4bit=True).bnb_4bit_quant_type
    head = set(adapted.get_output_embeddings().modules())
    for name, layer in adapted.named_modules():
        if type(layer) in (nn.Linear, Conv1D) and layer not in head and ".lora_" not in name:
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            packed, state = quantize_4bit(weight.to(device).contiguous(), blocksize=64, quant_type=kind)
            weight.copy_(dequantize_4bit(packed, state))
