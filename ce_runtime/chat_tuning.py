"""Tells a model that is tuned for chat from a base model, some of which have a chat template too."""

from contextlib import suppress

import numpy as np
from transformers import GenerationConfig

from ce_runtime.loading import Checkpoint
from ce_tasks.errors import InputError
from ce_tasks.harness.chat import ChatTemplate

_REPLY, _NEXT_QUESTION = "Trial1text", "Trial2text"


def is_tuned_for_chat(checkpoint: Checkpoint) -> bool:
    """Whether the model stops at a token with which its template ends a reply. Qwen2.5's base models do not."""
    try:
        tokenizer = checkpoint.tokenizer()
        conversation = ChatTemplate.of_tokenizer(tokenizer).to_write(None, ["Hello", _REPLY, _NEXT_QUESTION])
    except InputError:
        return False
    end_tokens = {tokenizer.eos_token_id}
    with suppress(OSError):  # A model need not have this file.
        settings = GenerationConfig.from_pretrained(checkpoint.base, revision=checkpoint.revision)
        end_tokens.update(np.atleast_1d(settings.eos_token_id).tolist())
    between_turns = conversation.partition(_REPLY)[2].partition(_NEXT_QUESTION)[0]
    return not end_tokens.isdisjoint(tokenizer.encode(between_turns, add_special_tokens=False))
