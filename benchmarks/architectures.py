"""The shapes of the recipes' models, for random weights and for memory estimates. They need no download."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from ce_tasks.concepts.records import BUNDLED

SHAPES: dict[str, dict[str, Any]] = {
    "gpt2-xl": {"model_type": "gpt2", "n_embd": 1600, "n_head": 25, "num_hidden_layers": 48, "dtype": "float32"},
    "llama3-8b": {
        **{"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
        **{"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256},
        **{"max_position_embeddings": 8192, "dtype": "bfloat16"},
    },
    "qwen2.5-32b": {
        **{"model_type": "qwen2", "hidden_size": 5120, "intermediate_size": 27648, "num_hidden_layers": 64},
        **{"num_attention_heads": 40, "num_key_value_heads": 8, "vocab_size": 152064},
        **{"max_position_embeddings": 8192, "dtype": "bfloat16"},
    },
}
_NARROW = {"n_embd": 50, "hidden_size": 320, "intermediate_size": 128, "vocab_size": 8192, "dtype": "float32"}
_CHAT = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def make_config(name: str, layers: int | None = None, narrow: bool = False) -> Any:
    """`narrow` shrinks it to a size at which a CPU can try the scripts."""
    shape = SHAPES[name] | {"bos_token_id": 0, "eos_token_id": 0}
    if layers:
        shape["num_hidden_layers"] = layers
    if narrow:
        shape |= {key: value for key, value in _NARROW.items() if key in shape or key == "vocab_size"}
    return AutoConfig.for_model(**shape)


def save_random_model(config: Any, folder: Path, device: torch.device) -> None:
    """With a tokenizer that is trained on the bundled concepts."""
    pieces = ByteLevelBPETokenizer()
    pieces.train([str(BUNDLED)], vocab_size=8192, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=pieces._tokenizer, eos_token="<|endoftext|>", chat_template=_CHAT
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    with device:
        AutoModelForCausalLM.from_config(config, dtype=config.dtype).save_pretrained(folder)
