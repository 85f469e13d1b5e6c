"""Greedy decoding under a grammar, by llguidance."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from torch import Tensor

from ce_tasks.errors import InputError


def matchers(tokenizer: Any, width: int, ends: set[int]) -> Callable[[str], LLMatcher]:
    """Gives a grammar's matcher before any token. `width` is the number of logits."""
    vocabulary = from_tokenizer(tokenizer, max(width, len(tokenizer)), sorted(ends) or None)

    @cache
    def compiled(grammar: str) -> LLMatcher:
        matcher = LLMatcher(vocabulary, LLMatcher.grammar_from_lark(grammar), log_level=0)
        if matcher.is_error():
            raise InputError(f"The grammar cannot be used: {matcher.get_error()[:500]}")
        return matcher

    return lambda grammar: compiled(grammar).deep_copy()


def choose(matcher: LLMatcher, logits: Tensor) -> int:
    """The likeliest allowed token. It is mostly the likeliest of all, which is checked without making a mask."""
    token = int(logits.argmax())
    if matcher.is_stopped() or not matcher.validate_tokens([token]):
        allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)[: len(logits)]
        token = int(logits.masked_fill(allowed.to(logits.device) == 0, -torch.inf).argmax())
    if not matcher.is_stopped():
        matcher.consume_token(token)
    if matcher.is_error():
        raise InputError(f"Decoding under the grammar failed: {matcher.get_error()[:500]}")
    return token


def processor(fresh: Callable[[], LLMatcher], settings: dict[str, Any]) -> Callable[[Tensor, Tensor], Tensor]:
    """The same for transformers' own `generate`, which serves the models that take the stock path."""
    if settings.get("do_sample") or settings.get("num_beams", 1) > 1:
        raise InputError("ce-hf applies a grammar to greedy decoding only")
    rows: list[LLMatcher] = []

    def process(_: Tensor, logits: Tensor) -> Tensor:
        rows.extend(fresh() for _ in range(len(logits) - len(rows)))
        chosen = torch.tensor([[choose(*row)] for row in zip(rows, logits, strict=True)], device=logits.device)
        return torch.full_like(logits, -torch.inf).scatter(1, chosen, 0)

    return process
