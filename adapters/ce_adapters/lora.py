"""What vLLM must be told to run a peft adapter."""

from typing import Any

from filelock import FileLock
from peft import load_peft_weights

from ce_runtime.loading import load_adapter_config, save_merged
from ce_tasks.errors import InputError
from ce_tasks.files.atomic import write_atomically
from ce_tasks.files.cache import cache_dir
from ce_tasks.files.weights import weights_hash
from ce_tasks.hashing import fingerprint

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The values that vLLM allows for max_lora_rank."""
_FUSED = {
    "q_proj": "qkv_proj",
    "k_proj": "qkv_proj",
    "v_proj": "qkv_proj",
    "gate_proj": "gate_up_proj",
    "up_proj": "gate_up_proj",
}
"""vLLM's names for the layers that it fuses."""


def engine_settings(adapter: str) -> dict[str, Any] | None:
    """The rank and the layers, or None for an adapter that vLLM cannot apply and that has to be merged."""
    config = load_adapter_config(adapter)
    if config.peft_type != "LORA" or config.alora_invocation_tokens:
        raise InputError(f"{adapter} is not a plain LoRA adapter. Run it with --model ce-hf")
    names = load_peft_weights(adapter, device="cpu")
    # vLLM's GPT-2, the model with fan_in_fan_out, takes no adapters. Nor does it read a scale for each layer.
    has_unsupported_option = config.fan_in_fan_out or config.use_dora or config.rank_pattern or config.alpha_pattern
    has_only_lora_weights = all(name.endswith(("lora_A.weight", "lora_B.weight")) for name in names)
    if has_unsupported_option or config.r > _RANKS[-1] or not has_only_lora_weights:
        return None
    layers = {name.split(".")[-3] for name in names}
    return {
        "max_lora_rank": next(rank for rank in _RANKS if rank >= config.r),
        "lora_target_modules": sorted({_FUSED.get(layer, layer) for layer in layers}),
    }


def merged(model: str, adapter: str, revision: str | None = None) -> str:
    """A folder in the cache with the adapter merged into the model."""
    folder = cache_dir() / "merged" / fingerprint(weights_hash(model, revision), weights_hash(adapter))[:24]
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with write_atomically(folder) as draft:
                save_merged(model, adapter, draft, revision)
    return str(folder)
