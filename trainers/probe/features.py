"""The frozen model's hidden states at a word and after it, from one forward pass for each sentence."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import accumulate, chain
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

from ce_runtime.adapters import changes_only_layers, load_adapter_config
from ce_runtime.kernels import speed_up
from ce_runtime.loading import Checkpoint, context_length, load_tokenizer
from ce_runtime.memory import Shape, require_room
from ce_runtime.precision import own_dtype
from ce_tasks.errors import InputError

Words = tuple[str, ...]

NEXT_WORDS = 4
_BATCH_TOKENS = 1024


class Block(NamedTuple):
    """A block of feature columns: one layer's output, averaged over some tokens."""

    span: Literal["word", "end", "next"]
    """The word's tokens, the last of them, or the last token of each of the next words."""
    layer: int
    """Counted from 1."""


class _Sentence(NamedTuple):
    tokens: list[int]
    word_starts: list[int]
    """The index of each word's first token, and then the end of the last word."""


def blocks(layer: int) -> list[Block]:
    """The word out of context, the word in context, and what follows it, which a causal model has not seen at it."""
    return [Block("word", 1), Block("end", max(1, layer // 2)), Block("end", layer), Block("next", layer)]


class _DeepEnough(Exception):
    """Ends a pass at the last layer that is read."""


class FrozenModel:
    def __init__(self, name: str, peft: str | None, revision: str, dtype: str, device: torch.device) -> None:
        checkpoint = Checkpoint.find(name, peft, revision)
        config = checkpoint.config()
        if checkpoint.adapter and not changes_only_layers(load_adapter_config(checkpoint.adapter)):
            raise InputError(
                f"{checkpoint.adapter} acts on the prompt, and the probe reads only adapters of layers, like LoRA"
            )
        weights_dtype = _choose_dtype(dtype, config)
        shape = Shape.of_config(checkpoint.model_class(config, "AutoModel"), config)
        quantised = bool(getattr(config, "quantization_config", None))
        require_room(name, shape.inference_bytes(weights_dtype, _BATCH_TOKENS, quantised), device, ["--device cpu"])
        model = checkpoint.load("AutoModel", dtype=weights_dtype)
        self._tokenizer = load_tokenizer(*checkpoint.tokenizer_source)
        speed_up(model)
        self._body = _text_body(model.get_base_model() if checkpoint.adapter else model).to(device).eval()
        self._device = device
        self._limit = context_length(config, self._tokenizer)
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
        first_rows = list(accumulate(map(len, positions), initial=0))
        result: dict[Block, Tensor] = {}
        total_tokens = sum(len(sentence.tokens) for sentence in sentences)
        with tqdm(total=total_tokens, desc="Reading sentences", unit="token") as bar:
            for batch in _batches_by_length(sentences):
                width = len(sentences[batch[0]].tokens)
                states = self._states([sentences[index].tokens for index in batch], {block.layer for block in wanted})
                spans = []
                rows: list[int] = []
                for batch_row, index in enumerate(batch):
                    flat_starts = [batch_row * width + start for start in sentences[index].word_starts]
                    spans += [_spans(flat_starts, position) for position in positions[index]]
                    rows += range(first_rows[index], first_rows[index + 1])
                for block in wanted:
                    means = _means(states[block.layer], [word_spans[block.span] for word_spans in spans])
                    if block not in result:
                        result[block] = means.new_empty(first_rows[-1], means.shape[1])
                    result[block][rows] = means
                bar.update(sum(len(sentences[index].tokens) for index in batch))
        return result

    def _encode(self, words: Words) -> _Sentence:
        text = "".join(f" {word}" for word in words)
        encoded = self._tokenizer(text, return_offsets_mapping=True, return_special_tokens_mask=True)
        tokens, is_special = encoded.input_ids, encoded.special_tokens_mask
        text_tokens = [index for index in range(len(tokens)) if not is_special[index]]
        # A token's word is the number of spaces before its end, not counting the leading one.
        word_of_token = [text.count(" ", 1, encoded.offset_mapping[index][1]) for index in text_tokens]
        # A model's first position holds huge activations whatever its token, so no word is put there.
        opening = [] if is_special[0] else self._opening_token()
        if len(opening + tokens) > self._limit:
            raise InputError(f"A sentence of {len(tokens)} tokens is longer than the model's {self._limit}")
        first = len(opening) + text_tokens[0]
        return _Sentence(opening + tokens, [first + bisect_left(word_of_token, word) for word in range(len(words) + 1)])

    def _opening_token(self) -> list[int]:
        """BOS, or else EOS, or else nothing."""
        for token in (self._tokenizer.bos_token_id, self._tokenizer.eos_token_id):
            if token is not None:
                return [token]
        return []

    def _states(self, rows: list[list[int]], layers: set[int]) -> dict[int, Tensor]:
        """Each of these layers' output, with a row for each token of the padded batch."""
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


def _choose_dtype(name: str, config: Any) -> torch.dtype:
    dtype = own_dtype(config) if name == "auto" else getattr(torch, str(name).removeprefix("torch."), None)
    if not isinstance(dtype, torch.dtype):
        raise InputError(f"{name} is not a dtype. Use auto, float32, bfloat16 or float16")
    return dtype


def _text_body(model: Any) -> Any:
    """The part that reads text, without a head or a vision tower, whose stack of layers may be as deep."""
    if model.config.is_encoder_decoder:
        return model.get_encoder()
    if model.config.get_text_config() is not model.config:
        model = model.get_decoder()
    return model.base_model


def _batches_by_length(sentences: Sequence[_Sentence]) -> Iterator[list[int]]:
    """The sentences' indices, the longest first, in batches of about _BATCH_TOKENS padded tokens."""
    waiting = sorted(range(len(sentences)), key=lambda index: -len(sentences[index].tokens))
    while waiting:
        size = 1 + _BATCH_TOKENS // len(sentences[waiting[0]].tokens)
        yield waiting[:size]
        waiting = waiting[size:]


def _spans(starts: list[int], position: int) -> dict[str, Sequence[int]]:
    """The tokens of each `Block.span` for the word at `position`. An empty span falls back on the last token."""
    last = max(starts[position + 1] - 1, starts[0])
    word = range(starts[position], last + 1)
    following = [end - 1 for end in starts[position + 2 : position + 2 + NEXT_WORDS]]
    return {"word": word or [last], "end": [last], "next": following or [last]}


def _means(states: Tensor, spans: list[Sequence[int]]) -> Tensor:
    members = torch.tensor(list(chain(*spans)), device=states.device)
    offsets = torch.tensor([0, *accumulate(map(len, spans[:-1]))], device=states.device)
    return nn.functional.embedding_bag(members, states.float(), offsets, mode="mean").to("cpu", torch.bfloat16)
