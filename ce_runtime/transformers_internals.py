"""All that leans on the insides of transformers. What is not there is an error that names it, or has a safe default."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import transformers
from transformers import AttentionInterface, AttentionMaskInterface, GenerationConfig

from ce_tasks.errors import UnsupportedVersion


def attention_of(config: Any) -> str | None:
    """The name of the attention function in use. None, if it is not known, rules out our own."""
    return getattr(config, "_attn_implementation", None)


@contextmanager
def using_attention(config: Any, name: str) -> Iterator[None]:
    """Switch the attention function for one pass. The public `set_attn_implementation` is too slow for that."""
    before = attention_of(config)
    config._attn_implementation = name
    try:
        yield
    finally:
        config._attn_implementation = before


def stock_sdpa() -> Callable[..., Any]:
    """The function behind attn_implementation="sdpa"."""
    return AttentionInterface()["sdpa"]  # type: ignore[no-any-return]


def register_attention(name: str, function: Callable[..., Any], masked_as_sdpa: bool) -> None:
    """Register an attention function. The model builds a mask for it only with `masked_as_sdpa`."""
    AttentionInterface.register(name, function)
    if masked_as_sdpa:
        AttentionMaskInterface.register(name, AttentionMaskInterface()["sdpa"])


def changed_generation_settings(config: GenerationConfig) -> set[str]:
    """The settings that differ from transformers' defaults, or all that are set if the defaults are not known."""
    defaults: dict[str, Any] = {}
    if hasattr(GenerationConfig, "_get_default_generation_params"):
        defaults = GenerationConfig._get_default_generation_params()
    return {name for name, value in config.to_diff_dict().items() if value != defaults.get(name)}


@contextmanager
def plain_decoding(model: Any) -> Iterator[None]:
    """Within this, only the special tokens are left of the model's generation_config.json.

    A caller cannot override all the rest: the file's max_new_tokens wins over the max_length that lm-eval passes.
    """
    settings = vars(model.generation_config)
    before = dict(settings)
    kept = ("_token_id", "use_cache", "cache_implementation", "cache_config", "transformers_version")
    for name, unset in vars(GenerationConfig()).items():
        if name.startswith("forced_") or not (name.startswith("_") or name.endswith(kept)):
            settings[name] = unset
    try:
        yield
    finally:
        settings.clear()
        settings.update(before)


def forbid_data_parallel(arguments: Any) -> None:
    """Have Trainer use one GPU a process. Its DataParallel would cut a packed row to pieces."""
    arguments._n_gpu = min(arguments.n_gpu, 1)
    if arguments.n_gpu > 1:
        raise UnsupportedVersion("transformers", transformers.__version__, "its Trainer cannot be kept to one GPU")


def keep_4bit_weights_trainable(module: Any) -> None:
    """On some CPUs, bitsandbytes repacks a layer for inference at its first use, after which it has no gradient."""
    if hasattr(module, "support_avx512bf16_for_cpu"):
        module.support_avx512bf16_for_cpu = False
