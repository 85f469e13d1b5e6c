"""All that leans on torch's insides. Each use is tried once, and falls back on torch's public functions."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils import collect_env

from ce_tasks.errors import UnsupportedVersion

_log = logging.getLogger(__name__)


def onednn_product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`, by the private operator that torch's compiler uses. Only where `onednn_works`."""
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return outputs


@cache
def onednn_works(dtype: torch.dtype) -> bool:
    """Whether this CPU has the operator for the type, and it gives torch's own result."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and torch.backends.mkldnn.is_available()) or dtype not in (torch.float32, torch.bfloat16):
        return False
    # Small whole numbers, whose products are exact in either type.
    numbers = (torch.arange(24, device="cpu") % 5).to(dtype)
    rows, weight, bias = numbers.view(8, 3), numbers[:12].view(3, 4).T, numbers[:4]
    try:
        if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        if torch.equal(onednn_product(rows, weight, bias), torch.nn.functional.linear(rows, weight, bias)):
            return True
        cause = "it gives another result"
    except (AttributeError, RuntimeError, TypeError) as error:
        cause = str(error)
    _log.warning(f"This torch's oneDNN operator cannot be used, so matrix products may be slower: {cause}")
    return False


def forward_hooks(module: torch.nn.Module) -> list[Callable[..., Any]]:
    """All that run before or after the module's forward pass. torch has no public way to list them."""
    everywhere = torch.nn.modules.module
    try:
        tables = [module._forward_pre_hooks, module._forward_hooks]
        tables += [everywhere._global_forward_pre_hooks, everywhere._global_forward_hooks]
    except AttributeError as error:
        raise UnsupportedVersion("torch", torch.__version__, f"its hooks cannot be listed ({error})") from None
    return [hook for table in tables for hook in table.values()]


def report_environment_once() -> None:
    """lm-eval asks torch for this report after every evaluation, which spends seconds on `pip list`."""
    if hasattr(collect_env, "get_pretty_env_info"):
        collect_env.get_pretty_env_info = cache(collect_env.get_pretty_env_info)
