"""Faster CPU kernels for linear layers and GPT-2's GELU."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from ce_runtime.torch_internals import onednn_product, onednn_works


def speed_up(model: Any) -> ExitStack:
    """Give the model our GELU and our matrix product. Its weights and their names stay as they are.

    Closing the result, as a `with` block does, takes them away again.
    """
    undo = ExitStack()
    for module in list(model.modules()):
        for attribute, child in module.named_children():
            if type(child) is NewGELUActivation:
                setattr(module, attribute, _Gelu())
                undo.callback(setattr, module, attribute, child)
        # accelerate's offloading puts its own `forward` there.
        if type(module) in (nn.Linear, Conv1D) and module.weight.is_cpu and "forward" not in vars(module):
            module.forward = partial(_linear_forward, module)
            undo.callback(delattr, module, "forward")
    return undo


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`nn.functional.linear`, by oneDNN on an x86 CPU. On AMD's CPUs, torch's default MKL can be half as fast."""
    is_plain_cpu = inputs.is_cpu and inputs.dtype == weight.dtype and not torch.is_autocast_enabled("cpu")
    if not is_plain_cpu or inputs.numel() == 0 or not onednn_works(inputs.dtype):
        return nn.functional.linear(inputs, weight, bias)
    rows = inputs.reshape(-1, inputs.shape[-1])
    product: Any = _OneDnnLinear.apply if torch.is_grad_enabled() else onednn_product
    outputs: Tensor = product(_pad_rows(rows), weight, bias)
    return outputs[: len(rows)].view(*inputs.shape[:-1], -1)


def _pad_rows(rows: Tensor) -> Tensor:
    """oneDNN compiles and keeps a kernel for each shape, so the number of rows is rounded up to one of a few."""
    multiple = 2 ** max(3, len(rows).bit_length() - 4)  # 8, or at most an eighth of the rows.
    missing = -len(rows) % multiple
    if missing == 0:
        return rows
    return torch.cat([rows, rows.new_zeros(missing, rows.shape[1])])


def _linear_forward(module: Any, inputs: Tensor) -> Tensor:
    weight = module.weight.T if isinstance(module, Conv1D) else module.weight
    return linear(inputs, weight, module.bias)


class _OneDnnLinear(torch.autograd.Function):
    """oneDNN's operator with the backward pass that it lacks."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if weight.requires_grad else None, weight)
        return onednn_product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        [output_gradient] = gradients
        rows_need_gradient, weight_needs_gradient, bias_needs_gradient = ctx.needs_input_grad
        rows_gradient = weight_gradient = bias_gradient = None
        if weight_needs_gradient:
            # Computed in the weight's own memory layout, which saves a copy.
            if weight.is_contiguous():
                weight_gradient = onednn_product(output_gradient.T, rows.T)
            else:
                weight_gradient = onednn_product(rows.T, output_gradient.T).T
        if rows_need_gradient:
            rows_gradient = onednn_product(output_gradient, weight.T)
        if bias_needs_gradient:
            bias_gradient = output_gradient.sum(0)
        return rows_gradient, weight_gradient, bias_gradient


class _Gelu(nn.Module):
    """GPT-2's GELU in fewer kernels than its eight."""

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not inputs.is_cpu or inputs.dtype != torch.float32:
            return nn.functional.gelu(inputs, approximate="tanh")
        # (1 + tanh(u)) / 2 is sigmoid(2u), and a CPU's sigmoid is several times faster than its tanh.
        scale = 2 * math.sqrt(2 / math.pi)
        # 2u = x * (scale + 0.044715 * scale * x²)
        twice_u = torch.addcmul(inputs.new_tensor(scale), inputs, inputs, value=0.044715 * scale).mul_(inputs)
        return twice_u.sigmoid_().mul_(inputs)
