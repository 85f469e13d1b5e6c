"""Puts a peft adapter on a model as it was when the adapter was trained, and checks that all of it applies."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ce_tasks.errors import InputError, explaining_failure

_PREFIX = "base_model.model."
_LANGUAGE_MODEL_TASKS = (None, "CAUSAL_LM", "SEQ_2_SEQ_LM")
_VOCABULARY_AXIS = {
    "weight": 0,
    "base_layer.weight": 0,
    "token_adapter.base_layer.weight": 0,
    "lora_B.weight": 0,
    "lora_embedding_A": 1,
}
"""Of the weights that an adapter may hold for the input or the output embedding."""


def load_adapter_config(adapter: str, revision: str | None = None) -> Any:
    from peft import PeftConfig

    if Path(adapter).is_dir() and not Path(adapter, "adapter_config.json").is_file():
        raise InputError(f"{adapter} is not an adapter's folder: it has no adapter_config.json")
    with explaining_failure(f"the adapter {adapter}"):
        return PeftConfig.from_pretrained(adapter, revision=revision)


def changes_only_layers(config: Any) -> bool:
    """False for an adapter that adds tokens to the prompt, or that switches on at some. It cannot be merged."""
    return not (config.is_prompt_learning or config.is_adaption_prompt or getattr(config, "alora_invocation_tokens", 0))


def best_fitting_class(classes: Sequence[Any], config: Any, adapter: str, revision: str | None) -> Any:
    """The first of those in which most of the adapter's weights find their layer."""
    names = [name.removeprefix(_PREFIX) for name in _load_weights(adapter, revision)]

    def count_matches(model_class: Any) -> int:
        try:
            layers = {name.rpartition(".")[0] for name in build_empty(model_class, config).state_dict()}
        except ValueError, AttributeError:  # The class does not serve this architecture.
            return -1
        return sum(_has_prefix_in(name, layers) for name in names)

    return max(classes, key=count_matches)


def build_empty(model_class: Any, config: Any) -> Any:
    """The model's modules, with weights that take no memory."""
    with torch.device("meta"):
        return getattr(model_class, "from_config", model_class)(deepcopy(config))


def apply_adapter(
    model: Any, adapter: str, revision: str | None, token_count: int, trainable: bool, needs_logits: bool
) -> Any:
    """Wrap the model in peft's adapter. This also changes the given model's layers in place."""
    from peft import PeftModel

    config = load_adapter_config(adapter, revision)
    if needs_logits and config.task_type not in _LANGUAGE_MODEL_TASKS:
        raise InputError(f"The adapter {adapter} was trained for the task {config.task_type}, and predicts no words")
    weights = _load_weights(adapter, revision)
    _resize_vocabulary(model, weights, token_count)
    try:
        with explaining_failure(f"the adapter {adapter}"):
            adapted = PeftModel.from_pretrained(
                model, adapter, revision=revision, is_trainable=trainable, torch_device="cpu"
            )
    except (RuntimeError, KeyError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise InputError(
            f"The adapter {adapter} does not fit the model: {' '.join(str(error).split())[:300]}"
        ) from None
    _require_applied(adapted, adapter, set(weights), needs_logits)
    return adapted


def _load_weights(adapter: str, revision: str | None) -> Mapping[str, Tensor]:
    from peft import load_peft_weights

    with explaining_failure(f"the adapter {adapter}"):
        weights: Mapping[str, Tensor] = load_peft_weights(adapter, device="cpu", revision=revision)
    return weights


def _has_prefix_in(name: str, prefixes: set[str]) -> bool:
    parts = name.split(".")
    return any(".".join(parts[:length]) in prefixes for length in range(1, len(parts)))


def _resize_vocabulary(model: Any, weights: Mapping[str, Tensor], token_count: int) -> None:
    """To the size that the adapter's weights have. If they do not say, it only grows, to hold all tokens."""
    embeddings = (model.get_input_embeddings(), model.get_output_embeddings())
    sizes = [
        weights[key].shape[axis]
        for name, module in model.named_modules()
        for ending, axis in _VOCABULARY_AXIS.items()
        if module in embeddings and (key := f"{_PREFIX}{name}.{ending}") in weights
    ]
    present = len(embeddings[0].weight)
    wanted = sizes[0] if sizes else max(present, token_count)
    if wanted != present:
        with torch.random.fork_rng():  # New rows are drawn at random, and the adapter may not replace them all.
            torch.manual_seed(0)
            model.resize_token_embeddings(wanted)


def _require_applied(model: Any, adapter: str, saved: set[str], needs_logits: bool) -> None:
    """peft only warns of an adapter that does not match, and the base model is then scored under its name."""
    from peft import get_peft_model_state_dict

    needed = get_peft_model_state_dict(model, save_embedding_layers=False).keys()
    # With the embeddings, peft also saves copies of their wrappers' weights, under names that lack the adapter's.
    present = {name.replace(f".{model.active_adapter}", "") for name in model.state_dict()}
    mismatched = (needed - saved) | (saved - needed - present)
    if not needs_logits:  # The heads, of which the probe reads none, may differ.
        body = _PREFIX + getattr(model, "base_model_prefix", "")
        mismatched = {name for name in mismatched if name.startswith(body) or "lora_" in name}
    if mismatched:
        raise InputError(
            f"The adapter {adapter} does not fit the model: {len(mismatched)} weights differ, as {min(mismatched)}"
        )
