"""Greedy decoding under a grammar, by llguidance."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from torch import Tensor

from ce_tasks.errors import InputError


def matcher_factory(tokenizer: Any, width: int, end_tokens: set[int]) -> Callable[[str], LLMatcher]:
    """A function from a grammar to a new matcher, which compiles each grammar once. `width` counts the logits."""
    vocabulary = from_tokenizer(tokenizer, max(width, len(tokenizer)), sorted(end_tokens) or None)

    @cache
    def compiled(grammar: str) -> LLMatcher:
        matcher = LLMatcher(vocabulary, LLMatcher.grammar_from_lark(grammar), log_level=0)
        if matcher.is_error():
            raise InputError(f"The grammar cannot be used: {matcher.get_error()[:500]}")
        return matcher

    return lambda grammar: compiled(grammar).deep_copy()


def choose(matcher: LLMatcher, logits: Tensor, likeliest: int) -> int:
    """The likeliest allowed token. It is mostly the likeliest of all, which is checked without making a mask."""
    token = likeliest
    if matcher.is_stopped() or not matcher.validate_tokens([token]):
        allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)[: len(logits)]
        token = int(logits.masked_fill(allowed.to(logits.device) == 0, -torch.inf).argmax())
    if not matcher.is_stopped():
        matcher.consume_token(token)
    if matcher.is_error():
        raise InputError(f"Decoding under the grammar failed: {matcher.get_error()[:500]}")
    return token


def logits_processor(
    new_matcher: Callable[[], LLMatcher], settings: dict[str, Any]
) -> Callable[[Tensor, Tensor], Tensor]:
    """`choose` for transformers' own `generate`, which serves the models that take the stock path."""
    if settings.get("do_sample") or settings.get("num_beams", 1) > 1:
        raise InputError("ce-hf applies a grammar to greedy decoding only")
    matchers: list[LLMatcher] = []

    def process(_: Tensor, logits: Tensor) -> Tensor:
        if not matchers:  # The batch's size is first known here.
            matchers.extend(new_matcher() for _ in logits)
        tokens = list(map(choose, matchers, logits, logits.argmax(-1).tolist(), strict=True))
        chosen = torch.tensor(tokens, device=logits.device)[:, None]
        return torch.full_like(logits, -torch.inf).scatter(1, chosen, 0)

    return process
