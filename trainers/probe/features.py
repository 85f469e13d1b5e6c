"""What the frozen model holds at a word and after it, from one pass a sentence."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import accumulate, chain
from typing import Any, Literal

import torch
from torch import Tensor, nn
from tqdm import tqdm

from ce_runtime.kernels import speed_up
from ce_runtime.loading import apply_adapter, context_length, load_config, load_model, load_tokenizer
from ce_tasks.errors import InputError

Words = tuple[str, ...]
Block = tuple[Literal["word", "end", "next"], int]
"""A layer's output (from 1): its mean over the word's tokens, at the last of them, or its mean over the next words."""

NEXT_WORDS = 4
_BATCH_TOKENS = 1024


def blocks(layer: int) -> list[Block]:
    """The word out of context, the word in context, and what follows it, which a causal model has not seen at it."""
    return [("word", 1), ("end", max(1, layer // 2)), ("end", layer), ("next", layer)]


class _DeepEnough(Exception):
    """Ends a pass at the last layer that is read."""


class FrozenModel:
    def __init__(self, name: str, peft: str | None, revision: str, dtype: str, device: torch.device) -> None:
        config = load_config(name, revision)
        # An adapter names its layers as they are in the model with its head.
        model = load_model(name, revision, kind=config.architectures[0] if peft else "AutoModel", dtype=dtype)
        self._tokenizer = load_tokenizer(name, revision)
        if peft and apply_adapter(model, peft).active_peft_config.is_prompt_learning:
            raise InputError(
                f"{peft} tunes the prompt, and the probe reads only adapters that change layers, like LoRA"
            )
        speed_up(model)
        self._body = (model.get_encoder() if config.is_encoder_decoder else model.base_model).to(device).eval()
        self._device, self._limit = device, context_length(config, self._tokenizer)
        self.depth: int = config.get_text_config().num_hidden_layers
        stacks = (part for part in self._body.modules() if isinstance(part, nn.ModuleList) and len(part) == self.depth)
        self._layers: Any = next(stacks, None)
        if self._layers is None or not self._tokenizer.is_fast:
            raise InputError(f"{name} cannot be probed: that needs a plain stack of layers and a fast tokenizer")

    @torch.no_grad()
    def features(self, targets: Mapping[Words, Sequence[int]], wanted: Collection[Block]) -> dict[Block, Tensor]:
        """A row for each position of each sentence, in their order. bfloat16 halves the memory and cannot overflow."""
        sentences = [self._encode(words) for words in targets]
        positions = list(targets.values())
        rows = list(accumulate(map(len, positions), initial=0))
        result: dict[Block, Tensor] = {}
        waiting = sorted(range(len(sentences)), key=lambda index: -len(sentences[index][0]))
        with tqdm(total=sum(len(tokens) for tokens, _ in sentences), desc="Reading sentences", unit="token") as bar:
            while waiting:
                width = len(sentences[waiting[0]][0])
                batch, waiting = waiting[: 1 + _BATCH_TOKENS // width], waiting[1 + _BATCH_TOKENS // width :]
                states = self._states([sentences[index][0] for index in batch], {layer for _, layer in wanted})
                spans = [
                    _spans([row * width + start for start in sentences[index][1]], position)
                    for row, index in enumerate(batch)
                    for position in positions[index]
                ]
                places = [place for index in batch for place in range(rows[index], rows[index + 1])]
                for part, layer in wanted:
                    means = _means(states[layer], [span[part] for span in spans])
                    if (part, layer) not in result:
                        result[part, layer] = means.new_empty(rows[-1], means.shape[1])
                    result[part, layer][places] = means
                bar.update(sum(len(sentences[index][0]) for index in batch))
        return result

    def _encode(self, words: Words) -> tuple[list[int], list[int]]:
        """The tokens, and the one that each word starts at, with the last word's end."""
        text = "".join(f" {word}" for word in words)
        encoded = self._tokenizer(text, return_offsets_mapping=True, return_special_tokens_mask=True)
        tokens, special = encoded.input_ids, encoded.special_tokens_mask
        own = [at for at in range(len(tokens)) if not special[at]]
        owners = [text.count(" ", 1, encoded.offset_mapping[at][1]) for at in own]
        # A model's first place holds huge activations whatever its token, so no word is put there.
        marks = (self._tokenizer.bos_token_id, self._tokenizer.eos_token_id)
        opening = [] if special[0] else [mark for mark in marks if mark is not None][:1]
        if len(opening + tokens) > self._limit:
            raise InputError(f"A sentence of {len(tokens)} tokens is longer than the model's {self._limit}")
        starts = [len(opening) + own[0] + bisect_left(owners, word) for word in range(len(words) + 1)]
        return opening + tokens, starts

    def _states(self, rows: list[list[int]], layers: set[int]) -> dict[int, Tensor]:
        tokens = nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True).to(self._device)
        mask = torch.arange(tokens.shape[1]) < torch.tensor(list(map(len, rows)))[:, None]
        states = {}

        def keep(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
            states[layer] = (output[0] if isinstance(output, tuple) else output).flatten(0, 1)
            if layer == max(layers):
                raise _DeepEnough

        with ExitStack() as stack, suppress(_DeepEnough):
            for layer in layers:
                stack.enter_context(self._layers[layer - 1].register_forward_hook(partial(keep, layer)))
            self._body(input_ids=tokens, attention_mask=mask.long().to(self._device))
        return states


def _spans(starts: list[int], position: int) -> dict[str, Sequence[int]]:
    last = max(starts[position + 1] - 1, starts[0])
    following = [end - 1 for end in starts[position + 2 : position + 2 + NEXT_WORDS]]
    return {"word": range(starts[position], last + 1) or [last], "end": [last], "next": following or [last]}


def _means(states: Tensor, spans: list[Sequence[int]]) -> Tensor:
    members = torch.tensor(list(chain(*spans)), device=states.device)
    offsets = torch.tensor([0, *accumulate(map(len, spans[:-1]))], device=states.device)
    return nn.functional.embedding_bag(members, states.float(), offsets, mode="mean").to("cpu", torch.bfloat16)
