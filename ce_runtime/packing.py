"""Runs many token sequences as one row with no padding, in which a shared prefix stands once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ce_runtime.transformers_internals import attention_of, register_attention, stock_sdpa

Tokens = Sequence[int]

ATTENTION = "ce_blocks"
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""The attention kernels allowed. cuDNN's is left out, since it makes a slow plan for each new length."""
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
    """Prefix trees with their nodes in depth-first order: node i is an ancestor of i + 1 to last_descendant[i]."""

    tokens: list[int]
    positions: list[int]
    last_descendant: list[int]
    places: list[list[int]]
    """The nodes of each sequence."""
    blocks: list[int]
    """The size of each tree."""


class Outputs(NamedTuple):
    logits: Tensor
    states: Tensor
    """The last hidden state of every token. Empty unless it was asked for."""


def shared_length(first: Tokens, second: Tokens) -> int:
    """The length of the common prefix."""
    for index, (first_token, second_token) in enumerate(zip(first, second, strict=False)):
        if first_token != second_token:
            return index
    return min(len(first), len(second))


def prefix_trees(sequences: Sequence[Tokens], block: float = math.inf) -> Forest:
    """Merge the sequences' common prefixes. A tree is closed at about `block` nodes; the next repeats the prefix."""
    tokens: list[int] = []
    positions: list[int] = []
    last_descendant: list[int] = []
    places: list[list[int]] = [[] for _ in sequences]
    blocks: list[int] = []
    path: list[int] = []  # The nodes from the root to the latest leaf.
    for index in sorted(range(len(sequences)), key=lambda index: list(sequences[index])):
        sequence = sequences[index]
        shared = shared_length([tokens[node] for node in path], sequence)
        # A long shared prefix is costly to repeat, so its tree may grow larger.
        tree_is_full = shared > 0 and blocks[-1] > max(block, 8 * shared)
        if shared == 0 or (tree_is_full and shared < len(sequence)):
            shared = 0
            blocks.append(0)
        if shared < len(sequence):
            new_nodes = range(len(tokens), len(tokens) + len(sequence) - shared)
            path = [*path[:shared], *new_nodes]
            tokens += sequence[shared:]
            positions += range(shared, len(sequence))
            last_descendant += new_nodes
            blocks[-1] += len(new_nodes)
            for node in path:
                last_descendant[node] = path[-1]
        places[index] = path[: len(sequence)]
    return Forest(tokens, positions, last_descendant, places, blocks)


def pack(sequences: Sequence[Tokens], length: int = 0) -> Batch:
    """Pack the sequences into one row. With `length`, the row is padded to that fixed size."""
    forest = prefix_trees(sequences, _BLOCK)
    padding = [0] * (length - len(forest.tokens))
    last_descendant = torch.tensor([*forest.last_descendant, *range(len(forest.tokens), length)])
    nodes = torch.arange(len(last_descendant))
    inputs = {
        "input_ids": torch.tensor([forest.tokens + padding]),
        "position_ids": torch.tensor([forest.positions + padding]),
        "attention_mask": ((nodes <= nodes[:, None]) & (nodes[:, None] <= last_descendant))[None, None],
    }
    if length:  # Blocks differ from batch to batch, so a fixed shape cannot have them.
        return Batch(inputs, forest.places)
    return Batch(inputs | {"blocks": _merge_small_blocks(forest.blocks)}, forest.places)


def pad(sequences: Sequence[Tokens]) -> Batch:
    """A row a sequence, for models that cannot be packed. Padding comes last, where a causal model never looks."""
    width = max(map(len, sequences))
    rows = [[*sequence, *[0] * (width - len(sequence))] for sequence in sequences]
    places = [list(range(row * width, row * width + len(sequence))) for row, sequence in enumerate(sequences)]
    return Batch({"input_ids": torch.tensor(rows)}, places)


def forward(model: Any, inputs: dict[str, Any], logits_at: Tensor, hidden: bool = False) -> Outputs:
    """Run a packed or padded batch. `logits_at` indexes its flattened tokens."""
    is_packed = "position_ids" in inputs
    if is_packed:
        outputs = model(**inputs, logits_to_keep=logits_at, use_cache=False, output_hidden_states=hidden)
        logits = outputs.logits.flatten(0, 1)
    else:
        outputs = model(**inputs, use_cache=False, output_hidden_states=hidden)
        logits = outputs.logits.flatten(0, 1)[logits_at]
    states = outputs.hidden_states[-1].flatten(0, 1) if hidden else torch.empty(0)
    return Outputs(logits, states)


def to_device(inputs: dict[str, Any], device: torch.device) -> dict[str, Any]:
    return {name: value.to(device) if isinstance(value, Tensor) else value for name, value in inputs.items()}


@torch.no_grad()
def packs_exactly(model: Any) -> bool:
    """Whether packing gives the logits of padding. Recurrent layers, convolutions and ALiBi ignore the mask."""
    if attention_of(model.config) != ATTENTION:
        return False
    sequences = [[11, 12, 13, 14, 15, 16], [11, 12, 17, 18, 19], [20, 21, 22, 23]]
    results = []
    for batch in (pack(sequences), pad(sequences)):
        ends = torch.tensor([place for places in batch.places for place in places[-2:]], device=model.device)
        results.append(forward(model, to_device(batch.inputs, model.device), ends).logits)
    return agree(results[0], results[1], model.dtype)


def agree(logits: Tensor, reference: Tensor, dtype: torch.dtype) -> bool:
    """Whether two sets of logits differ by no more than rounding in `dtype` explains."""
    if logits.shape != reference.shape:
        return False
    # Centred, since a constant added to a row changes no probability.
    logits, reference = (rows.float() - rows.float().mean(-1, keepdim=True) for rows in (logits, reference))
    tolerance = 1e-3 if dtype == torch.float32 else 0.1
    return bool(torch.dist(logits, reference) <= tolerance * reference.norm())


def _merge_small_blocks(blocks: list[int]) -> list[int]:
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
    """SDPA on the mask's diagonal blocks alone. On a GPU, one call for the full mask is faster than many."""
    sdpa = stock_sdpa()
    if len(blocks) < 2 or not query.is_cpu:
        with sdpa_kernel(KERNELS):
            return sdpa(module, query, key, value, mask, **kwargs)[0], None
    queries, keys, values = (states.split(list(blocks), dim=2) for states in (query, key, value))
    outputs = []
    for index, end in enumerate(accumulate(blocks)):
        block = slice(end - blocks[index], end)
        output, _ = sdpa(module, queries[index], keys[index], values[index], mask[..., block, block], **kwargs)
        outputs.append(output)
    return torch.cat(outputs, dim=1), None


register_attention(ATTENTION, _attention, masked_as_sdpa=True)
