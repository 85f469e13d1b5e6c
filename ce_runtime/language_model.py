"""A causal model with its tokenizer: encoding, scoring, hidden states and sampling."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm
from transformers import GenerationConfig

from ce_runtime import packing
from ce_runtime.engine.network import Network
from ce_runtime.engine.scoring import Request, score_any
from ce_runtime.kernels import speed_up
from ce_runtime.loading import context_length
from ce_runtime.packing import Batch, Tokens
from ce_runtime.tokenizing import tokenize_as_lm_eval
from ce_runtime.transformers_internals import attention_of, plain_decoding
from ce_tasks.errors import InputError
from ce_tasks.harness.chat import ChatTemplate
from ce_tasks.harness.prompting import Layout

_BATCH_TOKENS = 1024
_SAMPLE_ROWS = 48


class EncodedText(NamedTuple):
    tokens: list[int]
    part_ends: list[int]
    """The number of tokens up to the end of each of the text's parts."""


def make_trainable(model: Any) -> None:
    """Switch to packed attention and fast kernels, and turn dropout off so that a run depends only on its seed."""
    if attention_of(model.config) == "sdpa" and model.is_backend_compatible():
        model.set_attn_implementation(packing.ATTENTION)
    for module in list(model.modules()):
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        for attribute, value in list(vars(module).items()):
            if "dropout" in attribute and isinstance(value, float):
                setattr(module, attribute, 0.0)
    speed_up(model)


