"""Fewer GPU kernels for LoRA and RMSNorm, whose casts and sums otherwise take as long as the matrix products."""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.qwen2.modeling_qwen2 import Qwen2RMSNorm


def fuse(model: Any) -> None:
    """For a model with no adapter, or with one plain LoRA adapter that stays active."""
    for module in model.modules():
        if type(module) is LoraLinear:
            module.forward = partial(_lora, module)
        elif type(module) in (LlamaRMSNorm, Qwen2RMSNorm):
            module.forward = partial(_rms_norm, module)


def _lora(layer: Any, inputs: Tensor) -> Tensor:
    """The scale is applied to the narrow tensor, and the second product adds itself to the base layer's outputs."""
    [name] = layer.active_adapters
    rows = inputs.flatten(0, -2)
    outputs: Tensor = layer.base_layer(rows)
    narrow = layer.lora_A[name](rows) * layer.scaling[name]
    outputs.addmm_(narrow, layer.lora_B[name].weight.T.to(narrow.dtype))
    return outputs.view(*inputs.shape[:-1], -1)


def _rms_norm(norm: Any, states: Tensor) -> Tensor:
    # The kernel sums in float32 by itself, so autocast need not copy its inputs to that.
    with torch.autocast(states.device.type, enabled=False):
        return nn.functional.rms_norm(states, norm.weight.shape, norm.weight, norm.variance_epsilon)
