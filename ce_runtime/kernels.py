"""Faster kernels for the same functions."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from ce_runtime.torch_internals import onednn_product, onednn_works


def speed_up(model: Any) -> None:
    """Give the model our GELU and our matrix product. Its weights and their names stay as they are."""
    for module in list(model.modules()):
        for attribute, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, attribute, _Gelu())
        # accelerate's offloading puts its own `forward` there.
        if type(module) in (nn.Linear, Conv1D) and module.weight.is_cpu and "forward" not in vars(module):
            module.forward = partial(_layer, module)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's, but by oneDNN on an x86 CPU. On AMD's, torch's own MKL can be half as fast."""
    is_plain = inputs.is_cpu and inputs.dtype == weight.dtype and not torch.is_autocast_enabled("cpu")
    if not (is_plain and inputs.numel() and onednn_works(inputs.dtype)):
        return nn.functional.linear(inputs, weight, bias)
    rows = inputs.reshape(-1, inputs.shape[-1])
    # oneDNN compiles and keeps a kernel for each shape, so the number of rows is rounded up to one of a few.
    spare = -len(rows) % (1 << max(3, len(rows).bit_length() - 4))
    padded = torch.cat([rows, rows.new_zeros(spare, rows.shape[1])]) if spare else rows
    product: Any = _Product.apply if torch.is_grad_enabled() else onednn_product
    outputs: Tensor = product(padded, weight, bias)
    return outputs[: len(rows)].view(*inputs.shape[:-1], -1)


def _layer(module: Any, inputs: Tensor) -> Tensor:
    return linear(inputs, module.weight.T if isinstance(module, Conv1D) else module.weight, module.bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if weight.requires_grad else None, weight)
        return onednn_product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (gradient,) = ctx.saved_tensors, gradients
        of_rows, of_weight, of_bias = ctx.needs_input_grad
        in_weight = None
        if of_weight:  # In the weight's own layout, which saves a copy.
            in_weight = (
                onednn_product(gradient.T, rows.T) if weight.is_contiguous() else onednn_product(rows.T, gradient.T).T
            )
        return onednn_product(gradient, weight.T) if of_rows else None, in_weight, gradient.sum(0) if of_bias else None


class _Gelu(nn.Module):
    """GPT-2's GELU in fewer kernels than its eight."""

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not inputs.is_cpu or inputs.dtype != torch.float32:
            return nn.functional.gelu(inputs, approximate="tanh")
        # (1 + tanh(u)) / 2 is sigmoid(2u), and a CPU's sigmoid is several times faster than its tanh.
        scale = 2 * math.sqrt(2 / math.pi)
        return (
            torch.addcmul(inputs.new_tensor(scale), inputs, inputs, value=0.044715 * scale)
            .mul_(inputs)
            .sigmoid_()
            .mul_(inputs)
        )
