"""Attention for a row of tokens from several sequences, each of which keeps its keys and values in a slot."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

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
    """For each layer, the keys and the values: [slot, head, place, feature]."""

    slots: int
    places: int
    cleared: bool = False
    """Whether unused places are read, under a mask. If not, their pages are never touched."""
    layers: list[list[Tensor]] = field(default_factory=list)

    def layer(self, index: int, *like: Tensor) -> list[Tensor]:
        if index == len(self.layers):
            stores = [part.new_empty(self.slots, part.shape[1], self.places, part.shape[3]) for part in like]
            self.layers.append([store.zero_() for store in stores] if self.cleared else stores)
        return self.layers[index]

    def keep(self, places: Tensor) -> None:
        """Move these places of the first slot, given in rising order, to its start."""
        settled = int((places == torch.arange(len(places))).sum())
        moved = places[settled:].to(self.layers[0][0].device)
        for layer in self.layers:
            for store in layer:
                store[0, :, settled : len(places)] = store[0, :, moved.to(store.device)]


class _Group:
    """Spans that share one call to attention, padded to the longest."""

    def __init__(self, spans: Sequence[Span], offset: int, visible: Tensor | None) -> None:
        lowest = min(span.slot for span in spans)
        self.slots = slice(lowest, max(span.slot for span in spans) + 1)
        end = max(span.end for span in spans)
        rows, width = self.slots.stop - lowest, max(len(span.tokens) for span in spans)
        cells = torch.tensor([(span.slot - lowest) * width + at for span in spans for at in range(len(span.tokens))])
        self.take: Any = slice(offset, offset + width)
        self.give: Any = slice(None)
        if len(spans) > 1:
            self.take = torch.zeros(rows * width, dtype=torch.long).index_put(
                (cells,), offset + torch.arange(len(cells))
            )
            self.give = cells
        self.places: Any = slice(end)
        if visible is None:
            last = torch.zeros(rows * width, dtype=torch.long)
            last[cells] = torch.tensor([place for span in spans for place in range(span.start, span.end)])
            visible = torch.arange(end) <= last[:, None]
        else:
            visible = visible[self.take, :end]
            if not (seen := visible.any(0)).all():
                self.places, visible = seen.nonzero()[:, 0], visible[:, seen]
        self._visible = visible.reshape(rows, 1, width, -1)
        self._ready: dict[object, tuple[Any, ...]] = {}

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """`query` and the result are [token, head, feature]."""
        rows, _, width, _ = self._visible.shape
        heads, kv_heads = query.shape[1], keys.shape[1]
        if (kind := (heads // kv_heads, query.device, query.dtype)) not in self._ready:
            hidden = ~self._visible.to(query.device).repeat(1, 1, heads // kv_heads, 1)
            indices = (
                at.to(query.device) if isinstance(at, Tensor) else at for at in (self.take, self.give, self.places)
            )
            self._ready[kind] = (query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf), *indices)
        mask, take, give, places = self._ready[kind]
        # Heads that share their keys stand one below another, so that the keys are not copied for each.
        folded = query[take].view(rows, width, heads, -1).transpose(1, 2).reshape(rows, kv_heads, -1, query.shape[2])
        mixed = scaled_dot_product_attention(
            folded, keys[self.slots, :, places], values[self.slots, :, places], mask, scale=scale
        )
        return mixed.reshape(rows, heads, width, -1).transpose(1, 2).flatten(0, 1)[give]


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
            groups = [part for group in groups for part in (_blocks(group[0]) if len(group) == 1 else [group])]
        offsets = accumulate((sum(len(span.tokens) for span in group) for group in groups), initial=0)
        self._groups = [_Group(group, offset, visible) for group, offset in zip(groups, offsets, strict=False)]
        self._layer = 0

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        keys, values = self._memory.layer(self._layer, key, value)
        self._layer += 1
        for store, new in ((keys, key), (values, value)):
            store[self.slots.to(store.device), :, self.places.to(store.device)] = new[0].transpose(0, 1)
            for span in self.spans:  # After the write, since a source may be in this very step.
                if span.source is not None:
                    store[span.slot, :, : span.start] = store[span.source, :, : span.start]
        return torch.cat([group.attend(query[0].transpose(0, 1), keys, values, scale) for group in self._groups])[None]


def _blocks(span: Span) -> list[list[Span]]:
    starts = range(0, len(span.tokens), _BLOCK)
    return [[Span(span.slot, span.start + at, span.tokens[at : at + _BLOCK])] for at in starts]


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, ce_step: Step, **options: Any
) -> tuple[Tensor, None]:
    # No mask function is registered under our name, so a mask here is one that the model has made itself.
    if mask is not None or any(options.get(name) is not None for name in ("position_bias", "softcap", "s_aux")):
        raise NotImplementedError("the model biases its attention")
    return ce_step.attend(query, key, value, options.get("scaling")), None


register_attention(NAME, _attention, masked_as_sdpa=False)
