"""Attention for a row of tokens from several sequences, each of which keeps its keys and values in a slot."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ce_runtime.transformers_internals import register_attention

NAME = "ce_slots"
_BLOCK = 128
"""A CPU attends for this many tokens at a time, and only to the places that one of them sees."""


@dataclass(frozen=True)
class Span:
    """Tokens that go into one slot, after the `start` tokens that it holds."""

    slot: int
    start: int
    tokens: Sequence[int]
    source: int | None = None
    """The slot to take those `start` tokens from, if this one does not have them."""

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


@dataclass
class Memory:
    """The key-value cache. For each layer, the keys and the values: [slot, head, place, feature]."""

    slots: int
    places: int
    cleared: bool = False
    """Whether to zero it, as padded attention needs, which reads unused places. If not, those take no memory."""
    layers: list[list[Tensor]] = field(default_factory=list)

    def layer(self, index: int, *like: Tensor) -> list[Tensor]:
        """A layer's keys and values, allocated at first use with the heads and features of the tensors `like`."""
        if index == len(self.layers):
            stores = [part.new_empty(self.slots, part.shape[1], self.places, part.shape[3]) for part in like]
            self.layers.append([store.zero_() for store in stores] if self.cleared else stores)
        return self.layers[index]

    def keep(self, places: Tensor) -> None:
        """Move these places of the first slot, given in rising order, to its start."""
        already_in_place = int((places == torch.arange(len(places))).sum())
        moved = places[already_in_place:].to(self.layers[0][0].device)
        for layer in self.layers:
            for store in layer:
                store[0, :, already_in_place : len(places)] = store[0, :, moved.to(store.device)]


class _Indices(NamedTuple):
    """Each is a slice where that serves, since a slice copies nothing."""

    queries: Tensor | slice
    """For each cell of the padded [slot, token] grid, its token in the step."""
    outputs: Tensor | slice
    """The cells that are not padding."""
    places: Tensor | slice
    """The places in the cache that some token sees."""

    def to(self, device: torch.device) -> _Indices:
        return _Indices(*(index.to(device) if isinstance(index, Tensor) else index for index in self))


class _Group:
    """Spans that share one call to attention, as a grid with a row for each slot, padded to the longest span."""

    def __init__(self, spans: Sequence[Span], offset: int, visible: Tensor | None) -> None:
        """`offset` is the index of the group's first token in the step."""
        first_slot = min(span.slot for span in spans)
        self._slots = slice(first_slot, max(span.slot for span in spans) + 1)
        rows = self._slots.stop - first_slot
        width = max(len(span.tokens) for span in spans)
        end = max(span.end for span in spans)
        cells = torch.tensor(
            [(span.slot - first_slot) * width + column for span in spans for column in range(len(span.tokens))]
        )

        queries: Tensor | slice = slice(offset, offset + width)
        outputs: Tensor | slice = slice(None)
        if len(spans) > 1:
            queries = torch.zeros(rows * width, dtype=torch.long)
            queries[cells] = offset + torch.arange(len(cells))
            outputs = cells

        places: Tensor | slice = slice(end)
        if visible is None:
            place_of_cell = torch.zeros(rows * width, dtype=torch.long)
            place_of_cell[cells] = torch.tensor([place for span in spans for place in range(span.start, span.end)])
            visible = torch.arange(end) <= place_of_cell[:, None]
        else:
            visible = visible[queries, :end]
            is_seen = visible.any(0)
            if not is_seen.all():
                places = is_seen.nonzero()[:, 0]
                visible = visible[:, is_seen]
        self._indices = _Indices(queries, outputs, places)
        self._visible = visible.reshape(rows, 1, width, -1)
        self._prepared: dict[object, tuple[Tensor, _Indices]] = {}

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """`query` and the result are [token, head, feature]."""
        rows, _, width, _ = self._visible.shape
        _, heads, features = query.shape
        kv_heads = keys.shape[1]
        mask, indices = self._mask_and_indices(query, heads // kv_heads)
        grid = query[indices.queries].view(rows, width, heads, features).transpose(1, 2)
        # Heads that share their keys stand one below another, so that the keys are not copied for each.
        stacked = grid.reshape(rows, kv_heads, -1, features)
        attended = scaled_dot_product_attention(
            stacked, keys[self._slots, :, indices.places], values[self._slots, :, indices.places], mask, scale=scale
        )
        return attended.reshape(rows, heads, width, -1).transpose(1, 2).flatten(0, 1)[indices.outputs]

    def _mask_and_indices(self, query: Tensor, heads_per_key: int) -> tuple[Tensor, _Indices]:
        """The additive mask and the indices on the query's device. Layers of one kind share them."""
        layer_kind = (heads_per_key, query.device, query.dtype)
        if layer_kind not in self._prepared:
            hidden = ~self._visible.to(query.device).repeat(1, 1, heads_per_key, 1)
            mask = query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
            self._prepared[layer_kind] = (mask, self._indices.to(query.device))
        return self._prepared[layer_kind]


class Step:
    """One pass through the model. A token sees the earlier places of its slot or, if given, those `visible` marks."""

    def __init__(
        self, memory: Memory, groups: Sequence[Sequence[Span]], device: torch.device, visible: Tensor | None = None
    ) -> None:
        self._memory = memory
        self.spans = [span for group in groups for span in group]
        self.slots, self.places = torch.tensor(
            [(span.slot, place) for span in self.spans for place in range(span.start, span.end)], device=device
        ).T
        if device.type == "cpu":
            groups = _split_into_blocks(groups)
        self._groups = []
        offset = 0
        for group in groups:
            self._groups.append(_Group(group, offset, visible))
            offset += sum(len(span.tokens) for span in group)
        self._layer = 0

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Cache the next layer's keys and values, and attend. The model calls this once a layer, in order."""
        keys, values = self._memory.layer(self._layer, key, value)
        self._layer += 1
        for store, new in ((keys, key), (values, value)):
            store[self.slots.to(store.device), :, self.places.to(store.device)] = new[0].transpose(0, 1)
            for span in self.spans:  # After the write, since a source may be in this very step.
                if span.source is not None:
                    store[span.slot, :, : span.start] = store[span.source, :, : span.start]
        by_token = query[0].transpose(0, 1)
        return torch.cat([group.attend(by_token, keys, values, scale) for group in self._groups])[None]


def _split_into_blocks(groups: Sequence[Sequence[Span]]) -> list[Sequence[Span]]:
    """Each group of a single span becomes several, of at most _BLOCK tokens."""
    result = []
    for group in groups:
        if len(group) > 1:
            result.append(group)
            continue
        [span] = group
        for offset in range(0, len(span.tokens), _BLOCK):
            result.append([Span(span.slot, span.start + offset, span.tokens[offset : offset + _BLOCK])])
    return result


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, ce_step: Step, **options: Any
) -> tuple[Tensor, None]:
    # No mask function is registered under our name, so a mask here is one that the model has made itself.
    if mask is not None or any(options.get(name) is not None for name in ("position_bias", "softcap", "s_aux")):
        raise NotImplementedError("the model biases its attention")
    return ce_step.attend(query, key, value, options.get("scaling")), None


register_attention(NAME, _attention, masked_as_sdpa=False)