@dataclass
class LanguageModel:
    model: Any
    tokenizer: Any
    layout: Layout
    packed: bool
    """Whether a batch is packed into one row. If not, it is padded."""

    @classmethod
    def of(cls, model: Any, tokenizer: Any, chat: bool = False) -> LanguageModel:
        chat_template = ChatTemplate.of_tokenizer(tokenizer) if chat else None
        # With FSDP's low-memory loading only the first process has weights. It sends its answer to the others.
        packed = model.device.type != "meta" and packing.packs_exactly(model)
        if not packed:
            logging.getLogger(__name__).warning("This model cannot be packed exactly, so its batches are padded.")
        return cls(model, tokenizer, Layout(chat_template=chat_template), packed)

    def encode(self, texts: Iterable[Sequence[str]]) -> list[EncodedText]:
        """Tokenize texts that are given in parts. As in lm-eval, a part ends where the text up to it would end."""
        prefixes_by_text = []
        for parts in texts:
            *earlier, whole = accumulate(parts)
            prefixes_by_text.append([*map(str.rstrip, earlier), whole])  # Space belongs to the part that follows it.
        tokens_of = self._tokenize(chain(*prefixes_by_text))
        limit = context_length(self.model.config, self.tokenizer)
        encoded = []
        for prefixes in prefixes_by_text:
            text = prefixes[-1]
            if len(tokens_of[text]) > limit:
                raise InputError(f"The text {text[:80]!r}... is longer than the model's {limit} tokens")
            encoded.append(EncodedText(tokens_of[text], [len(tokens_of[prefix]) for prefix in prefixes]))
        return encoded

    def _tokenize(self, texts: Iterable[str]) -> dict[str, list[int]]:
        first_token = self.tokenizer.bos_token or self.tokenizer.eos_token
        return tokenize_as_lm_eval(self.tokenizer, texts, first_token)

    def openings(self, sentences: Iterable[str], request: str) -> list[list[int]]:
        """The tokens of sentences for the model to go on with. In a chat, each opens the reply to `request`."""
        texts = [[self.layout.begin(sentence, request)] for sentence in sentences]
        return [text.tokens for text in self.encode(texts)]

    @property
    def sliding_window(self) -> int | None:
        return getattr(self.model.config.get_text_config(), "sliding_window", None)

    def batch(self, sequences: Sequence[Tokens], length: int = 0) -> Batch:
        """Pack the sequences if that is exact, and else pad them. `length` is a fixed size for a packed row."""
        # The packed mask replaces the model's own, so it is wrong for a sequence that a sliding window would cut.
        fits_window = not self.sliding_window or max(map(len, sequences)) <= self.sliding_window
        if self.packed and fits_window:
            return packing.pack(sequences, length)
        return packing.pad(sequences)

    def loglikelihoods(self, pairs: Sequence[tuple[str, str]]) -> tuple[list[float], int]:
        """log P(continuation | context) for each pair, by ce-hf's scorer, and the number of tokens scored."""
        requests = [Request(text.tokens[:-1], text.tokens[text.part_ends[0] :]) for text in self.encode(pairs)]
        scores = score_any(Network(self.model, self.model.device), requests)
        return [logprob for logprob, _ in scores], sum(len(request.targets) for request in requests)

    @torch.no_grad()
    def states(self, sequences: Sequence[Tokens], counts: Sequence[int]) -> list[Tensor]:
        """The last hidden state at each sequence's final `count` tokens."""
        result = [torch.empty(0)] * len(sequences)
        # No logits are needed, so the output layer is run for one token only.
        first_token = torch.zeros(1, dtype=torch.long, device=self.model.device)
        for members, batch in self._batches(sequences, "Reading"):
            inputs = packing.to_device(batch.inputs, self.model.device)
            states = packing.forward(self.model, inputs, first_token, hidden=True).states.float().cpu()
            for member, places in zip(members, batch.places, strict=True):
                result[member] = states[places[-counts[member] :]]
        return result

    @torch.no_grad()
    def sample(self, prompts: Sequence[Tokens], length: int, seed: int, top_k: int = 50) -> list[list[int]]:
        """A seeded continuation of each prompt, cut before the model's end token."""
        end_tokens = self._end_tokens()
        settings = GenerationConfig(
            do_sample=True,
            top_k=top_k,
            top_p=1.0,
            temperature=1.0,
            repetition_penalty=1.0,
            max_new_tokens=length,
            eos_token_id=end_tokens,
            pad_token_id=end_tokens[0],
        )
        result: list[list[int]] = [[] for _ in prompts]
        order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
        torch.manual_seed(seed)
        for start in tqdm(range(0, len(order), _SAMPLE_ROWS), desc="Sampling", leave=False):
            members = order[start : start + _SAMPLE_ROWS]
            inputs = _pad_left([prompts[member] for member in members], end_tokens[0])
            with plain_decoding(self.model):
                output = self.model.generate(**packing.to_device(inputs, self.model.device), generation_config=settings)
            continuations = output[:, inputs["input_ids"].shape[1] :].tolist()
            for member, tokens in zip(members, continuations, strict=True):
                result[member] = list(takewhile(lambda token: token not in end_tokens, tokens))
        return result

    def _end_tokens(self) -> list[int]:
        configured = self.model.generation_config.eos_token_id
        if isinstance(configured, list):
            return configured
        if configured is None:
            return [self.tokenizer.eos_token_id]
        return [configured]

    def _batches(self, sequences: Sequence[Tokens], label: str) -> Iterator[tuple[list[int], Batch]]:
        """Batches of about equal cost, each with its sequences' indices. Sorting brings shared prefixes together."""
        groups: list[list[int]] = []
        cost = 0
        previous: Tokens = ()
        for index in sorted(range(len(sequences)), key=lambda index: list(sequences[index])):
            if not groups or cost >= _BATCH_TOKENS:
                groups.append([])
                cost = 0
            groups[-1].append(index)
            cost += len(sequences[index])
            if self.packed:
                cost -= packing.shared_length(previous, sequences[index])
            previous = sequences[index]
        for members in tqdm(groups, desc=label, leave=False):
            yield members, self.batch([sequences[member] for member in members])


def _pad_left(prompts: Sequence[Tokens], pad_token: int) -> dict[str, Tensor]:
    width = max(map(len, prompts))
    rows, masks = [], []
    for prompt in prompts:
        padding = width - len(prompt)
        rows.append([pad_token] * padding + list(prompt))
        masks.append([0] * padding + [1] * len(prompt))
    return {"input_ids": torch.tensor(rows), "attention_mask": torch.tensor(masks)}
