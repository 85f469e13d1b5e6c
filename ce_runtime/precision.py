"""Keeps half precision from collapsing scores.

bfloat16 has 8 bits of precision, so logits near 25 come in steps of 0.125, and GPT-2's, near -94, in steps of 0.5.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

_FLOAT32_ONLY = ("gpt2", "gpt_neo", "openai-gpt")
"""Trained in float32, with activations so large that half precision loses their differences."""
_VOCABULARY_SLICE = 8192


def needs_float32(config: Any) -> bool:
    return config.model_type in _FLOAT32_ONLY


def own_dtype(config: Any) -> torch.dtype:
    """What dtype=auto stands for on every back end."""
    stored = config.dtype or config.get_text_config().dtype
    return torch.float32 if needs_float32(config) or not isinstance(stored, torch.dtype) else stored


def float32_product(head: nn.Linear, states: Tensor) -> Tensor:
    """The output layer's logits in float32. Its weights are converted a slice at a time, so they are never copied."""
    states = states.to(head.weight.device)
    if states.is_cuda and states.dtype == head.weight.dtype != torch.float32 and head.bias is None:
        with torch.autocast("cuda", enabled=False):  # cuBLAS sums in float32 anyway, and can keep that sum.
            rows = torch.mm(states.flatten(0, -2), head.weight.T, out_dtype=torch.float32)
        return rows.view(*states.shape[:-1], head.out_features)
    states = states.float()
    logits = states.new_empty(*states.shape[:-1], head.out_features)
    with torch.autocast(states.device.type, enabled=False):
        for start in range(0, head.out_features, _VOCABULARY_SLICE):
            words = slice(start, start + _VOCABULARY_SLICE)
            bias = None if head.bias is None else head.bias[words].float()
            logits[..., words] = nn.functional.linear(states, head.weight[words].float(), bias)
    return logits


@contextmanager
def float32_logits(model: Any) -> Iterator[None]:
    """Within this, the model's output layer gives float32. Its adapter, and any scaling or capping, follow as usual."""
    head = model.get_output_embeddings()
    heads = [] if head is None else [part for part in head.modules() if _is_output_layer(part, model)]
    hooks = [part.register_forward_hook(_redo_in_float32, prepend=True) for part in heads]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def _is_output_layer(module: nn.Module, model: Any) -> bool:
    """An offloaded or quantised layer has no weights that could be converted."""
    is_plain = type(module) is nn.Linear and not module.weight.is_meta
    return is_plain and module.out_features >= model.config.get_text_config().vocab_size


def _redo_in_float32(head: nn.Linear, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
    return logits if logits.dtype in (torch.float32, torch.float64) else float32_product(head, inputs[0])
