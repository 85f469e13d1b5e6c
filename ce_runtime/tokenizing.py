"""Tokenizes many texts at once, each as lm-eval would alone, so that training and evaluation read the same tokens."""

from collections.abc import Iterable
from typing import Any

_TEXTS_AT_ONCE = 256
"""Bounds memory, since the tokenizer's output is many times the size of the ids in it."""


def tokenize_as_lm_eval(
    tokenizer: Any, texts: Iterable[str], first_token: str | None, add_special_tokens: bool = True
) -> dict[str, list[int]]:
    """A text gets the tokenizer's special tokens unless it begins with `first_token`, as from a chat template."""
    by_special_tokens: dict[bool, list[str]] = {True: [], False: []}
    for text in dict.fromkeys(texts):
        has_first_token = first_token is not None and text.startswith(first_token)
        by_special_tokens[add_special_tokens and not has_first_token].append(text)
    tokens_of: dict[str, list[int]] = {}
    for adds, group in by_special_tokens.items():
        for start in range(0, len(group), _TEXTS_AT_ONCE):
            batch = group[start : start + _TEXTS_AT_ONCE]
            ids = tokenizer(batch, add_special_tokens=adds, return_attention_mask=False, verbose=False)["input_ids"]
            tokens_of.update(zip(batch, ids, strict=True))
    return tokens_of
