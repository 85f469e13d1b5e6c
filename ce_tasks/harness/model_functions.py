"""The one way in which a task reaches the floors above it: by the name of a function that needs a model."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

FUNCTIONS = {
    "embed": "ce_runtime.encoder:embed",
    "float32_logits": "ce_runtime.precision:float32_logits",
    "neighbours": "trainers.tdgm.store:analyse",
    "plain_decoding": "ce_runtime.transformers_internals:plain_decoding",
    "tokenizer_and_length": "ce_runtime.loading:tokenizer_and_length",
    "weights_in_memory_hash": "ce_runtime.checksums:weights_in_memory_hash",
}


def model_function(name: str) -> Callable[..., Any]:
    """Its module, and with that torch, is imported only now."""
    function: Callable[..., Any] = resolve_name(FUNCTIONS[name])
    return function
