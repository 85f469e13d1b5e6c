"""Loads the model of a run, in the run's precision and on its device, once it is known to fit there."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from accelerate.utils import patch_environment

from ce_runtime.adapters import changes_only_layers, load_adapter_config
from ce_runtime.language_model import LanguageModel, make_trainable
from ce_runtime.loading import Checkpoint, quantisation
from ce_runtime.memory import Shape, Training, require_room
from ce_runtime.merging import merge
from ce_runtime.precision import needs_float32
from ce_tasks.errors import InputError
from trainers.enrich.config import EnrichConfig

_LESSON_TOKENS = 90
_SCORED_TOKENS = 55
_DEMONSTRATION_TOKENS = 150
"""For one concept, as the bundled ones have them."""


def find_checkpoint(config: EnrichConfig) -> Checkpoint:
    return Checkpoint.find(config.model_name_or_path, revision=config.model_revision)


def settle_with_model(config: EnrichConfig) -> None:
    """An adapter that is trained further keeps its own settings."""
    checkpoint = find_checkpoint(config)
    if not checkpoint.adapter:
        return
    adapter = load_adapter_config(checkpoint.adapter, checkpoint.adapter_revision)
    if not changes_only_layers(adapter):
        raise InputError(
            f"{checkpoint.adapter} acts on the prompt. Only an adapter of layers, like LoRA, can be taught"
        )
    if config.use_peft:
        config.continue_adapter(adapter)


def weights_dtype(config: EnrichConfig) -> torch.dtype:
    """Weights that are trained stay in float32, where small updates are not rounded away."""
    return torch.bfloat16 if config.use_peft and config.bf16 else torch.float32


def open_model(config: EnrichConfig, trained: bool = False, to_shard: bool = False) -> LanguageModel:
    """The model to teach or, from the output folder, the taught one. One `to_shard` stays on the host for FSDP."""
    checkpoint = find_checkpoint(config)
    saved_whole = trained and (config.merge or not config.use_peft)
    if saved_whole:
        checkpoint = Checkpoint(config.output_dir)
    elif trained:
        checkpoint = replace(checkpoint, adapter=config.output_dir, adapter_revision=None)

    arguments: dict[str, Any] = {"dtype": weights_dtype(config)}
    if config.load_in_4bit and not saved_whole:
        arguments["quantization_config"] = quantisation(arguments["dtype"], load_in_4bit=True)
        arguments["device_map"] = {"": config.device}
    elif (config.shards_model or config.load_in_4bit) and not to_shard and config.device.type != "cpu":
        arguments["device_map"] = "auto"  # No one device is known to hold it, so it is spread over them all.
    # Where it sees FSDP, transformers loads as for sharding, and does not connect the parts of a spread model.
    with nullcontext() if to_shard else patch_environment(ACCELERATE_USE_FSDP="false"):
        model = checkpoint.load(trainable=config.use_peft and not trained, **arguments)
    if checkpoint.adapter and not config.use_peft:
        model = merge(model, checkpoint.adapter).requires_grad_()
    if "device_map" not in arguments and not to_shard:
        model.to(config.device)
    make_trainable(model)
    return LanguageModel.of(model.eval(), checkpoint.tokenizer(), config.apply_chat_template)


def memory_plan(config: EnrichConfig) -> Training:
    concepts = config.per_device_train_batch_size
    optimizer_bytes = 8
    if any(name in config.optim for name in ("sgd", "adafactor", "paged", "lomo", "galore", "apollo")):
        optimizer_bytes = 0
    elif "bit" in config.optim:
        optimizer_bytes = 2
    return Training(
        weights_dtype(config),
        tokens=concepts * (_LESSON_TOKENS + (_DEMONSTRATION_TOKENS if config.distills else 0)),
        scored_tokens=concepts * _SCORED_TOKENS,
        lora_rank=config.lora_r if config.use_peft else None,
        quantised=config.load_in_4bit,
        autocast=bool(config.bf16 or config.fp16),
        checkpointing=config.gradient_checkpointing,
        optimizer_bytes=optimizer_bytes,
        shards=config.world_size if config.shards_model else 1,
    )


def require_room_to_train(config: EnrichConfig) -> None:
    checkpoint = find_checkpoint(config)
    architecture = checkpoint.config()
    plan = memory_plan(config)
    if getattr(architecture, "quantization_config", None):
        plan = replace(plan, quantised=True)
    advice = []
    if not config.use_peft:
        advice.append("--use_peft")
    if not plan.quantised:
        advice.append("--use_peft --load_in_4bit")
    if config.use_peft and not config.bf16 and not needs_float32(architecture):
        advice.append("--bf16")
    if config.device.type != "cpu" and not plan.quantised:
        advice.append("FSDP on more GPUs")
    needed = plan.bytes_for(Shape.of_config(checkpoint.model_class(architecture), architecture))
    require_room(checkpoint.base, needed, config.device, advice)
