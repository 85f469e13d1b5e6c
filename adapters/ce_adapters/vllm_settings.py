"""What vLLM must be told to give ce-hf's scores, in this process or as a server."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from peft import load_peft_weights
from transformers.utils import cached_file

from ce_runtime.adapters import changes_only_layers, load_adapter_config
from ce_runtime.engine.network import step_tokens_on
from ce_runtime.loading import Checkpoint, load_tokenizer
from ce_runtime.memory import Shape, require_room
from ce_runtime.merging import save_merged
from ce_runtime.precision import own_dtype
from ce_tasks.errors import InputError
from ce_tasks.files.atomic import write_atomically
from ce_tasks.files.cache import cache_dir
from ce_tasks.files.weights import weights_hash
from ce_tasks.harness.chat import ChatTemplate
from ce_tasks.hashing import fingerprint

FLOAT32_LOGITS = {"head_dtype": "float32"}
"""For hf_overrides."""
_MERGE_VERSION = 2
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


@dataclass(frozen=True)
class Served:
    model: str
    revision: str | None
    tokenizer: str
    tokenizer_revision: str | None
    dtype: str = "auto"
    adapter: str | None = None
    """One that vLLM applies itself, under `lora_settings`."""
    lora_settings: dict[str, Any] = field(default_factory=dict)

    def flags(self, name: str) -> list[str]:
        """For `vllm serve`, which would else take decoding settings from the model's generation_config.json."""
        flags = [self.model, "--tokenizer", self.tokenizer, "--dtype", self.dtype, "--generation-config", "vllm"]
        flags += ["--hf-overrides", json.dumps(FLOAT32_LOGITS)]
        if not self.adapter:
            return [*flags, "--served-model-name", name]
        return [
            *(*flags, "--enable-lora", "--max-lora-rank", str(self.lora_settings["max_lora_rank"])),
            *("--lora-target-modules", *self.lora_settings["lora_target_modules"]),
            *("--lora-modules", json.dumps({"name": name, "path": self.adapter})),
        ]

    def template_writes_bos(self) -> bool:
        tokenizer = load_tokenizer(self.tokenizer, self.tokenizer_revision)
        prompt = ChatTemplate.of_tokenizer(tokenizer).to_write(None, ["Hello"])
        return bool(prompt.startswith(tokenizer.bos_token or tokenizer.eos_token))


def prepare(checkpoint: Checkpoint) -> Served:
    """An adapter that vLLM cannot apply is merged into a copy of its base."""
    dtype = _dtype(checkpoint)
    if not checkpoint.adapter:
        return Served(checkpoint.base, checkpoint.revision, *checkpoint.tokenizer_source, dtype)
    if settings := lora_settings(checkpoint):
        adapter = _local_folder(checkpoint.adapter, checkpoint.adapter_revision)
        return Served(checkpoint.base, checkpoint.revision, *checkpoint.tokenizer_source, dtype, adapter, settings)
    folder = merged(checkpoint)
    return Served(folder, None, folder, None, dtype)


def require_room_on_gpus(served: Served, dtype: str, gpus: int) -> None:
    """By the GPUs' whole memory, which vLLM can tell without starting CUDA in this process."""
    from vllm.platforms import current_platform

    checkpoint = Checkpoint(served.model, revision=served.revision)
    try:
        config = checkpoint.config()
        shape = Shape.of_config(checkpoint.model_class(config), config)
    except ValueError:  # vLLM runs some models that transformers does not.
        return
    if current_platform.is_cuda():
        device, quantised = torch.device("cuda"), bool(getattr(config, "quantization_config", None))
        weights_dtype = torch.float32 if dtype in ("float", "float32") else torch.bfloat16
        needed = shape.inference_bytes(weights_dtype, step_tokens_on(device), quantised) / gpus
        advice = ["tensor parallelism on more GPUs", "ce-hf with load_in_4bit=True"]
        require_room(served.model, needed, device, advice, current_platform.get_device_total_memory())


def _dtype(checkpoint: Checkpoint) -> str:
    """vLLM's own "auto" would run a float32 model in half precision."""
    try:
        return "float32" if own_dtype(checkpoint.config()) == torch.float32 else "auto"
    except InputError:  # vLLM reads some formats that transformers does not, and has its own error for the rest.
        return "auto"


def _local_folder(adapter: str, revision: str | None) -> str:
    return str(Path(cached_file(adapter, "adapter_config.json", revision=revision)).parent.absolute())


def lora_settings(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """The adapter's rank and layers, or None for one that vLLM cannot apply."""
    assert checkpoint.adapter
    config = load_adapter_config(checkpoint.adapter, checkpoint.adapter_revision)
    if not changes_only_layers(config):
        raise InputError(f"{checkpoint.adapter} acts on the prompt, which vLLM cannot do. Run it with --model ce-hf")
    architecture = checkpoint.config()
    is_text_only = architecture.get_text_config() is architecture
    if config.peft_type != "LORA" or not is_text_only or len(checkpoint.tokenizer()) > architecture.vocab_size:
        return None
    names = load_peft_weights(checkpoint.adapter, device="cpu", revision=checkpoint.adapter_revision)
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


def merged(checkpoint: Checkpoint) -> str:
    """A folder in the cache with the adapter merged into the model."""
    assert checkpoint.adapter
    hashes = (
        weights_hash(checkpoint.base, checkpoint.revision),
        weights_hash(checkpoint.adapter, checkpoint.adapter_revision),
    )
    folder = cache_dir() / "merged" / fingerprint(_MERGE_VERSION, *hashes)[:24]
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with write_atomically(folder) as draft:
                save_merged(checkpoint, draft)
    return str(folder)
