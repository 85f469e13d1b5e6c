"""Runs many token sequences as one row with no padding, in which a shared prefix stands once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ce_runtime.transformers_internals import attention_of, register_attention, stock_sdpa

Tokens = Sequence[int]

ATTENTION = "ce_blocks"
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Not cuDNN's, which is planned anew, and slowly, for each new length."""
_BLOCK = 160
"""A prefix tree is closed at about this size, since attention within it costs the square of its size."""


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Any]
    """The model's arguments."""
    places: list[list[int]]
    """Where each token of each sequence stands in the flattened input."""


@dataclass(frozen=True)
class Forest:
    """Prefix trees, depth first. A node sees the nodes before it whose last descendant it does not follow."""

    tokens: list[int]
    positions: list[int]
    last_descendant: list[int]
    places: list[list[int]]
    """The nodes of each sequence."""
    blocks: list[int]
    """The size of each tree."""


def shared_length(first: Tokens, second: Tokens) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def prefix_trees(sequences: Sequence[Tokens], block: float = math.inf) -> Forest:
    """A tree is closed at about `block` nodes, and the next one repeats its trunk."""
    tokens: list[int] = []
    positions: list[int] = []
    last_descendant: list[int] = []
    places: list[list[int]] = [[] for _ in sequences]
    blocks: list[int] = []
    path: list[int] = []
    for index in sorted(range(len(sequences)), key=lambda index: list(sequences[index])):
        sequence = sequences[index]
        shared = shared_length([tokens[node] for node in path], sequence)
        if shared == 0 or (blocks[-1] > max(block, 8 * shared) and shared < len(sequence)):
            shared = 0
            blocks.append(0)
        if shared < len(sequence):
            path = [*path[:shared], *range(len(tokens), len(tokens) + len(sequence) - shared)]
            tokens += sequence[shared:]
            positions += range(shared, len(sequence))
            last_descendant += path[shared:]
            blocks[-1] += len(sequence) - shared
            for node in path:
                last_descendant[node] = path[-1]
        places[index] = path[: len(sequence)]
    return Forest(tokens, positions, last_descendant, places, blocks)


def pack(sequences: Sequence[Tokens], length: int = 0) -> Batch:
    """One row. With `length`, it is filled up to that, for a fixed shape."""
    forest = prefix_trees(sequences, _BLOCK)
    filling = [0] * (length - len(forest.tokens))
    reach = torch.tensor([*forest.last_descendant, *range(len(forest.tokens), length)])
    nodes = torch.arange(len(reach))
    inputs = {
        "input_ids": torch.tensor([forest.tokens + filling]),
        "position_ids": torch.tensor([forest.positions + filling]),
        "attention_mask": ((nodes <= nodes[:, None]) & (nodes[:, None] <= reach))[None, None],
    }
    return Batch(inputs if length else inputs | {"blocks": _merged(forest.blocks)}, forest.places)


def pad(sequences: Sequence[Tokens]) -> Batch:
    """A row a sequence, for models that cannot be packed. Padding comes last, where a causal model never looks."""
    width = max(map(len, sequences))
    rows = [[*sequence, *[0] * (width - len(sequence))] for sequence in sequences]
    places = [list(range(row * width, row * width + len(sequence))) for row, sequence in enumerate(sequences)]
    return Batch({"input_ids": torch.tensor(rows)}, places)


def forward(model: Any, inputs: dict[str, Any], logits_at: Tensor, hidden: bool = False) -> tuple[Tensor, Tensor]:
    """The logits at some places and, if asked for, the last hidden state at every place."""
    packed = "position_ids" in inputs
    outputs = model(
        **inputs, **({"logits_to_keep": logits_at} if packed else {}), use_cache=False, output_hidden_states=hidden
    )
    logits = outputs.logits.flatten(0, 1)
    states = outputs.hidden_states[-1].flatten(0, 1) if hidden else torch.empty(0)
    return logits if packed else logits[logits_at], states


def to_device(inputs: dict[str, Any], device: torch.device) -> dict[str, Any]:
    return {name: value.to(device) if isinstance(value, Tensor) else value for name, value in inputs.items()}


@torch.no_grad()
def packs_exactly(model: Any) -> bool:
    """Tried, not assumed: recurrent layers, convolutions and ALiBi all see through the mask."""
    if attention_of(model.config) != ATTENTION:
        return False
    sequences = [[11, 12, 13, 14, 15, 16], [11, 12, 17, 18, 19], [20, 21, 22, 23]]
    results = []
    for batch in (pack(sequences), pad(sequences)):
        ends = torch.tensor([place for places in batch.places for place in places[-2:]], device=model.device)
        results.append(forward(model, to_device(batch.inputs, model.device), ends)[0])
    return agree(results[0], results[1], model.dtype)


def agree(logits: Tensor, reference: Tensor, dtype: torch.dtype) -> bool:
    """Whether two sets of logits differ by no more than rounding in `dtype` explains."""
    ours, plain = (each.float() - each.float().mean(-1, keepdim=True) for each in (logits, reference))
    tolerance = 1e-3 if dtype == torch.float32 else 0.1
    return ours.shape == plain.shape and bool(torch.dist(ours, plain) <= tolerance * plain.norm())


def _merged(blocks: list[int]) -> list[int]:
    """Small trees share a call to attention."""
    merged = blocks[:1]
    for size in blocks[1:]:
        if merged[-1] + size <= _BLOCK:
            merged[-1] += size
        else:
            merged.append(size)
    return merged


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, blocks: Sequence[int] = (), **kwargs: Any
) -> tuple[Tensor, None]:
    """SDPA on the mask's diagonal blocks alone. A GPU does the whole mask sooner than it starts more kernels."""
    sdpa = stock_sdpa()
    if len(blocks) < 2 or query.is_cuda:
        with sdpa_kernel(KERNELS):
            return sdpa(module, query, key, value, mask, **kwargs)[0], None
    masks = (
        mask[..., end - size : end, end - size : end] for size, end in zip(blocks, accumulate(blocks), strict=True)
    )
    pieces = zip(*(states.split(list(blocks), dim=2) for states in (query, key, value)), masks, strict=True)
    return torch.cat([sdpa(module, *piece, **kwargs)[0] for piece in pieces], dim=1), None


register_attention(ATTENTION, _attention, masked_as_sdpa=True)
