"""A causal model with its tokenizer: encoding, scoring, hidden states and sampling."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm
from transformers import GenerationConfig

from ce_runtime import packing
from ce_runtime.engine.network import Network
from ce_runtime.engine.scoring import score_any
from ce_runtime.kernels import speed_up
from ce_runtime.loading import context_length, load_tokenizer
from ce_runtime.packing import Batch, Tokens
from ce_runtime.transformers_internals import attention_of, keep_4bit_weights_trainable
from ce_tasks.errors import InputError
from ce_tasks.harness.prompting import Layout

_BATCH_TOKENS = 1024
_SAMPLE_ROWS = 48
_TEXTS_AT_ONCE = 256


def make_trainable(model: Any) -> None:
    """Ready it for packing, and take dropout out, so that a run depends on nothing but its seed."""
    if attention_of(model.config) == "sdpa" and model.is_backend_compatible():
        model.set_attn_implementation(packing.ATTENTION)
    for module in list(model.modules()):
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        keep_4bit_weights_trainable(module)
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

    @classmethod
    def of(cls, model: Any, tokenizer_name: str, chat: bool = False, revision: str | None = None) -> "LanguageModel":
        tokenizer = load_tokenizer(tokenizer_name, revision)
        if chat and not tokenizer.chat_template:
            raise InputError(f"--apply_chat_template: {tokenizer_name} has no chat template")
        # With FSDP's thrifty loading only the first process has weights. It tells the others.
        packed = model.device.type != "meta" and packing.packs_exactly(model)
        if not packed:
            logging.getLogger(__name__).warning("This model cannot be packed exactly, so its batches are padded.")
        return cls(model, tokenizer, Layout(chat_template=partial(_chat, tokenizer) if chat else None), packed)

    def encode(self, texts: Iterable[Sequence[str]]) -> list[tuple[list[int], list[int]]]:
        """For each text's parts: the tokens of the whole, and where each part ends in them, as lm-eval divides it."""
        prefixes = [list(accumulate(parts)) for parts in texts]
        distinct = list(dict.fromkeys(chain(*prefixes)))
        special, limit = self.layout.chat_template is None, context_length(self.model.config, self.tokenizer)
        tokens: dict[str, list[int]] = {}
        for some in (distinct[start : start + _TEXTS_AT_ONCE] for start in range(0, len(distinct), _TEXTS_AT_ONCE)):
            ids = self.tokenizer(some, add_special_tokens=special, verbose=False)["input_ids"]
            tokens.update(zip(some, ids, strict=True))
        if long := next((own[-1] for own in prefixes if len(tokens[own[-1]]) > limit), None):
            raise InputError(f"The text {long[:80]!r}... is longer than the model's {limit} tokens")
        return [(tokens[own[-1]], [len(tokens[prefix]) for prefix in own]) for own in prefixes]

    def openings(self, sentences: Iterable[str], request: str) -> list[list[int]]:
        """The tokens of sentences for the model to go on with. In a chat, each opens the reply to `request`."""
        return [tokens for tokens, _ in self.encode([self.layout.begin(one, request)] for one in sentences)]

    @property
    def sliding_window(self) -> int | None:
        return getattr(self.model.config.get_text_config(), "sliding_window", None)

    def batch(self, sequences: Sequence[Tokens], length: int = 0) -> Batch:
        """Our mask replaces the model's own, so it serves only sequences that a sliding window would not cut."""
        fits = not self.sliding_window or max(map(len, sequences)) <= self.sliding_window
        return packing.pack(sequences, length) if self.packed and fits else packing.pad(sequences)

    def loglikelihoods(self, pairs: Sequence[tuple[str, str]]) -> tuple[list[float], int]:
        """log P(continuation | context) for each pair, by ce-hf's scorer, and the number of tokens scored."""
        requests = [(tokens[:-1], tokens[start:]) for tokens, (start, _) in self.encode(pairs)]
        scores = score_any(Network(self.model, self.model.device), requests)
        return [logprob for logprob, _ in scores], sum(len(targets) for _, targets in requests)

    @torch.no_grad()
    def states(self, sequences: Sequence[Tokens], counts: Sequence[int]) -> list[Tensor]:
        """The last hidden state at each sequence's final `count` tokens."""
        result = [torch.empty(0)] * len(sequences)
        nowhere = torch.zeros(1, dtype=torch.long, device=self.model.device)
        for members, batch in self._batches(sequences, "Reading"):
            inputs = packing.to_device(batch.inputs, self.model.device)
            states = packing.forward(self.model, inputs, nowhere, hidden=True)[1].float().cpu()
            for member, places in zip(members, batch.places, strict=True):
                result[member] = states[places[-counts[member] :]]
        return result

    @torch.no_grad()
    def sample(self, prompts: Sequence[Tokens], length: int, seed: int, top_k: int = 50) -> list[list[int]]:
        """A seeded continuation of each prompt, cut before the model's end token."""
        ends = self.model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [self.tokenizer.eos_token_id if ends is None else ends]
        settings = GenerationConfig(
            do_sample=True,
            top_k=top_k,
            top_p=1.0,
            temperature=1.0,
            repetition_penalty=1.0,
            max_new_tokens=length,
            eos_token_id=ends,
            pad_token_id=ends[0],
        )
        result: list[list[int]] = [[] for _ in prompts]
        order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
        torch.manual_seed(seed)
        for start in tqdm(range(0, len(order), _SAMPLE_ROWS), desc="Sampling", leave=False):
            members = order[start : start + _SAMPLE_ROWS]
            width = len(prompts[members[-1]])
            gaps = torch.tensor([width - len(prompts[member]) for member in members])
            rows = torch.tensor([[ends[0]] * (width - len(prompts[member])) + [*prompts[member]] for member in members])
            inputs = {"input_ids": rows, "attention_mask": (torch.arange(width) >= gaps[:, None]).long()}
            output = self.model.generate(**packing.to_device(inputs, self.model.device), generation_config=settings)
            for member, tokens in zip(members, output[:, width:].tolist(), strict=True):
                result[member] = tokens[: next((at for at, token in enumerate(tokens) if token in ends), None)]
        return result

    def _batches(self, sequences: Sequence[Tokens], label: str) -> Iterator[tuple[list[int], Batch]]:
        """Batches of about the same cost, with like sequences together."""
        groups: list[list[int]] = []
        cost = _BATCH_TOKENS
        previous: Tokens = ()
        for index in sorted(range(len(sequences)), key=lambda index: list(sequences[index])):
            if cost >= _BATCH_TOKENS:
                groups.append([])
                cost = 0
            groups[-1].append(index)
            cost += len(sequences[index]) - self.packed * packing.shared_length(previous, sequences[index])
            previous = sequences[index]
        for members in tqdm(groups, desc=label, leave=False):
            yield members, self.batch([sequences[member] for member in members])


def _chat(tokenizer: Any, messages: list[dict[str, str]], add_generation_prompt: bool) -> Any:
    return tokenizer.apply_chat_template(
        messages,
        tokenize=False,
        add_generation_prompt=add_generation_prompt,
        continue_final_message=not add_generation_prompt,
    )
