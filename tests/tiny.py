"""Small random models of real architectures, with a tokenizer that needs no download."""

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from ce_tasks.concepts.records import BUNDLED

_LLAMA = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
SHAPES = {
    "gpt2": {"n_embd": 32, "n_head": 4},
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "mistral": _LLAMA | {"sliding_window": 8},
    "bloom": {"hidden_size": 32, "n_head": 4},
    "lfm2": _LLAMA | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
}
CHAT = (
    "{% for message in messages %}<{{ message.role }}>{{ message.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def save_tiny(architecture, folder):
    pieces = ByteLevelBPETokenizer()
    pieces.train([str(BUNDLED)], vocab_size=1000, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="<|endoftext|>")
    tokenizer.chat_template = CHAT
    tokenizer.save_pretrained(folder)
    common = {
        "vocab_size": 1000,
        "num_hidden_layers": 2,
        "bos_token_id": 0,
        "eos_token_id": 0,
        "initializer_range": 0.2,
    }
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **common, **SHAPES[architecture])
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)
