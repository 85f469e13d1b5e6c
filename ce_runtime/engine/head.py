"""From the model's output to a target's log-probability, with no second copy of the logits."""

import torch
from torch import Tensor, nn

from ce_runtime.precision import float32_product

_VOCABULARY_SLICE = 2048
_BUFFER_ROWS = 320
_SOFTMAX_ROWS = 32


def from_states(head: nn.Linear, states: Tensor, rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """As `from_logits`, with float32 logits for a few hundred rows at a time."""
    device = head.weight.device
    logprobs, greedy = torch.empty(len(rows), device=device), torch.empty(len(rows), dtype=torch.bool, device=device)
    parts = states.tensor_split(1 + len(states) // _BUFFER_ROWS)
    is_cpu_float32 = device.type == "cpu" and states.dtype == head.weight.dtype == torch.float32
    buffer = states.new_empty(len(parts[0]), head.out_features) if is_cpu_float32 else None
    start = 0
    for part in parts:
        logits = float32_product(head, part) if buffer is None else _fill_by_slices(buffer[: len(part)], head, part)
        selected = _targets_in_rows(rows, start, len(part))
        logprobs[selected], greedy[selected] = from_logits(
            logits, rows[selected] - start, targets[selected], torch.float32
        )
        start += len(part)
    return logprobs, greedy


def _fill_by_slices(logits: Tensor, head: nn.Linear, states: Tensor) -> Tensor:
    """A slice of the vocabulary stays in a CPU's cache.

    A running sum over the slices would need no buffer, but it rounds differently from `hf`'s softmax, by over 1e-4.
    """
    for weights, out in zip(head.weight.split(_VOCABULARY_SLICE), logits.split(_VOCABULARY_SLICE, dim=1), strict=True):
        torch.mm(states, weights.T, out=out)
    if head.bias is not None:
        logits += head.bias
    return logits


def from_logits(logits: Tensor, rows: Tensor, targets: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each target's log-probability in its row, and whether it is the likeliest there. `rows` is sorted."""
    # Filled in place: small results that outlive a slice would keep the allocator from reusing its memory.
    logprobs = logits.new_empty(len(rows), dtype=torch.float32)
    size = _SOFTMAX_ROWS if logits.is_cpu else 16 * _SOFTMAX_ROWS
    device_rows, device_targets = rows.to(logits.device), targets.to(logits.device)
    for start in range(0, len(logits), size):
        selected = _targets_in_rows(rows, start, size)
        cells = (device_rows[selected] - start, device_targets[selected])
        logprobs[selected] = logits[start : start + size].log_softmax(-1, dtype=dtype)[cells]
    return logprobs, logits.max(-1).indices[device_rows] == device_targets


def _targets_in_rows(rows: Tensor, start: int, count: int) -> slice:
    """The part of the sorted `rows` whose values are from `start` to below `start + count`."""
    return slice(*torch.searchsorted(rows, torch.tensor([start, start + count])).tolist())
